#include "models/attention.h"

#include <cmath>
#include <cstring>

#include "support/coverage.h"
#include "support/test_matrix.h"

namespace halftile::test {
namespace {

constexpr Size kBlock = Attention::kBlock;

// One head's operands, and the float64 result for any range of its positions.
struct Head {
  Head(Size length, Size size, float soft_cap, float spread, Random& random)
      : queries(length, size, Dtype::float32, Strides::padded),
        keys(length, size, Dtype::float32),
        values(length, size, Dtype::float32),
        scale(spread / std::sqrt(size)),
        soft_cap(soft_cap) {
    for (TestMatrix* operand : {&queries, &keys, &values}) operand->randomize(random);
  }

  // Values lie in [-1, 1], so a relative error in the weights bounds that of the result.
  std::vector<Expected> expected(const MatmulKernel& kernel, Size row, Size first, Size end) const {
    const Size size = keys.cols();
    std::vector<Expected> mean(size, {0});
    double total = 0, score_error = 0;
    for (Size p = first; p < end; ++p) {
      double score = 0, reach = 0;
      for (Size i = 0; i < size; ++i) {
        const double term =
            rounded(queries.at(row, i), kernel.a) * rounded(keys.at(p, i), kernel.b);
        score += scale * term;
        reach += scale * std::abs(term);
      }
      score_error = std::max(score_error, kUlp * ((size + 4) * reach + 4 * soft_cap));
      if (soft_cap != 0) score = soft_cap * std::tanh(score / soft_cap);
      const double weight = std::exp(score);
      total += weight;
      for (Size i = 0; i < size; ++i) mean[i].value += weight * rounded(values.at(p, i), kernel.b);
    }
    const double rounding = kernel.a == Dtype::bfloat16 ? 0x1p-8 : 0;
    for (Expected& x : mean) {
      x = {x.value / total, 2 * score_error + rounding + (end - first + 16) * kUlp};
    }
    return mean;
  }

  TestMatrix queries, keys, values;
  float scale, soft_cap;
};

void check_causal(const Multiplier& kernel, Size length, Size size, Size window, float soft_cap,
                  float spread = 4) {
  INFO(length, " positions of ", size, ", window ", window, ", cap ", soft_cap, ", spread ",
       spread);
  Random random;
  const Head head(length, size, soft_cap, spread, random);
  const Attention attention(kernel, size, Dtype::float32, head.scale, soft_cap);
  Attention::Scratch scratch;
  const Guarded first_block(attention.block_bytes()), second_block(attention.block_bytes());
  char* const blocks[] = {first_block.data(), second_block.data()};
  const auto store = [&](Size first, Size count) {
    attention.store(head.keys.view().block(first, 0, count, size),
                    head.values.view().block(first, 0, count, size), first, blocks[first / kBlock]);
  };
  const auto query = [&](Size p, const TestMatrix& out, Size row) {
    return Query{reinterpret_cast<const float*>(head.queries.view().row(p)),
                 out.data() + row * out.stride(), std::max<Size>(p + 1 - window, 0), p + 1};
  };

  // The last positions one by one, with nothing but NaN after them.
  const Size count = std::min<Size>(length, 35), start = length - count;
  const TestMatrix alone(count, size, Dtype::float32), together(count, size, Dtype::float32);
  if (start > 0) store(0, start);
  for (Size p = start; p < length; ++p) {
    store(p, 1);
    const Query one[] = {query(p, alone, p - start)};
    attention.attend(one, blocks, 0, scratch);
  }
  std::vector<Query> all;
  std::vector<std::vector<Expected>> expected;
  for (Size p = start; p < length; ++p) {
    all.push_back(query(p, together, p - start));
    expected.push_back(head.expected(kernel, p, all.back().first, p + 1));
  }
  alone.require_close([&](Size i, Size j) { return expected[i][j]; });

  for (Size p = 0; p < length; p += kBlock) store(p, std::min(kBlock, length - p));
  attention.attend(all, blocks, 0, scratch);
  together.require_identical(alone);
}

TEST_SUITE_BEGIN("attention");

TEST_CASE("a query has the same bits alone and among others, across blocks and windows") {
  for_each_real_kernel([](const Multiplier& kernel) {
    check_causal(kernel, 3, 64, 1000, 0);
    check_causal(kernel, 34, 80, 5, 0);
    check_causal(kernel, 275, 10, 1000, 0);
    check_causal(kernel, 260, 32, 200, 0);
    check_causal(kernel, 281, 6, 13, 3);
  });
}

// With these spreads some of a query's blocks are weighed in one pass, and others need two.
TEST_CASE("blocks whose scores lie far apart are merged rightly") {
  for_each_real_kernel([](const Multiplier& kernel) {
    check_causal(kernel, 275, 32, 40, 0, 100);
    check_causal(kernel, 270, 4, 24, 0, 200);
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
