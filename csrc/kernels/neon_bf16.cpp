// Arm's BF16 matrix product. It reads the same panels as the widening NEON kernel, so one packed
// matrix serves both. The instruction treats subnormals as zero, and rounds to odd.
#include "kernels/instruction_set.h"
#include "kernels/simd/block_product.h"
#include "kernels/simd/filter_tile.h"
#include "kernels/simd/matmul_tile.h"

namespace halftile {
namespace {

struct PairProduct : BlockProduct<Floats, Dtype::bfloat16> {
  static Sum add(Sum sum, Words a, Words b) {
    return as<Sum>(vbfmmlaq_f32(as<float32x4_t>(sum), as<bfloat16x8_t>(b), as<bfloat16x8_t>(a)));
  }
};

}  // namespace

extern constexpr InstructionSet kNeonBf16 = {
    .name = "neon_bf16",
    .needs = feature::neon | feature::bf16,
    .matmul = {matmul_kernel<PairProduct, 6, 16>("bf16_6x16_bfmmla")},
    .filters = {filter_kernel<PairProduct, 6, 16>("bf16_6x16_bfmmla")},
};

}  // namespace halftile
