// The same numbers on every platform, which the standard's distributions do not promise.
#pragma once

#include <iterator>

#include "base/types.h"

namespace halftile::test {

class Random {
 public:
  // The high half of a linear congruential generator's state.
  std::uint32_t bits() {
    state_ = state_ * 6364136223846793005u + 1442695040888963407u;
    return state_ >> 32;
  }

  Size between(Size low, Size high) { return low + bits() % (high - low + 1); }  // inclusive
  bool coin() { return bits() >> 31; }
  double signed_unit() { return bits() * 0x1p-31 - 1; }

  template <class Range>
  auto pick(const Range& choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::uint64_t state_ = 1;
};

}  // namespace halftile::test
