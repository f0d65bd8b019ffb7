// AVX-512. Twenty-four of the thirty-two registers hold sums.
#include "kernels/instruction_set.h"
#include "kernels/simd/byte_products.h"
#include "kernels/simd/filter_tile.h"
#include "kernels/simd/matmul_routines.h"
#include "kernels/simd/matmul_tile.h"
#include "kernels/simd/model_routines.h"
#include "kernels/simd/search_routines.h"

namespace halftile {

extern constexpr InstructionSet kAvx512 = {
    .name = "avx512",
    .needs = feature::avx512,
    .matmul = {matmul_kernel<Float32Product, 6, 64>("f32_6x64_avx512"),
               matmul_kernel<WidenedProduct, 6, 64, 2>("f32bf16_6x64_avx512"),
               matmul_kernel<BytePairProduct, 6, 64, 2>("i8_6x64_avx512")},
    .filters = {filter_kernel<Float32Product, 6, 64>("f32_6x64_avx512"),
                filter_kernel<WidenedProduct, 5, 64>("f32bf16_5x64_avx512"),
                filter_kernel<BytePairProduct, 6, 64>("i8_6x64_avx512"),
                filter_kernel<ChunkProduct, 5, 64>("i7_5x64_avx512"),
                filter_kernel<NibbleProduct, 2, 64>("i4_2x64_avx512")},
    .matmul_routines = &kMatmulRoutines,
    .search_routines = &kSearchRoutines,
    .model_routines = &kModelRoutines,
};

}  // namespace halftile
