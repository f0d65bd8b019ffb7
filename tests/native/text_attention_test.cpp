#include "models/text_attention.h"

#include <cmath>

#include "support/coverage.h"
#include "support/test_matrix.h"

namespace halftile::test {
namespace {

constexpr Size kHeads = 4;

struct Case {
  Size length;
  Size size;
  double spread = 4;  // the size of the queries
  double lift = 0;    // added to every score through a relative bias
  Size kv_heads = kHeads;
  Mask mask = Mask::bidirectional;
  std::optional<Size> window = {};
};

void check(const Multiplier& kernel, const Case& c) {
  const Size length = c.length, size = c.size;
  INFO(length, " tokens of ", size, ", spread ", c.spread, ", lift ", c.lift, ", window ",
       c.window.value_or(0));
  Random random;
  AttentionBlock block{.qkv = {},
                       .o = {},
                       .norms = {},
                       .heads = kHeads,
                       .kv_heads = c.kv_heads,
                       .head_size = size,
                       .query_scale = 1 / std::sqrt(static_cast<float>(size)),
                       .mask = c.mask,
                       .window = c.window};
  const Size width = kHeads * size, columns = block.qkv_columns(), middle = length + kPositionUnit;
  TestMatrix qkv(length + TextAttention::overrun(kernel), columns, kernel.a, Strides::padded);
  TestMatrix bias(kHeads, 2 * middle + 1, Dtype::float32);
  qkv.randomize(random);
  bias.randomize(random, 2);
  for (Size i = 0; i < qkv.rows(); ++i) {
    for (Size j = 0; j < columns; ++j) {
      qkv.set(i, j, i < length ? qkv.at(i, j) * (j < width ? c.spread : 1) : NAN);
    }
  }
  for (Size head = 0; head < kHeads; ++head) {
    for (Size j = 0; j < bias.cols(); ++j) {
      bias.set(head, j, c.lift ? bias.at(head, j) + c.lift : 0);
    }
  }
  if (c.lift) block.relative_bias = std::make_shared<LookupTable>(LookupTable{bias.view()});

  const TextAttention attention(kernel, block);
  const auto attend = [&](const TestMatrix& out, TextAttention::Range queries,
                          TextAttention::Range heads) {
    TextAttention::Scratch scratch;
    attention.attend(qkv.view().block(0, 0, length, columns), queries, heads,
                     {out.data() + queries.first * out.stride(), out.stride()}, scratch);
  };
  const TestMatrix together(length, width, kernel.a, Strides::padded),
      apart(length, width, kernel.a);
  attend(together, {0, length}, {0, kHeads});
  for (Size head = 0; head < kHeads; ++head) {
    attend(apart, {0, length - 1}, {head, head + 1});
    attend(apart, {length - 1, length}, {head, head + 1});
  }
  together.require_identical(apart);

  // Values lie in [-1, 1], so a relative error in the weights bounds that of the result.
  const double reach = c.spread * std::sqrt(size) + std::abs(c.lift) + 2;
  const double error =
      (2 * (size + 6) * reach + length + 16) * kUlp + (kernel.a == Dtype::bfloat16 ? 0x1.1p-8 : 0);
  const auto rows = qkv.rows_as(kernel.a);
  std::vector<double> means(length * width), weights(length);
  for (Size i = 0; i < length; ++i) {
    for (Size head = 0; head < kHeads; ++head) {
      const Size query = head * size, kv = head / (kHeads / c.kv_heads) * size;
      double total = 0;
      for (Size key = 0; key < length; ++key) {
        const bool seen = (c.mask == Mask::bidirectional || key <= i) &&
                          std::abs(key - i) < c.window.value_or(length);
        double score = 0;
        for (Size j = 0; seen && j < size; ++j) {
          score += rows[i][query + j] * rows[key][width + kv + j];
        }
        score = score / std::sqrt(size) + bias.at(head, middle + key - i);
        total += weights[key] = seen ? std::exp(score) : 0;
      }
      for (Size key = 0; key < length; ++key) {
        const double* const value = &rows[key][width + c.kv_heads * size + kv];
        for (Size j = 0; j < size; ++j)
          means[i * width + query + j] += weights[key] / total * value[j];
      }
    }
  }
  together.require_close(
      [&](Size i, Size j) { return stored({means[i * width + j], error}, kernel.a); });
}

TEST_SUITE_BEGIN("attention");

TEST_CASE("a text's tokens see each other and nothing else, however large their scores") {
  for_each_real_kernel([](const Multiplier& kernel) {
    if (kernel.a != kernel.b) return;
    for (const Case& c : {Case{1, 32}, Case{19, 32}, Case{33, 64, 4, 1}, Case{97, 6, 4, 1},
                          Case{32, 10, 150}, Case{7, 2, 4, -90}, Case{7, 2, 4, 90}}) {
      check(kernel, c);
    }
  });
}

TEST_CASE("within a text, a mask and a window hide keys, and a GQA group shares them") {
  for_each_real_kernel([](const Multiplier& kernel) {
    if (kernel.a != kernel.b) return;
    check(kernel, {.length = 35, .size = 8, .kv_heads = 2, .mask = Mask::causal});
    check(kernel, {.length = 141, .size = 4, .kv_heads = 1, .window = 9});
    check(kernel, {.length = 70, .size = 2, .mask = Mask::causal, .window = 1});
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
