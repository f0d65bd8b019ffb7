#include "gemm/convert.h"

#include "support/coverage.h"
#include "support/test_matrix.h"

namespace halftile::test {
namespace {

constexpr Size kPatterns = 1 << 16;

TEST_SUITE_BEGIN("convert");

TEST_CASE("widening is exact for every BF16") {
  const TestMatrix from(1, kPatterns, Dtype::bfloat16);
  for (Size i = 0; i < kPatterns; ++i) store<std::uint16_t>(from.data() + 2 * i, i);
  for_each_routines(multipliers(), [&](const MatmulRoutines& routines) {
    const TestMatrix to(1, kPatterns, Dtype::float32);
    routines.widen(from.data(), to.data(), kPatterns);
    to.require_identical(from);
  });
}

// With every upper half, these cover ties, subnormals, overflow, and NaNs with only low bits set.
TEST_CASE("narrowing rounds to nearest even around every BF16") {
  for (std::uint32_t low : {0x0000, 0x0001, 0x7fff, 0x8000, 0x8001, 0xffff}) {
    CAPTURE(low);
    const TestMatrix from(1, kPatterns, Dtype::float32);
    for (Size i = 0; i < kPatterns; ++i) store<std::uint32_t>(from.data() + 4 * i, i << 16 | low);
    const std::vector<double> nearest = from.rows_as(Dtype::bfloat16)[0];
    for_each_routines(multipliers(), [&](const MatmulRoutines& routines) {
      const TestMatrix to(1, kPatterns, Dtype::bfloat16);
      routines.narrow(from.data(), to.data(), kPatterns);
      to.require_identical([&](Size, Size j) { return nearest[j]; });
    });
  }
}

void check_copy(const MatmulRoutines& routines, Size cols, Strides strides) {
  INFO(cols, " columns with strides ", strides);
  Random random;
  for (Edge edge : kEdges) {
    for (Dtype from_type : kFloatTypes) {
      TestMatrix from(4, cols, from_type, strides, edge);
      from.randomize(random);
      for (Dtype to_type : kFloatTypes) {
        INFO("from type ", from_type, " to ", to_type);
        const TestMatrix to(from.rows(), cols, to_type, Strides::unaligned, edge);
        copy_rows(from.view(), to_type, to.data(), to.stride(), routines);
        to.require_identical([&](Size i, Size j) { return rounded(from.at(i, j), to_type); });
      }
    }
  }
}

TEST_CASE("rows of any length are copied") {
  for_each_routines(multipliers(), [](const MatmulRoutines& routines) {
    for (Size cols = 0; cols <= 66; ++cols) check_copy(routines, cols, Strides::unaligned);
  });
}

TEST_CASE("rows with any strides are copied") {
  for_each_routines(multipliers(), [](const MatmulRoutines& routines) {
    for (Strides strides : kAllStrides) {
      for (Size cols : {1, 31, 32, 33, 100}) check_copy(routines, cols, strides);
    }
  });
}

TEST_CASE("the bandwidth probe stays inside its buffer") {
  for_each_routines(multipliers(), [](const MatmulRoutines& routines) {
    for (Edge edge : kEdges) {
      for (Size bytes : {0, 1, 255, 256, 257, 4096, 10000}) {
        routines.read(Guarded(bytes, edge).data(), bytes);
      }
    }
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
