#include <cfloat>
#include <cmath>

#include "support/coverage.h"
#include "support/test_matrix.h"

namespace halftile::test {
namespace {

// The activation alone, over one row.
void activate(const MatmulRoutines& routines, Activation activation, const TestMatrix& x,
              const TestMatrix& y) {
  routines.finish(
      {x.cols(), {x.data(), 0}, 1, nullptr, activation, {}, {}, {y.data(), 0}, y.view().dtype}, 0,
      1);
}

void check_activation(Activation activation, const std::vector<double>& inputs) {
  CAPTURE(activation);
  TestMatrix x(1, inputs.size(), Dtype::float32);
  std::vector<Expected> expected;
  for (Size j = 0; j < x.cols(); ++j) {
    x.set(0, j, inputs[j]);
    expected.push_back(activated({x.at(0, j)}, activation));
  }
  for_each_routines(multipliers(), [&](const MatmulRoutines& routines) {
    const TestMatrix y(1, x.cols(), Dtype::float32);
    activate(routines, activation, x, y);
    y.require_close([&](Size, Size j) { return expected[j]; });
  });
}

void check_row(const MatmulRoutines& routines, Size count, Activation activation, Random& random) {
  const Edge edge = random.pick(kEdges);
  const bool biased = random.coin(), gated = random.coin();
  const float scale = random.coin() ? 1 : -0.3f;
  INFO(count, " sums, activation ", activation, ", bias ", biased, ", factors ", gated);
  const auto row = [&](Dtype dtype) { return TestMatrix(1, count, dtype, Strides::dense, edge); };
  TestMatrix sums = row(Dtype::float32), bias = row(Dtype::float32), factors = row(Dtype::float32);
  for (TestMatrix* input : {&sums, &bias, &factors}) input->randomize(random, 4);
  const auto finish_into = [&](const TestMatrix& out) {
    routines.finish({count,
                     {sums.data(), 0},
                     scale,
                     biased ? bias.floats() : nullptr,
                     activation,
                     {gated ? factors.data() : nullptr, 0},
                     {},
                     {out.data(), 0},
                     out.view().dtype},
                    0, 1);
  };

  const TestMatrix wide = row(Dtype::float32), narrow = row(Dtype::bfloat16);
  finish_into(wide);
  wide.require_close([&](Size, Size j) {
    const Expected x = affine({sums.at(0, j)}, scale, biased ? bias.at(0, j) : 0);
    return times(activated(x, activation), {gated ? factors.at(0, j) : 1});
  });
  finish_into(narrow);
  narrow.require_identical([&](Size, Size j) { return rounded(wide.at(0, j), Dtype::bfloat16); });
  finish_into(sums);
  sums.require_identical(wide);
}

TEST_SUITE_BEGIN("epilogue");

TEST_CASE("rows of any length are finished, in place or not, and rounded once") {
  for_each_routines(multipliers(), [](const MatmulRoutines& routines) {
    Random random;
    for (Activation activation : kActivations) {
      for (Size count = 0; count <= 50; ++count) check_row(routines, count, activation, random);
    }
  });
}

TEST_CASE("activations are accurate relative to their value, far into the tail") {
  Random random;
  std::vector<double> inputs;
  for (int i = 0; i < 20000; ++i) inputs.push_back(16 * random.signed_unit());
  for (int i = 0; i < 5000; ++i) inputs.push_back(110 * random.signed_unit());
  for (int exponent = -149; exponent <= 127; ++exponent) {
    for (double mantissa : {-1.7, -1.0, 1.0, 1.7}) inputs.push_back(std::ldexp(mantissa, exponent));
  }
  for (Activation activation : kActivations) check_activation(activation, inputs);
}

TEST_CASE("the coarse GELU keeps its absolute bound, and passes NaN on") {
  std::vector<double> inputs = {NAN, -1e30, 1e30};
  for (int i = -6000; i <= 6000; ++i) inputs.push_back(i / 1024.0);
  check_activation(Activation::gelu_coarse, inputs);
}

TEST_CASE("activations pass NaN and infinity on") {
  for (Activation activation : kActivations) {
    check_activation(activation, {NAN, -NAN, INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, 0.0, -0.0});
  }
}

TEST_CASE("a row's tail gets the same arithmetic as its whole vectors") {
  Random random;
  TestMatrix x(1, 256, Dtype::float32), one(1, 1, Dtype::float32);
  x.randomize(random, 6);
  for_each_routines(multipliers(), [&](const MatmulRoutines& routines) {
    for (Activation activation : kActivations) {
      CAPTURE(activation);
      const TestMatrix y(1, x.cols(), Dtype::float32);
      activate(routines, activation, x, y);
      y.require_identical([&](Size, Size j) {
        one.set(0, 0, x.at(0, j));
        activate(routines, activation, one, one);
        return one.at(0, 0);
      });
    }
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
