// AVX-512. Twenty-four of the thirty-two registers hold sums.
#include "kernels/instruction_set.h"
#include "kernels/simd/matmul_routines.h"
#include "kernels/simd/matmul_tile.h"

namespace halftile {

extern constexpr InstructionSet kAvx512 = {
    .name = "avx512",
    .needs = feature::avx512,
    .matmul = {matmul_kernel<Float32Product, 6, 64>("f32_6x64_avx512"),
               matmul_kernel<WidenedProduct, 6, 64>("f32bf16_6x64_avx512")},
    .matmul_routines = &kMatmulRoutines,
};

}  // namespace halftile
