// AMX's instructions, and the configuration that they run under.
//
// They are spelled in assembly, because GCC 12's intrinsics do not declare the memory that they
// read. The optimiser then deletes the stores that fill in a configuration, or an operand.
#pragma once

#include "kernels/simd/vector.h"

namespace halftile {

struct alignas(kCacheLine) TileShapes {
  std::uint8_t palette;
  std::uint8_t start_row;
  std::uint8_t reserved[14];
  std::uint16_t row_bytes[16];
  std::uint8_t rows[16];
};

// The configuration belongs to the thread, and so to any library that shares the thread. Some load
// theirs only once, so we put back what we found. In between, nobody else can change it.
struct TileState {
  TileShapes found;
  int entered;
  int rows, words;  // of ours, or zero if it is not known to be loaded
};

// One for all the files that have tile instructions. It is defined in amx.cpp.
extern constinit thread_local TileState tile_state;

namespace {

// A full tile is 16 rows of 16 words.
constexpr int kTileRows = 16;
constexpr int kTileWords = 16;
constexpr Size kTileRowBytes = 4 * kTileWords;

// The eight registers: four of sums, and two for each operand.
enum Tmm { kC0, kC1, kC2, kC3, kA0, kA1, kB0, kB1 };

template <Tmm kTile>
HALFTILE_INLINE void zero_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(+kTile));
}

HALFTILE_INLINE void zero_sums() {
  zero_tile<kC0>();
  zero_tile<kC1>();
  zero_tile<kC2>();
  zero_tile<kC3>();
}

template <Tmm kTile>
HALFTILE_INLINE void load_tile(Source from) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2"
               :
               : "r"(from.data), "r"(from.stride), "i"(+kTile)
               : "memory");
}

// With a hint that these lines should not push others out of L1.
template <Tmm kTile>
HALFTILE_INLINE void stream_tile(Source from) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2"
               :
               : "r"(from.data), "r"(from.stride), "i"(+kTile)
               : "memory");
}

template <Tmm kTile>
HALFTILE_INLINE void store_tile(Target to) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)"
               :
               : "r"(to.data), "r"(to.stride), "i"(+kTile)
               : "memory");
}

// C += A B. Of bytes, A's are signed and B's unsigned.
template <Dtype kType, Tmm kC, Tmm kA, Tmm kB>
HALFTILE_INLINE void add_product() {
  if constexpr (kType == Dtype::bfloat16) {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(+kC), "i"(+kA), "i"(+kB));
  } else {
    asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(+kC), "i"(+kA), "i"(+kB));
  }
}

// For products of `rows` by `words` along K. The sums are always 16 words wide.
HALFTILE_INLINE TileShapes shapes_for(int rows, int words) {
  TileShapes shapes{};
  shapes.palette = 1;
  HALFTILE_UNROLL
  for (int tile = kC0; tile <= kB1; ++tile) {
    shapes.rows[tile] = tile < kB0 ? rows : words;
    shapes.row_bytes[tile] = tile == kA0 || tile == kA1 ? 4 * words : kTileRowBytes;
  }
  return shapes;
}

inline void enter_tiles() {
  TileState& state = tile_state;
  if (state.entered++ == 0) asm volatile("sttilecfg %0" : "=m"(state.found));
  state.rows = 0;
}

inline void leave_tiles() {
  TileState& state = tile_state;
  if (--state.entered > 0) return;
  if (state.found.palette != 0) {
    asm volatile("ldtilecfg %0" : : "m"(state.found));
  } else {
    // Until this, every context switch saves 8 KiB more, and the core cannot sleep deeply.
    asm volatile("tilerelease");
  }
}

inline void configure_tiles(int rows, int words) {
  TileState& state = tile_state;
  if (state.rows == rows && state.words == words) return;
  const TileShapes shapes = shapes_for(rows, words);
  asm volatile("ldtilecfg %0" : : "m"(shapes));
  state.rows = rows;
  state.words = words;
}

// One step along K for 2 by 2 tiles of sums. `lower` is the first row of the lower two. Tiles are
// not renamed, so each load comes as late as it can, to let the last reader of its register finish.
template <Dtype kType>
HALFTILE_INLINE void add_square(Source a, Size lower, Source b) {
  load_tile<kA0>(a);
  stream_tile<kB0>(b);
  add_product<kType, kC0, kA0, kB0>();
  stream_tile<kB1>(b.at(0, kTileRowBytes));
  add_product<kType, kC1, kA0, kB1>();
  load_tile<kA1>(a.at(lower, 0));
  add_product<kType, kC2, kA1, kB0>();
  add_product<kType, kC3, kA1, kB1>();
}

// The same for 1 by 2 tiles, with the rows already in kA0.
template <Dtype kType, Tmm kLeft, Tmm kRight>
HALFTILE_INLINE void add_pair(Source b) {
  stream_tile<kB0>(b);
  add_product<kType, kLeft, kA0, kB0>();
  stream_tile<kB1>(b.at(0, kTileRowBytes));
  add_product<kType, kRight, kA0, kB1>();
}

// The prefetching that the contracts ask for, into L2, with one instruction for each distinct line.
class Prefetcher {
 public:
  HALFTILE_INLINE Prefetcher(std::uintptr_t ahead, Size step)
      : next_(ahead), end_(ahead), step_(step) {}

  HALFTILE_INLINE void on_reading(Size bytes) {
    constexpr int kBurst = 8;
    for (end_ += bytes / kCacheLine * step_; next_ + kBurst * kCacheLine <= end_;
         next_ += kBurst * kCacheLine) {
      HALFTILE_UNROLL
      for (int i = 0; i < kBurst; ++i)
        __builtin_prefetch(reinterpret_cast<const void*>(next_ + i * kCacheLine), 0, 2);
    }
    for (; next_ < end_; next_ += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);
    }
  }

 private:
  std::uintptr_t next_;
  std::uintptr_t end_;
  Size step_;
};

template <Dtype kType>
Size tile_peak(Size rounds) {
  enter_tiles();
  configure_tiles(kTileRows, kTileWords);
  for (Size round = 0; round < rounds; ++round) {
    add_product<kType, kC0, kA0, kB0>();
    add_product<kType, kC1, kA0, kB1>();
    add_product<kType, kC2, kA1, kB0>();
    add_product<kType, kC3, kA1, kB1>();
  }
  leave_tiles();
  return rounds * 4 * kTileRows * kTileWords * kTileRowBytes / size_of(kType);
}

}  // namespace
}  // namespace halftile
