#include "gemm/backends.h"

#include <algorithm>

#include "onednn/onednn.h"

namespace halftile {

#if !defined(HALFTILE_ONEDNN)
std::string onednn_version() { return {}; }
Size onednn_cache_size() { return 0; }
bool primitive_reads(const Panels&, const Multiplier&) { return false; }
Reordered reorder(const Matrix&, const Multiplier&, Executor&) {
  throw BackendError(why_not_built(Backend::onednn));
}
#endif

std::string why_not_built(Backend backend) {
  if (backend != Backend::brgemm && backend != Backend::onednn) return {};
  if (onednn_version().empty()) return "halftile was built without oneDNN";
#if !defined(HALFTILE_BRGEMM)
  if (backend == Backend::brgemm) {
    return "oneDNN " + onednn_version() + " was built without its ukernel API";
  }
#endif
  return {};
}

std::string why_declined(Backend backend, const Multiplier& kernel, Dtype a, Size m, Size n, Size k,
                         int max_isa) {
  if (std::string absent = why_not_built(backend); !absent.empty()) return absent;
  if (kernel.b == Dtype::int8) return "it does not take quantized weights";
  if (kernel.b == Dtype::bfloat16 && kernel.a != Dtype::bfloat16 && a != Dtype::bfloat16) {
    return "it takes two float32 or two BF16 operands, and float32 may not be rounded";
  }
  if (backend == Backend::brgemm && (std::min({m, n, k}) < kBrgemmUnit || k % kBrgemmUnit)) {
    return "it needs M, N and K of at least 32, and K a multiple of it";
  }
  if (m < 2 || n == 0 || k == 0) return "it needs M above 1, and no empty operand";
  const auto is_ruled_out = [&](const Multiplier& other) {
    return other.may_run(Settings::kAnyIsa) && !other.may_run(max_isa);
  };
  return std::ranges::any_of(multipliers(), is_ruled_out) ? "oneDNN cannot be held to max_isa" : "";
}

std::string why_unsupported(Backend backend, const Multiplier& kernel) {
  constexpr Size kSide = kBrgemmUnit;
  std::vector<float> zeros(kSide * kSide), result(zeros);
  const Size item = size_of(kernel.b);
  Problem p;
  p.a = p.b[0].plain = {
      reinterpret_cast<char*>(zeros.data()), kernel.b, kSide, kSide, kSide * item, item};
  p.out = reinterpret_cast<char*>(result.data());
  p.out_stride = kSide * sizeof(float);
  Executor alone(1);
  try {
    run_on_backend(p, kernel, {.mc = kSide, .nc = kSide, .kc = kSide, .backend = backend}, alone,
                   nullptr);
  } catch (const BackendError& error) {
    return error.what();
  }
  return {};
}

void run_on_backend(const Problem& problem, const Multiplier& kernel, const GemmConfig& config,
                    Executor& executor, Zones* zones) {
  switch (config.backend) {
#if defined(HALFTILE_BRGEMM)
    case Backend::brgemm:
      return brgemm(problem, kernel, config, executor, zones);
#endif
#if defined(HALFTILE_ONEDNN)
    case Backend::onednn:
      return primitive_matmul(problem, kernel, executor, zones);
#endif
    default:
      return gemm(problem, kernel, config, executor, zones);
  }
}

}  // namespace halftile
