// For any CPU: 128-bit vectors, with a multiply and an add in place of FMA.
#include "kernels/instruction_set.h"
#include "kernels/simd/filter_tile.h"
#include "kernels/simd/matmul_routines.h"
#include "kernels/simd/matmul_tile.h"
#include "kernels/simd/model_routines.h"
#include "kernels/simd/search_routines.h"

namespace halftile {
namespace {

// One byte of each word at a time. The products fit in 16 bits, which every CPU can multiply.
struct ByteProduct : WordProduct<Ints, Dtype::int8> {
  static constexpr int kLevelsA = 127, kParts = 4;
  using Shorts = Vector<std::int16_t, 2 * kLanes>;

  static Shorts left(const char* a, int part) { return Shorts{} + load<std::int8_t>(a + part); }
  static Shorts right(const char* b, int part) {
    return as<Shorts>(load<Words>(b) >> 8 * part << 24 >> 8);
  }
  static Sum add(Sum sum, Shorts a, Shorts b) { return sum + (as<Ints>(a * b) >> 16); }
};

}  // namespace

extern constexpr InstructionSet kPortable = {
    .name = "portable",
    .needs = 0,
    .matmul = {matmul_kernel<Float32Product, 4, 8>("f32_4x8_portable"),
               matmul_kernel<WidenedProduct, 4, 8>("f32bf16_4x8_portable"),
               matmul_kernel<ByteProduct, 2, 8>("i8_2x8_portable")},
    .filters = {filter_kernel<Float32Product, 4, 8>("f32_4x8_portable"),
                filter_kernel<WidenedProduct, 4, 8>("f32bf16_4x8_portable")},
    .matmul_routines = &kMatmulRoutines,
    .search_routines = &kSearchRoutines,
    .model_routines = &kModelRoutines,
};

}  // namespace halftile
