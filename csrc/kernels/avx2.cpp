// AVX2 with FMA. Twelve of the sixteen registers hold sums.
#include "kernels/instruction_set.h"
#include "kernels/simd/byte_products.h"
#include "kernels/simd/filter_tile.h"
#include "kernels/simd/matmul_routines.h"
#include "kernels/simd/matmul_tile.h"
#include "kernels/simd/model_routines.h"
#include "kernels/simd/search_routines.h"

namespace halftile {

extern constexpr InstructionSet kAvx2 = {
    .name = "avx2",
    .needs = feature::avx2_fma,
    .matmul = {matmul_kernel<Float32Product, 6, 16>("f32_6x16_avx2"),
               matmul_kernel<WidenedProduct, 6, 16>("f32bf16_6x16_avx2"),
               matmul_kernel<BytePairProduct, 5, 16>("i8_5x16_avx2")},
    .filters = {filter_kernel<Float32Product, 6, 16>("f32_6x16_avx2"),
                filter_kernel<WidenedProduct, 5, 16>("f32bf16_5x16_avx2"),
                filter_kernel<BytePairProduct, 5, 16>("i8_5x16_avx2"),
                filter_kernel<ChunkProduct, 5, 16>("i7_5x16_avx2"),
                filter_kernel<NibbleProduct, 2, 16>("i4_2x16_avx2")},
    .matmul_routines = &kMatmulRoutines,
    .search_routines = &kSearchRoutines,
    .model_routines = &kModelRoutines,
};

}  // namespace halftile
