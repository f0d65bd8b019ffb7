// AVX-VNNI: the int8 product at 256 bits, on CPUs without AVX-512.
#include "kernels/instruction_set.h"
#include "kernels/simd/filter_tile.h"
#include "kernels/simd/matmul_tile.h"

namespace halftile {
namespace {

struct QuadProduct : WordProduct<Ints, Dtype::int8> {
  static constexpr int kLevelsA = 127, kLevelsB = 127;

  static Sum add(Sum sum, Words a, Words b) {
    return as<Sum>(_mm256_dpbusd_avx_epi32(as<__m256i>(sum), as<__m256i>(b), as<__m256i>(a)));
  }
};

}  // namespace

extern constexpr InstructionSet kAvxVnni = {
    .name = "avx_vnni",
    .needs = feature::avx2_fma | feature::avx_vnni,
    .matmul = {matmul_kernel<QuadProduct, 6, 16>("i8_6x16_avxvnni")},
    .filters = {filter_kernel<QuadProduct, 6, 16>("i8_6x16_avxvnni")},
};

}  // namespace halftile
