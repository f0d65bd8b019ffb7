// For any CPU: 128-bit vectors, with a multiply and an add in place of FMA.
#include "kernels/instruction_set.h"
#include "kernels/simd/matmul_routines.h"
#include "kernels/simd/matmul_tile.h"

namespace halftile {

extern constexpr InstructionSet kPortable = {
    .name = "portable",
    .needs = 0,
    .matmul = {matmul_kernel<Float32Product, 4, 8>("f32_4x8_portable"),
               matmul_kernel<WidenedProduct, 4, 8>("f32bf16_4x8_portable")},
    .matmul_routines = &kMatmulRoutines,
};

}  // namespace halftile
