// AVX-512 VNNI: four unsigned by signed byte products to a lane, with no saturation.
#include "kernels/instruction_set.h"
#include "kernels/simd/filter_tile.h"
#include "kernels/simd/matmul_tile.h"

namespace halftile {
namespace {

struct QuadProduct : WordProduct<Ints, Dtype::int8> {
  static constexpr int kLevelsA = 127, kLevelsB = 127;

  static Sum add(Sum sum, Words a, Words b) {
    return as<Sum>(_mm512_dpbusd_epi32(as<__m512i>(sum), as<__m512i>(b), as<__m512i>(a)));
  }
};

}  // namespace

extern constexpr InstructionSet kAvx512Vnni = {
    .name = "avx512_vnni",
    .needs = feature::avx512 | feature::avx512_vnni,
    .matmul = {matmul_kernel<QuadProduct, 6, 64, 2>("i8_6x64_avx512vnni")},
    .filters = {filter_kernel<QuadProduct, 6, 64>("i8_6x64_avx512vnni")},
};

}  // namespace halftile
