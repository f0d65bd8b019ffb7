// The contract between a matmul kernel and everything else.
//
// A kernel multiplies one tile. It does not allocate, schedule or know Python. The left operand is
// row-major. The right one is packed in panels of `nr` columns of the result. A panel is a sequence
// of rows of `nr` 32-bit words, and a word holds consecutive elements along K: one float32, two
// BF16 or four int8. Both operands are padded with zeros along K, to a multiple of `k_step`.
//
// Each element of the result is one chain of operations in the order of K, and the chain is the
// same for every `rows` and `panels`. That is what keeps a row's bits independent of its batch.
// Sums are float32, or int32 for int8 operands, of which the left is signed and the right unsigned.
#pragma once

#include "base/types.h"
#include "kernels/compressed.h"

namespace halftile {

// A caller that cuts K into blocks cuts at multiples of this. It is a whole number of AMX's steps,
// each of which is rounded as one.
inline constexpr Size kDepthUnit = 64;

struct Tile {
  int rows;    // 1 to mr
  int panels;  // with few rows, a kernel streams several panels at once
  Size depth;  // elements along K

  const char* a;
  Size a_stride;  // in bytes, as are all strides here
  const char* b;
  Size panel_stride;

  // The sums of the earlier K blocks, or null. It may be `c` itself. The chain goes on from them,
  // unless `restart` is set: then it starts at zero and they are added last, which rounds less.
  const char* carry;
  Size carry_stride;
  bool restart;
  char* c;  // rows by panels * nr
  Size c_stride;

  // For each cache line of `b` that it reads, the kernel prefetches `ahead` and moves it on by
  // `ahead_step`. Each panel's starts `ahead_stride` after the last one's. The address is a hint,
  // and need not be mapped.
  std::uintptr_t ahead = 0;
  Size ahead_step = 0;
  Size ahead_stride = 0;

  // If set, `b` is scratch, with room for whole units. The kernel decodes these panels into it just
  // ahead of its own reading, so that decoding overlaps both the products and the wait for memory.
  // Panels that are `read_once` it may decode in registers instead. For vector kernels only.
  const CompressedPanels* compressed = nullptr;
};

// A few rows times kColumns row-major rows of weights. Each result's chain is the same as in a
// Tile.
struct UnpackedTile {
  static constexpr int kMostRows = 4, kColumns = 32;

  Size rows;
  Size depth;  // whole cache lines of the weights
  Source a;
  Source weights;
  Target c;
};

// Runs nothing but a kernel's product instructions, and returns how many multiply-adds that was.
using PeakLoop = Size (*)(Size rounds);

struct MatmulKernel {
  const char* name;
  Dtype a;  // as the kernel reads them; the driver converts
  Dtype b;
  int mr;
  int nr;
  int k_step;
  int panels;  // in a full tile, which is thus mr by panels * nr
  void (*multiply)(const Tile& tile);
  PeakLoop peak;
  void (*multiply_unpacked)(const UnpackedTile& tile) = nullptr;  // not every kernel has one

  // For int8: the left operand lies within plus and minus `a_levels`. The right one is stored with
  // 128 added, and its sums have `b_zero` times the left row's total too much.
  int a_levels = 0;
  int b_zero = 0;

  // Called around each run of tiles, for kernels that keep state in the thread, as AMX does its
  // tile configuration. Either may be null.
  void (*enter)() = nullptr;
  void (*leave)() = nullptr;

  // Set for a kernel on a tile unit, which loads sixteen rows at a time in whole cache lines.
  // Products then run on these routines, and `multiply` is for callers with loops of their own.
  const struct TileRoutines* tiles = nullptr;
};

}  // namespace halftile
