// The driver's values.
#include <cmath>

#include "support/coverage.h"
#include "support/gemm_case.h"

namespace halftile::test {
namespace {

void check_both_ways(const Multiplier& kernel, const GemmSpec& spec) {
  const GemmCase product(kernel, spec);
  product.check({.packed = false});
  product.check({.packed = true, .config = kTinyBlocks});
}

GemmSpec random_spec(const Multiplier& kernel, Random& random) {
  const bool plain = random.coin();  // or the driver would hardly ever skip its epilogue
  return {.m = random.between(1, random.coin() ? kernel.mr : 5 * kernel.mr),
          .n = random.coin() ? random.between(1, 140) : random.between(1, 2) * kernel.nr,
          .k = random.between(1, 100),
          .a_type = random.pick(kFloatTypes),
          .b_type = random.pick(kFloatTypes),
          .out_type = plain ? Dtype::float32 : random.pick(kFloatTypes),
          .a_strides = random.pick(kAllStrides),
          .b_strides = random.pick(kAllStrides),
          .out_strides = random.pick(kDenseRows),
          .edge = random.pick(kEdges),
          .scale = plain || random.coin() ? 1 : 0.37f,
          .biased = !plain && random.coin(),
          .activation = plain ? Activation::none : random.pick(kActivations),
          .gated = !plain && random.coin()};
}

GemmPlan random_plan(Random& random) {
  return {.packed = random.coin(),
          .config = {random.between(1, 30), random.between(1, 150), random.between(1, 100)},
          .threads = static_cast<int>(random.between(1, 4)),
          .restart = random.coin()};
}

TEST_SUITE_BEGIN("gemm");

TEST_CASE("products are right at every edge of the tile") {
  for_each_real_kernel([](const Multiplier& kernel) {
    Random random;
    for (Size m : {1, kernel.mr - 1, kernel.mr, kernel.mr + 1, 2 * kernel.mr + 1}) {
      for (Size n : {1, kernel.nr - 1, kernel.nr, kernel.nr + 1, 2 * kernel.nr}) {
        for (Size k : {1, kernel.k_step + 1, 32, 33}) {
          check_both_ways(kernel, {.m = m, .n = n, .k = k, .edge = random.pick(kEdges)});
        }
      }
    }
  });
}

TEST_CASE("operands may have any strides and either type") {
  for_each_real_kernel([](const Multiplier& kernel) {
    for (Strides strides : kAllStrides) {
      for (Dtype dtype : kFloatTypes) {
        check_both_ways(kernel, {.m = kernel.mr + 2,
                                 .n = kernel.nr + 3,
                                 .k = 38,
                                 .a_type = dtype,
                                 .b_type = dtype,
                                 .a_strides = strides,
                                 .b_strides = strides});
      }
    }
  });
}

// Each alone, on whole panels: the driver skips the epilogue there if it sees nothing to do.
TEST_CASE("each step of the epilogue is applied") {
  for_each_real_kernel([](const Multiplier& kernel) {
    const Size m = kernel.mr + 1, n = 2 * kernel.nr, k = 40;
    check_both_ways(kernel, {.m = m, .n = n, .k = k, .out_type = Dtype::bfloat16});
    check_both_ways(kernel, {.m = m, .n = n, .k = k, .scale = -2.5f});
    check_both_ways(kernel, {.m = m, .n = n, .k = k, .biased = true});
    check_both_ways(kernel, {.m = m, .n = n, .k = k, .gated = true});
    for (Activation activation : kActivations) {
      check_both_ways(kernel, {.m = m, .n = n, .k = k, .activation = activation});
    }
  });
}

TEST_CASE("random mixtures of all the options are right") {
  for_each_real_kernel([](const Multiplier& kernel) {
    Random random;
    for (int round = 0; round < 60; ++round) {
      const GemmCase product(kernel, random_spec(kernel, random));
      product.check(random_plan(random));
    }
  });
}

TEST_CASE("an empty sum gives the bias or zeros, and an empty result is not touched") {
  for_each_real_kernel([](const Multiplier& kernel) {
    for (bool biased : {false, true}) {
      check_both_ways(kernel, {.m = 3, .n = kernel.nr, .k = 0, .biased = biased});
      check_both_ways(kernel, {.m = 9, .n = 5, .k = 0, .biased = biased, .gated = true});
      check_both_ways(kernel, {.m = 0, .n = 5, .k = 7, .biased = biased});
      check_both_ways(kernel, {.m = 3, .n = 0, .k = 7, .biased = biased});
    }
  });
}

TEST_CASE("NaN reaches neither other rows nor, through scratch, later calls") {
  for_each_real_kernel([](const Multiplier& kernel) {
    const Size m = 2 * kernel.mr, n = kernel.nr + 1;
    GemmCase spoilt(kernel, {.m = m, .n = n, .k = 64, .a_strides = Strides::transposed});
    for (Size i = 0; i < m; ++i) {
      for (Size k = 0; k < 64; ++k) spoilt.a().set(i, k, NAN);
    }
    for (double special : {NAN, INFINITY}) {
      GemmCase product(kernel, {.m = m, .n = n, .k = 33});
      product.a().set(1, 0, special);
      for (bool packed : {false, true}) {
        spoilt.check({.packed = packed});
        product.check({.packed = packed});
      }
    }
  });
}

TEST_CASE("restarted sums keep what one long chain rounds away") {
  for_each_real_kernel([](const Multiplier& kernel) {
    constexpr Size kDepth = 1024, kBlock = 128;
    TestMatrix a(1, kDepth, kernel.a), b(1, kDepth, kernel.b), out(1, 1, Dtype::float32);
    for (Size k = 0; k < kDepth; ++k) {
      a.set(0, k, k == 0 ? 0x1p30 : k < kBlock ? 0 : 1);
      b.set(0, k, 1);
    }
    Problem p;
    p.a = a.view();
    p.b[0] = {b.view()};
    p.out = out.data();
    p.restart_sums = true;
    Executor executor(1);
    gemm(p, kernel, {1, 1, kBlock}, executor);
    CHECK(out.at(0, 0) == 0x1p30 + kDepth - kBlock);
  });
}

TEST_CASE("zones are timed when asked for") {
  const Multiplier& kernel = multipliers().front();
  const GemmCase product(kernel, {.m = 30, .n = 70, .k = 90, .a_strides = Strides::transposed});
  for (bool packed : {false, true}) {
    const TestMatrix out = product.blank_result();
    Executor executor(1);
    Zones zones;
    gemm(product.problem(out, packed), kernel, GemmPlan().config, executor, &zones);
    product.require_right(out);
    CHECK(zones.convert > 0);
    CHECK((zones.pack > 0) == !packed);
    CHECK(zones.multiply > 0);
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
