// AVX2 with FMA. Twelve of the sixteen registers hold sums.
#include "kernels/instruction_set.h"
#include "kernels/simd/matmul_routines.h"
#include "kernels/simd/matmul_tile.h"

namespace halftile {

extern constexpr InstructionSet kAvx2 = {
    .name = "avx2",
    .needs = feature::avx2_fma,
    .matmul = {matmul_kernel<Float32Product, 6, 16>("f32_6x16_avx2"),
               matmul_kernel<WidenedProduct, 6, 16>("f32bf16_6x16_avx2")},
    .matmul_routines = &kMatmulRoutines,
};

}  // namespace halftile
