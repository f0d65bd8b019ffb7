// Each way to store a weight, on each kernel that reads it.
#include <cmath>

#include "gemm/plan.h"
#include "support/coverage.h"
#include "support/gemm_case.h"

namespace halftile::test {
namespace {

constexpr GemmConfig kConfigs[] = {kTinyBlocks, {96, 256, 512}, {40, 64, 128, Order::rows_outer}};

// Values of a few exponents, and then outliers at the corners and at every `period`th place.
void fill(TestMatrix& w, Size period) {
  const Size n = w.rows(), k = w.cols();
  for (Size i = 0; i < n * k; ++i) {
    const bool outlier = i % period == 0 || i == k - 1 || i == n * k - 1;
    const int exponent = outlier ? i * 7 % 120 - 100 : -(i * 5 % 11);
    w.set(i / k, i % k, std::ldexp((i % 3 ? 1 : -1) * (1 + i * 37 % 128 / 128.0), exponent));
  }
}

Problem product(const TestMatrix& a, const PackedWeight& w, const Multiplier& kernel,
                const TestMatrix& out) {
  Executor alone(1);
  Problem p;
  p.a = a.view();
  p.b[0] = w.operand();
  p.b[0].panels = &w.panels(kernel, alone);
  p.out = out.data();
  p.out_stride = out.stride();
  return p;
}

TEST_SUITE_BEGIN("panels");

TEST_CASE("bfloat12 gives back every value, and products with the same bits") {
  for_each_real_kernel([](const Multiplier& kernel) {
    if (kernel.b != Dtype::bfloat16) return;
    Executor executor(2);
    for (const auto& [n, k] : {std::pair<Size, Size>{67, 259}, {2 * kernel.nr, 448}}) {
      TestMatrix w(n, k, Dtype::bfloat16);
      fill(w, 1499);
      const Settings settings{.max_isa = kernel.level};
      const PackedWeight plain(w.view(), Format::bfloat16, settings, executor),
          small(w.view(), Format::bfloat12, settings, executor);
      CHECK(small.bytes() < 0.8 * plain.bytes());
      const TestMatrix back(n, k, Dtype::float32);
      small.read_rows(0, n - 1, reinterpret_cast<float*>(back.data()));
      small.read_row(n - 1, reinterpret_cast<float*>(back.data()) + (n - 1) * k);
      back.require_identical(w);

      Random random;
      for (const Size m : {1, kernel.mr - 1, kernel.mr + 2}) {
        TestMatrix a(m, k, kernel.a);
        a.randomize(random);
        const TestMatrix expected(m, n, Dtype::float32);
        gemm(product(a, plain, kernel, expected), kernel, GemmPlan().config, executor);
        for (const GemmConfig& config : kConfigs) {
          const TestMatrix out(m, n, Dtype::float32);
          gemm(product(a, small, kernel, out), kernel, config, executor);
          out.require_identical(expected);
        }
      }
    }
  });
}

TEST_CASE("a matrix with too many exponents stays bfloat16") {
  Executor executor(2);
  TestMatrix w(64, 64, Dtype::bfloat16);
  fill(w, 13);
  CHECK(PackedWeight(w.view(), Format::bfloat12, {}, executor).format() == Format::bfloat16);
}

void check_quantized(const Multiplier& kernel, Format format, Size m, Size k, int terms) {
  INFO(traits(format).name, ", M ", m, ", K ", k, ", terms ", terms);
  const Size n = 2 * kernel.nr + 3;
  Random random;
  Executor executor(2);
  TestMatrix w(n, k, Dtype::float32), a(m, k, Dtype::float32, Strides::unaligned),
      residual(m, n, Dtype::float32);
  for (TestMatrix* each : {&w, &a, &residual}) each->randomize(random);
  const PackedWeight packed(w.view(), format, {.max_isa = kernel.level}, executor);
  packed.read_rows(0, n, reinterpret_cast<float*>(w.data()));

  const auto run = [&](const GemmConfig& config, const TestMatrix& out) {
    Problem p = product(a, packed, kernel, out);
    p.row_terms = terms;
    p.residual = {residual.data(), residual.stride()};
    gemm(p, kernel, config, executor);
  };
  const TestMatrix first(m, n, Dtype::float32, Strides::padded);
  run(GemmPlan().config, first);
  // Each rotated value is within half a step, and the largest is at most the row's norm. The
  // weights' norm is allowed a third more, for their rounding in the padding.
  const double half_step = 0.5 / kernel.a_levels / (terms == 2 ? 2 * kernel.a_levels : 1);
  const auto left = a.rows_as(Dtype::float32), right = w.rows_as(Dtype::float32);
  first.require_close([&](Size i, Size j) {
    Expected x = dot(left[i], right[j], residual.at(i, j));
    x.error +=
        half_step * 1.3 *
        std::sqrt(round_up(k, 64) * dot(left[i], left[i]).value * dot(right[j], right[j]).value);
    return x;
  });
  for (const GemmConfig& config : kConfigs) {
    const TestMatrix out(m, n, Dtype::float32, Strides::padded);
    run(config, out);
    out.require_identical(first);
  }
}

TEST_CASE("quantized products are within their bound, with the same bits under every config") {
  for_each_kernel(multipliers(), [](const Multiplier& kernel) {
    if (kernel.b != Dtype::int8) return;
    for (const Format format : {Format::int8, Format::int4}) {
      for (const int terms : {1, 2}) {
        check_quantized(kernel, format, 1, 900, terms);
        check_quantized(kernel, format, kernel.mr - 1, 64, terms);
        check_quantized(kernel, format, kernel.mr + 2, 130, terms);
      }
    }
  });
}

TEST_CASE("the residual may be the result") {
  Random random;
  Executor executor(2);
  for (const Size m : {1, 40}) {
    TestMatrix w(70, 90, Dtype::bfloat16), a(m, 90, Dtype::bfloat16), out(m, 70, Dtype::float32);
    for (TestMatrix* each : {&w, &a, &out}) each->randomize(random);
    const auto left = a.rows_as(Dtype::float32), right = w.rows_as(Dtype::float32),
               start = out.rows_as(Dtype::float32);
    const PackedWeight packed(w.view(), Format::bfloat12, {}, executor);
    Problem p;
    p.a = a.view();
    p.b[0] = packed.operand();
    p.out = out.data();
    p.out_stride = out.stride();
    p.residual = {p.out, p.out_stride};
    executor.as_team([&] { multiply(p, {}, executor); });
    out.require_close([&](Size i, Size j) { return dot(left[i], right[j], start[i][j]); });
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
