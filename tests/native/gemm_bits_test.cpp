// The promise that a row's bits depend on nothing but the row, the weights and the kernel.
#include <thread>

#include "support/coverage.h"
#include "support/foreign_float_mode.h"
#include "support/gemm_case.h"

namespace halftile::test {
namespace {

// Large enough that the driver wakes several threads.
constexpr GemmSpec kShared = {.m = 27, .n = 150, .k = 101};

void check_plans_agree(const Multiplier& kernel, const GemmSpec& spec) {
  INFO(describe(spec));
  const GemmCase product(kernel, spec);
  const TestMatrix first = product.blank_result();
  product.run({}, first);
  product.require_right(first);
  for (bool packed : {false, true}) {
    for (const GemmPlan& plan :
         {GemmPlan{packed, kTinyBlocks, 1}, GemmPlan{packed, {7, 70, 64}, 2},
          GemmPlan{packed, {512, 1024, 16384}, 3}, GemmPlan{packed, kTinyBlocks, 16},
          GemmPlan{packed, {64, 48, 100, Order::rows_outer, Split::rows}, 2},
          GemmPlan{packed, {40, 200, 100, Order::panels_outer, Split::columns}, 3}}) {
      INFO(describe(plan));
      const TestMatrix out = product.blank_result();
      product.run(plan, out);
      out.require_identical(first);
    }
  }
}

TEST_SUITE_BEGIN("gemm");

TEST_CASE("packing, blocking and threads do not change the bits") {
  for_each_real_kernel([](const Multiplier& kernel) {
    check_plans_agree(kernel, kShared);
    check_plans_agree(kernel, {.m = 2 * kernel.mr + 3, .n = 70, .k = 140, .biased = true});
    check_plans_agree(kernel, {.m = 1, .n = 600, .k = 110});
    check_plans_agree(kernel, {.m = 200, .n = 8, .k = 130});  // only rows to share out
    check_plans_agree(kernel, {.m = kernel.mr + 1,
                               .n = 140,
                               .k = 99,
                               .a_strides = Strides::transposed,
                               .b_strides = Strides::transposed,
                               .activation = Activation::silu,
                               .gated = true});
  });
}

TEST_CASE("a few rows have the same bits against weights that are streamed unpacked") {
  for_each_real_kernel([](const Multiplier& kernel) {
    check_plans_agree(kernel, {.m = 1, .n = 64, .k = 32});
    check_plans_agree(kernel, {.m = 2, .n = 33, .k = 96, .a_strides = Strides::transposed});
    check_plans_agree(kernel, {.m = 3, .n = 45, .k = 64, .biased = true});
    check_plans_agree(kernel,
                      {.m = 4, .n = 70, .k = 64, .activation = Activation::silu, .gated = true});
    if (loads_tiles(kernel)) check_plans_agree(kernel, {.m = 31, .n = 40, .k = 64});
  });
}

TEST_CASE("the other rows of a batch do not change the bits") {
  for_each_real_kernel([](const Multiplier& kernel) {
    const GemmSpec spec = {
        .m = 2 * kernel.mr + 1, .n = 141, .k = 45, .biased = true, .activation = Activation::gelu};
    const GemmCase product(kernel, spec);
    const TestMatrix together = product.blank_result();
    product.run({.packed = true}, together);
    for (Size height = 1; height <= kernel.mr + 1; ++height) {
      CAPTURE(height);
      const TestMatrix apart = product.blank_result();
      for (Size row = 0; row < spec.m; row += height) {
        Problem p = product.problem(apart, true);
        p.a = p.a.block(row, 0, std::min(height, spec.m - row), spec.k);
        p.out += row * p.out_stride;
        Executor executor(1);
        gemm(p, kernel, GemmPlan().config, executor);
      }
      apart.require_identical(together);
    }
  });
}

TEST_CASE("the caller's floating-point mode does not change the bits") {
  for_each_real_kernel([](const Multiplier& kernel) {
    const GemmCase product(kernel, {.m = 3, .n = 20, .k = 50, .scale = 0x1p-130f});
    const TestMatrix usual = product.blank_result(), out = product.blank_result();
    product.run({}, usual);
    {
      const ForeignFloatMode mode;
      product.run({}, out);
    }
    out.require_identical(usual);
  });
}

TEST_CASE("concurrent callers share one packed matrix") {
  const GemmCase product(multipliers().front(), kShared);
  const TestMatrix alone = product.blank_result();
  product.run({}, alone);
  const TestMatrix results[] = {product.blank_result(), product.blank_result(),
                                product.blank_result(), product.blank_result()};
  std::vector<std::thread> callers;
  for (const TestMatrix& out : results) {
    callers.emplace_back([&] {
      for (int threads : {3, 1, 2}) product.run({true, kTinyBlocks, threads}, out);
    });
  }
  for (std::thread& caller : callers) caller.join();
  for (const TestMatrix& out : results) out.require_identical(alone);
}

// As a Python signal handler may. The paused call has live sums and operands in its scratch.
TEST_CASE("a product made inside a poll does not disturb the paused one") {
  const Multiplier& kernel = multipliers().front();
  const GemmCase outer(kernel, kShared), inner(kernel, {.m = 40, .n = 33, .k = 300});
  const TestMatrix undisturbed = outer.blank_result(), nested = inner.blank_result();
  outer.run({}, undisturbed);

  int polls = 0;
  Executor executor(1, false, [&](double) {
    inner.run({.threads = 2}, nested);
    ++polls;
  });
  // Polls come by the clock, so most calls see none. Several make sure that one comes in mid-task.
  while (polls < 4) {
    const TestMatrix out = outer.blank_result();
    const int before = polls;
    for (int i = 0; i < 100 && polls == before; ++i) {
      gemm(outer.problem(out, false), kernel, kTinyBlocks, executor);
    }
    out.require_identical(undisturbed);
  }
  inner.require_right(nested);
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
