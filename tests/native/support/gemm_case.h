// A product for the driver, with random operands and its own reference.
#pragma once

#include <optional>
#include <string>

#include "gemm/gemm.h"
#include "support/test_matrix.h"

namespace halftile::test {

// What is computed.
struct GemmSpec {
  Size m;
  Size n;
  Size k;
  std::optional<Dtype> a_type = {};  // the kernel's own unless given
  std::optional<Dtype> b_type = {};
  Dtype out_type = Dtype::float32;
  Strides a_strides = Strides::dense;
  Strides b_strides = Strides::dense;
  Strides out_strides = Strides::padded;
  Edge edge = Edge::back;
  float scale = 1;
  bool biased = false;
  Activation activation = Activation::none;
  bool gated = false;
};

// How it is computed. Only `restart` may change the bits.
struct GemmPlan {
  bool packed = false;
  GemmConfig config = {96, 256, 256};
  int threads = 1;
  bool restart = false;
};

inline constexpr GemmConfig kTinyBlocks = {1, 1, 1};

std::string describe(const GemmSpec& spec);
std::string describe(const GemmPlan& plan);

class GemmCase {
 public:
  GemmCase(const Multiplier& kernel, const GemmSpec& spec);

  TestMatrix blank_result() const;
  Problem problem(const TestMatrix& out, bool packed) const;
  void run(const GemmPlan& plan, const TestMatrix& out) const;
  void require_right(const TestMatrix& out) const;

  // Runs the product, and compares it with the reference.
  void check(const GemmPlan& plan) const;

  TestMatrix& a() { return a_; }

 private:
  const Multiplier& kernel_;
  GemmSpec spec_;
  TestMatrix a_;
  TestMatrix b_[2];
  TestMatrix bias_;
  std::optional<Panels> panels_[2];
};

}  // namespace halftile::test
