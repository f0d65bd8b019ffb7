// Counts what a tile unit does, so that loops can be compared on a CPU that cannot time them.
#pragma once

#include <algorithm>
#include <cstdint>

namespace halftile::amx_emulator {

struct Counts {
  long products, loads, stores, zeros, configurations;
  long beyond_l1, beyond_l2;  // bytes of tile loads and stores
};

// A cache that drops the least recently used line of a set.
template <int kBytes, int kWays>
class Cache {
 public:
  // Says whether the line was there. A `streamed` one takes the place that is given up first.
  bool touch(std::uintptr_t line, bool streamed) {
    std::uintptr_t* const set = lines_[line % kSets];  // the most recent first
    std::uintptr_t* const way = std::find(set, set + kWays - 1, line);
    const bool found = *way == line;
    *way = line;
    if (!streamed) std::rotate(set, way, way + 1);
    return found;
  }

 private:
  static constexpr int kSets = kBytes / 64 / kWays;
  std::uintptr_t lines_[kSets][kWays];
};

// The data caches of one Sapphire Rapids core. They see only tile instructions, so what vector
// instructions and prefetches bring in or push out is left out.
struct Traffic {
  void touch(const char* first, std::ptrdiff_t stride, int rows, int bytes, bool streamed) {
    for (int row = 0; row < rows; ++row) {
      const auto start = reinterpret_cast<std::uintptr_t>(first + row * stride);
      for (auto line = start / 64; line <= (start + bytes - 1) / 64; ++line) {
        if (l1.touch(line, streamed)) continue;
        counts.beyond_l1 += 64;
        if (!l2.touch(line, false)) counts.beyond_l2 += 64;
      }
    }
  }

  Counts counts;
  Cache<48 << 10, 12> l1;
  Cache<2 << 20, 16> l2;
};

}  // namespace halftile::amx_emulator
