#include "models/text_attention.h"

#include <cmath>

#include "support/coverage.h"
#include "support/test_matrix.h"

namespace halftile::test {
namespace {

constexpr Size kHeads = 4;

// `spread` is the size of the queries, and `lift` is added to every score through the bias.
void check(const Multiplier& kernel, Size length, Size size, double spread, double lift) {
  INFO(length, " tokens of ", size, ", spread ", spread, ", lift ", lift);
  Random random;
  const TextAttention attention(kernel, kHeads, size);
  const Size width = kHeads * size, middle = length + kPositionUnit;
  TestMatrix qkv(length + attention.overrun(), 3 * width, kernel.a, Strides::padded);
  TestMatrix bias(kHeads, 2 * middle, Dtype::float32);
  qkv.randomize(random);
  bias.randomize(random, 2);
  for (Size i = 0; i < qkv.rows(); ++i) {
    for (Size j = 0; j < 3 * width; ++j) {
      qkv.set(i, j, i < length ? qkv.at(i, j) * (j < width ? spread : 1) : NAN);
    }
  }
  for (Size head = 0; head < kHeads; ++head) {
    for (Size j = 0; j < bias.cols(); ++j) bias.set(head, j, lift ? bias.at(head, j) + lift : 0);
  }

  const auto attend = [&](const TestMatrix& out, Size first, Size end) {
    Buffer scratch;
    attention.attend(qkv.view().block(0, 0, length, 3 * width), first, end,
                     {lift ? bias.data() + 4 * middle : nullptr, bias.stride()},
                     {out.data(), out.stride()}, scratch);
  };
  const TestMatrix together(length, width, kernel.a, Strides::padded),
      apart(length, width, kernel.a);
  attend(together, 0, kHeads);
  for (Size head = 0; head < kHeads; ++head) attend(apart, head, head + 1);
  together.require_identical(apart);

  // Values lie in [-1, 1], so a relative error in the weights bounds that of the result.
  const double reach = spread * std::sqrt(size) + std::abs(lift) + 2;
  const double error =
      (2 * (size + 6) * reach + length + 16) * kUlp + (kernel.a == Dtype::bfloat16 ? 0x1.1p-8 : 0);
  const auto rows = qkv.rows_as(kernel.a);
  std::vector<double> means(length * width), weights(length);
  for (Size i = 0; i < length; ++i) {
    for (Size head = 0, first = 0; head < kHeads; ++head, first += size) {
      double total = 0;
      for (Size key = 0; key < length; ++key) {
        double score = 0;
        for (Size j = first; j < first + size; ++j) score += rows[i][j] * rows[key][width + j];
        total += weights[key] = std::exp(score / std::sqrt(size) + bias.at(head, middle + key - i));
      }
      for (Size key = 0; key < length; ++key) {
        for (Size j = first; j < first + size; ++j) {
          means[i * width + j] += weights[key] / total * rows[key][2 * width + j];
        }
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
    check(kernel, 1, 32, 4, 0);
    check(kernel, 19, 32, 4, 0);
    check(kernel, 33, 64, 4, 1);
    check(kernel, 97, 6, 4, 1);
    check(kernel, 32, 10, 150, 0);
    check(kernel, 7, 2, 4, -90);
    check(kernel, 7, 2, 4, 90);
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
