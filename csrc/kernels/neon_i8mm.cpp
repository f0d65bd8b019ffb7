// Arm's int8 matrix product. Its mixed form, `usmmla`, is as fast as `smmla`, and takes the rows'
// unsigned codes as they are. It came with BF16, in Armv8.6, and shares that level of `max_isa`.
#include "kernels/instruction_set.h"
#include "kernels/simd/block_product.h"
#include "kernels/simd/filter_tile.h"
#include "kernels/simd/matmul_tile.h"

namespace halftile {
namespace {

struct QuadProduct : BlockProduct<Ints, Dtype::int8> {
  static constexpr int kLevelsA = 127, kLevelsB = 127;

  static Sum add(Sum sum, Words a, Words b) {
    return as<Sum>(vusmmlaq_s32(as<int32x4_t>(sum), as<uint8x16_t>(b), as<int8x16_t>(a)));
  }
};

}  // namespace

extern constexpr InstructionSet kNeonI8mm = {
    .name = "neon_bf16",
    .needs = feature::neon | feature::i8mm,
    .matmul = {matmul_kernel<QuadProduct, 6, 16>("i8_6x16_usmmla")},
    .filters = {filter_kernel<QuadProduct, 6, 16>("i8_6x16_usmmla")},
};

}  // namespace halftile
