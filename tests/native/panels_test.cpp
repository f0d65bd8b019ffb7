#include "gemm/panels.h"

#include "support/coverage.h"
#include "support/reference_panels.h"

namespace halftile::test {
namespace {

// The weight's values in their places, and zeros out to the edges of the panels and the last step.
void require_packed(const TestMatrix& weight, const Multiplier& kernel, const char* panels,
                    Size stride) {
  const auto values = weight.rows_as(kernel.b);
  for (Size n = 0; n < round_up(weight.rows(), kernel.nr); ++n) {
    for (Size k = 0; k < round_up(weight.cols(), kernel.k_step); ++k) {
      const double wanted = n < weight.rows() && k < weight.cols() ? values[n][k] : 0;
      const double found = read_item(panels + packed_offset(kernel, n, k, stride), kernel.b);
      if (!identical(found, wanted)) FAIL("(", n, ", ", k, ") is ", found, ", not ", wanted);
    }
  }
}

void check_block(const Multiplier& kernel, Size n, Size k, Dtype dtype, Strides strides,
                 Edge edge) {
  INFO(n, " by ", k, " of type ", dtype, " with strides ", strides);
  Random random;
  TestMatrix weight(n, k, dtype, strides, edge);
  weight.randomize(random);
  // Each row of this is a panel, so that it can tell whether the gaps between them were written.
  const TestMatrix panels(ceil_div(n, kernel.nr), round_up(k, kernel.k_step) * kernel.nr, kernel.b,
                          Strides::distant, edge);
  pack_block(weight.view(), kernel, panels.data(), panels.stride());
  require_packed(weight, kernel, panels.data(), panels.stride());
  panels.require_clean_gaps();
}

void check_round_trip(const Multiplier& kernel, Size n, Size k, Dtype dtype, Strides strides) {
  INFO(n, " by ", k, " of type ", dtype, " with strides ", strides);
  Random random;
  TestMatrix weight(n, k, dtype, strides);
  weight.randomize(random);
  Executor executor(3);
  const Panels panels(weight.view(), kernel, executor);
  CHECK(panels.bytes() == round_up(n, kernel.nr) * round_up(k, kernel.k_step) * size_of(kernel.b));
  require_packed(weight, kernel, panels.at(0, 0), panels.panel_stride());

  const TestMatrix back(n, k, kernel.b);
  panels.unpack(back.data(), executor);
  back.require_identical([&](Size i, Size j) { return rounded(weight.at(i, j), kernel.b); });
}

TEST_SUITE_BEGIN("panels");

TEST_CASE("blocks are packed at every edge of a panel and a step") {
  for_each_real_kernel([](const Multiplier& kernel) {
    for (Size n : {1, kernel.nr - 1, kernel.nr, kernel.nr + 1, 2 * kernel.nr}) {
      for (Size k = 1; k <= 9 * kernel.k_step; k += ceil_div(kernel.k_step, 2)) {
        for (Edge edge : kEdges) {
          check_block(kernel, n, k, kernel.b, Strides::dense, edge);
          check_block(kernel, n, k, kernel.b, Strides::transposed, edge);
        }
      }
    }
  });
}

TEST_CASE("blocks are packed from any strides and either type") {
  for_each_real_kernel([](const Multiplier& kernel) {
    for (Strides strides : kAllStrides) {
      for (Dtype dtype : kFloatTypes) {
        for (Edge edge : kEdges) check_block(kernel, 2 * kernel.nr + 3, 21, dtype, strides, edge);
        // Deeper than the clean copy that ragged blocks go through.
        check_block(kernel, 3, 8192 / kernel.nr + 5, dtype, strides, Edge::back);
      }
    }
  });
}

TEST_CASE("a packed matrix unpacks to its values") {
  for_each_real_kernel([](const Multiplier& kernel) {
    for (Dtype dtype : kFloatTypes) {
      for (Strides strides : kAllStrides) {
        check_round_trip(kernel, kernel.nr + 1, 11, dtype, strides);
      }
      check_round_trip(kernel, 0, 5, dtype, Strides::dense);
      check_round_trip(kernel, 5, 0, dtype, Strides::dense);
    }
    check_round_trip(kernel, 259, 601, kernel.b, Strides::dense);  // in several tasks
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
