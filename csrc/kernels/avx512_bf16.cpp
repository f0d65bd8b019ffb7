// AVX-512 BF16. It reads the same panels as the widening AVX-512 kernel, so one packed matrix
// serves both. The instruction treats subnormal inputs and sums as zero.
#include "kernels/instruction_set.h"
#include "kernels/simd/filter_tile.h"
#include "kernels/simd/matmul_routines.h"
#include "kernels/simd/matmul_tile.h"
#include "kernels/simd/model_routines.h"

namespace halftile {
namespace {

struct PairProduct : WordProduct<Floats, Dtype::bfloat16> {
  static Sum add(Sum sum, Words a, Words b) {
#if defined(__clang__) && !defined(HALFTILE_EMULATOR)  // the intrinsic's type crashes version 16
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(b), "v"(a));
    return sum;
#else
    return as<Sum>(_mm512_dpbf16_ps(as<__m512>(sum), as<__m512bh>(b), as<__m512bh>(a)));
#endif
  }
};

}  // namespace

extern constexpr InstructionSet kAvx512Bf16 = {
    .name = "avx512_bf16",
    .needs = feature::avx512 | feature::avx512_bf16,
    .matmul = {matmul_kernel<PairProduct, 6, 64, 2>("bf16_6x64_avx512bf16")},
    .filters = {filter_kernel<PairProduct, 6, 64>("bf16_6x64_avx512bf16")},
    .matmul_routines = &kMatmulRoutines,  // which here round to BF16 in one instruction
    .model_routines = &kModelRoutines,
};

}  // namespace halftile
