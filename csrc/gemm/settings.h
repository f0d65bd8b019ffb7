// The user's settings that bear on a product. halftile.config checks and documents them.
#pragma once

#include <compare>

namespace halftile {

enum class Precision { strict, allow_bf16x6, allow_bf16x3, allow_bf16, require_bf16 };
enum class Backend { automatic, native, brgemm, onednn };

// The last two are for offline tuning. They start afresh, whatever has been saved.
enum class Tuning { off, on, afresh, wide };

inline constexpr const char* kPrecisionNames[] = {"strict", "allow_bf16x6", "allow_bf16x3",
                                                  "allow_bf16", "require_bf16"};
inline constexpr const char* kBackendNames[] = {"auto", "native", "brgemm", "onednn"};
inline constexpr const char* kTuningNames[] = {"off", "on", "afresh", "wide"};

inline const char* name_of(Precision p) { return kPrecisionNames[static_cast<int>(p)]; }
inline const char* name_of(Backend b) { return kBackendNames[static_cast<int>(b)]; }

struct Settings {
  static constexpr int kAnyIsa = 1 << 16;

  Precision precision = Precision::strict;
  Backend backend = Backend::automatic;
  Tuning tuning = Tuning::on;
  int max_isa = kAnyIsa;  // the highest `level` of a kernel that may run

  auto operator<=>(const Settings&) const = default;
};

}  // namespace halftile
