// Batches, some of which the driver folds into M.
#include "support/coverage.h"
#include "support/gemm_case.h"

namespace halftile::test {
namespace {

// Where the members of a batch with two axes lie in one tall matrix, in rows.
struct Stack {
  Size outer;
  Size inner;

  Size first_row(Size i, Size j) const { return i * outer + j * inner; }
};

struct Batch {
  Size outer;
  Size inner;
  Size m;
  Size n;
  Size k;

  // Contiguous, broadcast along either axis or both, with gaps, and with the axes swapped.
  std::vector<Stack> stacks(Size rows) const {
    return {{inner * rows, rows},           {rows, 0},           {0, rows}, {0, 0},
            {inner * (rows + 1), rows + 1}, {rows, outer * rows}};
  }

  Size height(Stack stack, Size rows) const { return stack.first_row(outer - 1, inner - 1) + rows; }
};

void check_batch(const Multiplier& kernel, Batch batch, Stack a_stack, Stack b_stack,
                 const GemmPlan& plan) {
  const auto [outer, inner, m, n, k] = batch;
  INFO(outer, " by ", inner, " of M ", m, ", N ", n, ", K ", k, "; ", describe(plan));
  INFO("a steps ", a_stack.outer, " ", a_stack.inner, ", b ", b_stack.outer, " ", b_stack.inner);
  Random random;
  TestMatrix a(batch.height(a_stack, m), k, kernel.a), b(batch.height(b_stack, n), k, kernel.b);
  a.randomize(random);
  b.randomize(random);
  const TestMatrix out(outer * inner * m, n, Dtype::float32, Strides::padded);

  Executor executor(plan.threads);
  Problem p;
  p.a = a.view().block(0, 0, m, k);
  p.b[0].plain = b.view().block(0, 0, n, k);
  const Panels panels(p.b[0].plain, kernel, executor);
  if (plan.packed) p.b[0].panels = &panels;
  p.out = out.data();
  p.out_stride = out.stride();
  p.batch = {
      {outer, a_stack.outer * a.stride(), b_stack.outer * b.stride(), inner * m * out.stride()},
      {inner, a_stack.inner * a.stride(), b_stack.inner * b.stride(), m * out.stride()}};
  gemm(p, kernel, plan.config, executor);

  const auto left = a.rows_as(kernel.a), right = b.rows_as(kernel.b);
  out.require_close([&](Size row, Size col) {
    const Size i = row / batch.m / batch.inner, j = row / batch.m % batch.inner;
    return dot(left[a_stack.first_row(i, j) + row % batch.m], right[b_stack.first_row(i, j) + col]);
  });
}

TEST_SUITE_BEGIN("gemm");

TEST_CASE("batches are right however their operands are stacked or broadcast") {
  for_each_real_kernel([](const Multiplier& kernel) {
    for (Size m : {1, kernel.mr + 1}) {
      const Batch batch = {2, 3, m, 9, 5};
      for (Stack a : batch.stacks(batch.m)) {
        check_batch(kernel, batch, a, {0, 0}, {.packed = true});
        for (Stack b : batch.stacks(batch.n)) check_batch(kernel, batch, a, b, {});
      }
    }
  });
}

TEST_CASE("a block that a thread keeps is not taken for the next member's") {
  for_each_real_kernel([](const Multiplier& kernel) {
    // One block of rows, which is kept; then several, so that the columns are kept.
    for (Size m : {kernel.mr, 2 * kernel.mr + 1}) {
      const Batch batch = {1, 3, m, 131, 35};
      for (Stack a : {Stack{0, m}, Stack{0, 0}}) {
        for (Size nc : {1, 256}) {
          check_batch(kernel, batch, a, {0, batch.n}, {.config = {1, nc, 1}, .threads = 2});
        }
      }
    }
  });
}

TEST_CASE("an empty batch is not touched") {
  const Multiplier& kernel = multipliers().front();
  const GemmCase product(kernel, {.m = 2, .n = 3, .k = 4});
  const TestMatrix out = product.blank_result();
  Problem p = product.problem(out, false);
  p.batch = {{2, 0, 0, 0}, {0, 0, 0, 0}};
  Executor executor(2);
  gemm(p, kernel, kTinyBlocks, executor);
  out.require_identical(product.blank_result());
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
