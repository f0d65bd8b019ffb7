// NEON with FMA, which every aarch64 CPU has. Twenty-four of the thirty-two registers hold sums.
#include "kernels/instruction_set.h"
#include "kernels/simd/filter_tile.h"
#include "kernels/simd/matmul_routines.h"
#include "kernels/simd/matmul_tile.h"
#include "kernels/simd/model_routines.h"
#include "kernels/simd/search_routines.h"

namespace halftile {

extern constexpr InstructionSet kNeon = {
    .name = "neon",
    .needs = feature::neon,
    .matmul = {matmul_kernel<Float32Product, 6, 16>("f32_6x16_neon"),
               matmul_kernel<WidenedProduct, 6, 16>("f32bf16_6x16_neon")},
    .filters = {filter_kernel<Float32Product, 6, 16>("f32_6x16_neon"),
                filter_kernel<WidenedProduct, 5, 16>("f32bf16_5x16_neon")},
    .matmul_routines = &kMatmulRoutines,
    .search_routines = &kSearchRoutines,
    .model_routines = &kModelRoutines,
};

}  // namespace halftile
