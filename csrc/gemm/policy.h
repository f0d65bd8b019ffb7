// The precision policy: which kernel multiplies which operands, and why.
#pragma once

#include <span>
#include <string>

#include "gemm/settings.h"
#include "kernels/registry.h"

namespace halftile {

// Below this size in M, N or K, `allow_bf16` gains too little to pay for the rounding.
inline constexpr Size kLeastRoundedSize = 64;

struct Choice {
  const Multiplier* kernel;
  std::string reason;
};

// The newest usable kernel that reads these types, or null. Only BF16 by BF16 can be missing.
const Multiplier* newest_kernel(Dtype a, Dtype b, int max_isa,
                                std::span<const Multiplier> kernels = multipliers());

// `small` says that a size is below kLeastRoundedSize.
Choice choose_kernel(Dtype a, Dtype b, bool small, const Settings& settings,
                     std::span<const Multiplier> kernels = multipliers());

}  // namespace halftile
