// The precision policy: which kernel multiplies which operands, and why.
#pragma once

#include <span>
#include <string>

#include "gemm/settings.h"
#include "kernels/registry.h"

namespace halftile {

// Below this size in M, N or K, BF16 instructions gain too little to pay for the conversion.
inline constexpr Size kLeastRoundedSize = 64;

struct Choice {
  const Multiplier* kernel;
  std::string reason;
  int bf16_terms = 1;  // as in Problem

  // With several terms, it is named for their products, as "bf16x6_32x32_amx".
  std::string name(Dtype weights) const;
};

// The newest usable kernel that reads these types, or null. Only BF16 by BF16 can be missing.
const Multiplier* newest_kernel(Dtype a, Dtype b, int max_isa,
                                std::span<const Multiplier> kernels = multipliers());

// The kernel that can split float32 into terms, or null. On vectors three products are never faster
// than one FMA, and on a tile unit six are, so this needs no timing.
const Multiplier* splitting_kernel(int max_isa,
                                   std::span<const Multiplier> kernels = multipliers());

// Against BF16 weights three products lose nothing, so both precisions take those.
inline int bf16_terms_for(Precision precision, Dtype weights) {
  return precision == Precision::allow_bf16x3 && weights == Dtype::float32 ? 2 : 3;
}

// `small` says that a size is below kLeastRoundedSize.
Choice choose_kernel(Dtype a, Dtype b, bool small, const Settings& settings,
                     std::span<const Multiplier> kernels = multipliers());

}  // namespace halftile
