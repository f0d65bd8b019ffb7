#include "gemm/policy.h"

namespace halftile {
namespace {

// An instruction has about twice or half the rate of its rival, so this margin is safe from noise.
constexpr double kFaster = 1.15;

}  // namespace

const Multiplier* newest_kernel(Dtype a, Dtype b, int max_isa,
                                std::span<const Multiplier> kernels) {
  for (auto kernel = kernels.rbegin(); kernel != kernels.rend(); ++kernel) {
    if (kernel->a == a && kernel->b == b && kernel->may_run(max_isa)) return &*kernel;
  }
  return nullptr;
}

std::string Choice::name(Dtype weights) const {
  std::string name = kernel->name;
  if (bf16_terms == 1) return name;
  return name.insert(name.find('_'), bf16_terms == 3 && weights == Dtype::float32 ? "x6" : "x3");
}

const Multiplier* splitting_kernel(int max_isa, std::span<const Multiplier> kernels) {
  const Multiplier* const kernel =
      newest_kernel(Dtype::bfloat16, Dtype::bfloat16, max_isa, kernels);
  return kernel && kernel->tiles ? kernel : nullptr;
}

Choice choose_kernel(Dtype a, Dtype b, bool small, const Settings& settings,
                     std::span<const Multiplier> kernels) {
  const auto newest = [&](Dtype left, Dtype right) {
    return newest_kernel(left, right, settings.max_isa, kernels);
  };
  if (b == Dtype::int8) return {newest(b, b), "the weights are quantized"};

  const Multiplier* const fma = newest(Dtype::float32, b);
  const Multiplier* const narrow = newest(Dtype::bfloat16, Dtype::bfloat16);
  const auto fma_is_faster = [&] { return narrow->rate() < kFaster * fma->rate(); };
  if (a == Dtype::bfloat16 && b == Dtype::bfloat16) {
    if (!narrow) return {fma, "BF16 is widened in registers: no BF16 instructions are usable"};
    if (fma_is_faster()) return {fma, "BF16 is widened in registers: FMA is faster on this CPU"};
    return {narrow, "BF16 operands, on BF16 instructions"};
  }

  const std::string name = name_of(settings.precision), as_strict = name + " runs as strict: ";
  if (settings.precision == Precision::strict) return {fma, "strict: float32 is never rounded"};
  if (!narrow) return {fma, as_strict + "no BF16 instructions are usable"};
  if (small && settings.precision != Precision::require_bf16) {
    return {fma, as_strict + "a size is below " + std::to_string(kLeastRoundedSize)};
  }
  if (settings.precision < Precision::allow_bf16) {
    if (!narrow->tiles) return {fma, as_strict + "FMA is faster on this CPU"};
    const int terms = bf16_terms_for(settings.precision, b);
    return {narrow, name + ": float32 is split into " + std::to_string(terms) + " BF16 terms",
            terms};
  }
  if (settings.precision == Precision::allow_bf16 && fma_is_faster()) {
    return {fma, as_strict + "FMA is faster on this CPU"};
  }
  return {narrow, name + ": float32 is rounded to BF16"};
}

}  // namespace halftile
