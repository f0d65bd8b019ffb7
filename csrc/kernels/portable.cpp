// For any CPU: 128-bit vectors, with a multiply and an add in place of FMA.
#include "kernels/instruction_set.h"
#include "kernels/simd/filter_tile.h"
#include "kernels/simd/matmul_routines.h"
#include "kernels/simd/matmul_tile.h"
#include "kernels/simd/model_routines.h"
#include "kernels/simd/search_routines.h"

namespace halftile {

extern constexpr InstructionSet kPortable = {
    .name = "portable",
    .needs = 0,
    .matmul = {matmul_kernel<Float32Product, 4, 8>("f32_4x8_portable"),
               matmul_kernel<WidenedProduct, 4, 8>("f32bf16_4x8_portable")},
    .filters = {filter_kernel<Float32Product, 4, 8>("f32_4x8_portable"),
                filter_kernel<WidenedProduct, 4, 8>("f32bf16_4x8_portable")},
    .matmul_routines = &kMatmulRoutines,
    .search_routines = &kSearchRoutines,
    .model_routines = &kModelRoutines,
};

}  // namespace halftile
