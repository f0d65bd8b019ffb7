#include "support/gemm_case.h"

#include <doctest.h>

#include <sstream>

namespace halftile::test {

std::string describe(const GemmSpec& s) {
  std::ostringstream text;
  const auto type = [](std::optional<Dtype> dtype) {
    return !dtype ? "native" : dtype == Dtype::float32 ? "float32" : "BF16";
  };
  text << "M " << s.m << ", N " << s.n << ", K " << s.k << "; types " << type(s.a_type) << ' '
       << type(s.b_type) << ' ' << type(s.out_type) << "; strides " << int(s.a_strides) << ' '
       << int(s.b_strides) << ' ' << int(s.out_strides) << "; scale " << s.scale << ", activation "
       << int(s.activation) << (s.biased ? ", biased" : "") << (s.gated ? ", gated" : "");
  return text.str();
}

std::string describe(const GemmPlan& p) {
  std::ostringstream text;
  text << (p.packed ? "packed" : "unpacked") << ", blocking " << p.config.mc << ' ' << p.config.nc
       << ' ' << p.config.kc << ", " << p.threads << " threads"
       << (p.restart ? ", restarting" : "");
  return text.str();
}

GemmCase::GemmCase(const Multiplier& kernel, const GemmSpec& s)
    : kernel_(kernel),
      spec_(s),
      a_(s.m, s.k, s.a_type.value_or(kernel.a), s.a_strides, s.edge),
      b_{{s.n, s.k, s.b_type.value_or(kernel.b), s.b_strides, s.edge},
         {s.gated ? s.n : 0, s.k, s.b_type.value_or(kernel.b), s.b_strides, s.edge}},
      bias_(1, s.n, Dtype::float32, Strides::dense, s.edge) {
  Random random;
  for (TestMatrix* operand : {&a_, &b_[0], &b_[1], &bias_}) operand->randomize(random);
  Executor executor(2);
  for (int i = 0; i < 2; ++i) panels_[i].emplace(b_[i].view(), kernel, executor);
}

TestMatrix GemmCase::blank_result() const {
  return {spec_.m, spec_.n, spec_.out_type, spec_.out_strides, spec_.edge};
}

Problem GemmCase::problem(const TestMatrix& out, bool packed) const {
  Problem p;
  p.a = a_.view();
  p.operands = spec_.gated ? 2 : 1;
  for (int i = 0; i < p.operands; ++i) {
    p.b[i] =
        packed
            ? Weights{{.dtype = kernel_.b, .rows = spec_.n, .cols = spec_.k}, nullptr, &*panels_[i]}
            : Weights{b_[i].view()};
  }
  p.out = out.data();
  p.out_dtype = spec_.out_type;
  p.out_stride = out.stride();
  p.scale = spec_.scale;
  p.bias = spec_.biased ? bias_.floats() : nullptr;
  p.activation = spec_.activation;
  return p;
}

void GemmCase::run(const GemmPlan& plan, const TestMatrix& out) const {
  Problem p = problem(out, plan.packed);
  p.restart_sums = plan.restart;
  Executor executor(plan.threads, plan.threads > 2);
  gemm(p, kernel_, plan.config, executor);
}

void GemmCase::require_right(const TestMatrix& out) const {
  const auto a = a_.rows_as(kernel_.a), b = b_[0].rows_as(kernel_.b), up = b_[1].rows_as(kernel_.b);
  out.require_close([&](Size i, Size j) {
    Expected x = affine(dot(a[i], b[j]), spec_.scale, spec_.biased ? bias_.at(0, j) : 0);
    x = activated(x, spec_.activation);
    return stored(spec_.gated ? times(x, dot(a[i], up[j])) : x, spec_.out_type);
  });
}

void GemmCase::check(const GemmPlan& plan) const {
  INFO(describe(spec_), "; ", describe(plan));
  const TestMatrix out = blank_result();
  run(plan, out);
  require_right(out);
}

}  // namespace halftile::test
