// What the library should compute, in float64, and how far float32 arithmetic may stray from it.
// Nothing here calls the library.
#pragma once

#include <span>

#include "kernels/routines.h"

namespace halftile::test {

// The relative error of one float32 operation. It is a whole ulp, as some BF16 instructions do not
// round to nearest.
inline constexpr double kUlp = 0x1p-23;

// The nearest float32 or BF16, ties to even.
double rounded(double value, Dtype dtype);

// Of float32 or BF16, at any alignment. Writing rounds.
double read_item(const char* from, Dtype dtype);
void write_item(char* to, Dtype dtype, double value);

// Whether two values are both NaN, or equal in value and sign.
bool identical(double a, double b);

// An exact result, and a bound on the error of the computed one.
struct Expected {
  double value;
  double error = 0;

  bool admits(double computed) const;
};

// start + a . b, summed in float32 in any order.
Expected dot(std::span<const double> a, std::span<const double> b, double start = 0);

// The steps of an epilogue.
Expected affine(Expected x, double scale, double bias);
Expected activated(Expected x, Activation activation);
Expected times(Expected x, Expected y);
Expected stored(Expected x, Dtype dtype);

inline constexpr Dtype kFloatTypes[] = {Dtype::float32, Dtype::bfloat16};
inline constexpr Activation kActivations[] = {Activation::none, Activation::relu, Activation::gelu,
                                              Activation::gelu_tanh, Activation::silu};

}  // namespace halftile::test
