#include "kernels/model_routines.h"

#include <cmath>

#include "support/coverage.h"
#include "support/test_matrix.h"

namespace halftile::test {
namespace {

// Calls body(routines, row) with random rows that end in every lane.
void for_each_row(const auto& body) {
  for_each_routines(multipliers(), [&](const MatmulRoutines& beside) {
    Random random;
    for (Size count : {1, 2, 7, 16, 17, 31, 32, 50, 100}) {
      CAPTURE(count);
      TestMatrix x(1, 2 * count, Dtype::float32);
      x.randomize(random, 4);
      body(model_routines(beside), x, random);
    }
  });
}

float* writable(const TestMatrix& row) { return reinterpret_cast<float*>(row.data()); }

void check_norm(void (*norm)(const Norm&), bool centred, const TestMatrix& x, Random& random) {
  const Size count = x.cols();
  TestMatrix weight(1, count, Dtype::float32), bias(1, count, Dtype::float32);
  weight.randomize(random);
  bias.randomize(random);
  const bool biased = random.coin();
  double mean = 0, variance = 0;
  for (Size j = 0; centred && j < count; ++j) mean += x.at(0, j) / count;
  for (Size j = 0; j < count; ++j) variance += std::pow(x.at(0, j) - mean, 2) / count;
  const double deviation = std::sqrt(variance + 0.25);

  const TestMatrix wide(1, count, Dtype::float32), narrow(1, count, Dtype::bfloat16);
  norm({x.floats(), count, weight.floats(), biased ? bias.floats() : nullptr, 0.25f, writable(wide),
        narrow.data()});
  wide.require_close([&](Size, Size j) {
    const double y = (x.at(0, j) - mean) / deviation * weight.at(0, j);
    return Expected{y + (biased ? bias.at(0, j) : 0), (count + 8) * kUlp * 8 / deviation};
  });
  narrow.require_identical([&](Size, Size j) { return rounded(wide.at(0, j), Dtype::bfloat16); });
}

TEST_SUITE_BEGIN("model_routines");

TEST_CASE("norms match float64, and round once") {
  for_each_row([](const ModelRoutines& routines, const TestMatrix& x, Random& random) {
    check_norm(routines.rms_norm, false, x, random);
    check_norm(routines.layer_norm, true, x, random);
  });
}

TEST_CASE("rotation pairs the two halves of a head") {
  for_each_row([](const ModelRoutines& routines, const TestMatrix& x, Random& random) {
    const Size half = x.cols() / 2;
    TestMatrix cosines(1, half, Dtype::float32), sines(1, half, Dtype::float32);
    cosines.randomize(random);
    sines.randomize(random);
    const std::vector<double> before = x.rows_as(Dtype::float32)[0];
    routines.rotate(writable(x), cosines.floats(), sines.floats(), half);
    x.require_close([&](Size, Size j) {
      const double other = j < half ? -before[j + half] : before[j - half];
      return Expected{before[j] * cosines.at(0, j % half) + other * sines.at(0, j % half),
                      16 * kUlp};
    });
  });
}

TEST_CASE("rotary angles have their cosines and sines rounded from float64, at any position") {
  for_each_row([](const ModelRoutines& routines, const TestMatrix& x, Random&) {
    for (const float position : {0.f, 1.f, 517.f, 131071.f, 4e6f}) {
      const TestMatrix out(2, x.cols(), Dtype::float32);
      routines.rotary_angles({position, x.floats(), x.cols(), 2, writable(out),
                              reinterpret_cast<float*>(out.data() + out.stride())});
      out.require_close([&](Size row, Size j) {
        const double angle = position * x.floats()[j];
        const double value = 2 * (row == 0 ? std::cos(angle) : std::sin(angle));
        return Expected{value, std::abs(value) * 0x1p-24 + 1e-12};
      });
    }
  });
}

TEST_CASE("a soft cap is a scaled tanh") {
  for_each_row([](const ModelRoutines& routines, const TestMatrix& x, Random&) {
    const std::vector<double> before = x.rows_as(Dtype::float32)[0];
    routines.soft_cap(writable(x), x.cols(), 2);
    x.require_close([&](Size, Size j) { return Expected{2 * std::tanh(before[j] / 2), 8 * kUlp}; });
  });
}

TEST_CASE("the largest value ignores NaN and the lanes past the end") {
  for_each_row([](const ModelRoutines& routines, TestMatrix& x, Random&) {
    double largest = -INFINITY;
    x.set(0, 0, NAN);
    for (Size j = 1; j < x.cols(); ++j) {
      x.set(0, j, x.at(0, j) - 5);
      largest = std::max(largest, x.at(0, j));
    }
    CHECK(routines.largest(x.floats(), x.cols()) == largest);
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
