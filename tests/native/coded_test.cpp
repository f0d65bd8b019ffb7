#include <cmath>

#include "support/coverage.h"
#include "support/gemm_case.h"

namespace halftile::test {
namespace {

// Values of a few exponents, and then outliers at the corners and at every `period`th place.
void fill(TestMatrix& w, Size period) {
  const Size n = w.rows(), k = w.cols();
  for (Size i = 0; i < n * k; ++i) {
    const bool outlier = i % period == 0 || i == k - 1 || i == n * k - 1;
    const int exponent = outlier ? i * 7 % 120 - 100 : -(i * 5 % 11);
    w.set(i / k, i % k, std::ldexp((i % 3 ? 1 : -1) * (1 + i * 37 % 128 / 128.0), exponent));
  }
}

void multiply(const TestMatrix& a, const Panels& b, const Multiplier& kernel, Blocking blocking,
              const TestMatrix& out) {
  Problem p;
  p.a = a.view();
  p.b[0] = {{.rows = b.rows(), .cols = b.cols()}, &b};
  p.out = out.data();
  p.out_stride = out.stride();
  Executor executor(2);
  gemm(p, kernel, blocking, executor);
}

TEST_SUITE_BEGIN("panels");

TEST_CASE("coded panels give back every value, and products with the same bits") {
  for_each_kernel(multipliers(), [](const Multiplier& kernel) {
    if (kernel.b != Dtype::bfloat16) return;
    Executor executor(2);
    for (const auto& [n, k] : {std::pair<Size, Size>{67, 259}, {2 * kernel.nr, 320}}) {
      TestMatrix w(n, k, Dtype::bfloat16);
      fill(w, 1499);
      const Panels plain(w.view(), kernel, executor);
      const auto coded = plain.recoded(*kernel.routines, executor);
      REQUIRE(coded);
      CHECK(coded->bytes() < 0.8 * plain.bytes());
      const TestMatrix back(n, k, Dtype::bfloat16);
      coded->unpack(back.data(), executor);
      back.require_identical(w);

      Random random;
      for (const Size m : {1, kernel.mr + 2}) {
        TestMatrix a(m, k, kernel.a);
        a.randomize(random);
        const TestMatrix expected(m, n, Dtype::float32);
        multiply(a, plain, kernel, GemmPlan().blocking, expected);
        for (const Blocking blocking : {kTinyBlocking, Blocking{96, 256, 512}}) {
          const TestMatrix out(m, n, Dtype::float32);
          multiply(a, *coded, kernel, blocking, out);
          out.require_identical(expected);
        }
      }
    }
  });
}

TEST_CASE("a matrix with too many exponents, or of float32, is not coded") {
  for_each_kernel(multipliers(), [](const Multiplier& kernel) {
    Executor executor(2);
    TestMatrix w(64, 64, Dtype::bfloat16);
    fill(w, kernel.b == Dtype::bfloat16 ? 13 : 9999);
    CHECK_FALSE(Panels(w.view(), kernel, executor).recoded(*kernel.routines, executor));
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
