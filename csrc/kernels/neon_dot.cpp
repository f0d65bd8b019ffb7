// Arm's dot product: four signed by signed byte products to a lane.
#include "kernels/instruction_set.h"
#include "kernels/simd/filter_tile.h"
#include "kernels/simd/matmul_tile.h"

namespace halftile {
namespace {

struct QuadProduct : WordProduct<Ints, Dtype::int8> {
  static constexpr int kLevelsA = 127, kLevelsB = 127;

  // Flipping the top bit takes the zero point off the rows' codes, and leaves them signed.
  static constexpr bool kRemovesZeroPoint = true;
  static Words right(const char* b, int) { return load<Words>(b) ^ 0x80808080; }

  // The product broadcasts lane 0 itself. GCC 12 would spend two vector instructions on this load.
  static Words left(const char* a, int) {
    using Word [[gnu::may_alias, gnu::aligned(1)]] = std::uint32_t;
    Words word;
    asm("ldr %s0, %1" : "=w"(word) : "m"(*reinterpret_cast<const Word*>(a)));
    return word;
  }

  static Sum add(Sum sum, Words a, Words b) {
    return as<Sum>(vdotq_laneq_s32(as<int32x4_t>(sum), as<int8x16_t>(b), as<int8x16_t>(a), 0));
  }
};

}  // namespace

extern constexpr InstructionSet kNeonDot = {
    .name = "neon_dot",
    .needs = feature::neon | feature::dotprod,
    .matmul = {matmul_kernel<QuadProduct, 6, 16>("i8_6x16_sdot")},
    .filters = {filter_kernel<QuadProduct, 6, 16>("i8_6x16_sdot")},
};

}  // namespace halftile
