// The contract between a tile unit's kernel and its driver, gemm/tile_driver.cpp.
//
// A tile unit outruns everything around it, so it cannot wait while the vector units convert
// weights or finish results. Its kernel therefore takes a whole block, and does that work between
// its own instructions. kernel.h describes the panels, and its promise about bits holds here too.
//
// A *step* is one cache line of a row along K: 32 BF16 or 64 int8. A float32 value is the exact sum
// of three BF16 *terms*, each of which rounds what the earlier ones left.
#pragma once

#include "kernels/routines.h"

namespace halftile {

// The rows and the columns of a tile of sums, and the BF16 values in a step.
inline constexpr Size kTileSide = 32;

// A matrix in groups of columns: steps of an operand, or kTileSide columns of a result. A row-major
// one has its groups side by side. In *tile order* each group has all its rows end to end, so a
// tile is contiguous, and a finished tile of BF16 is a step of the next product's operand.
template <class Byte>
struct Tiled {
  Byte* data = nullptr;
  Size row_stride = 0;
  Size group_stride = 0;
  Size term_stride = 0;

  [[gnu::always_inline]] Tiled at(Size row, Size group) const {
    return {data ? data + row * row_stride + group * group_stride : nullptr, row_stride,
            group_stride, term_stride};
  }
  [[gnu::always_inline]] Tiled<const char> source() const {
    return {data, row_stride, group_stride, term_stride};
  }
};

using TiledSource = Tiled<const char>;
using TiledTarget = Tiled<char>;

// activation(scale * (sums + earlier) + bias) * factors + residual. Whatever is null is left out.
struct TileEpilogue {
  TiledSource earlier = {};
  float scale = 1;
  const float* bias = nullptr;
  Activation activation = Activation::none;
  TiledSource factors = {};
  TiledSource residual = {};

  TiledTarget out = {};
  Dtype dtype = Dtype::float32;
  int out_terms = 1;  // of BF16; more than one only if the columns fill whole tiles

  // For int8, as in Epilogue.
  const RowScale* row_scales = nullptr;
  const float* column_scales = nullptr;

  // Takes a last tile that has too few columns.
  decltype(MatmulRoutines::finish) finish_ragged = nullptr;
};

// Rows of memory that will be wanted after this block. The address need not be mapped.
struct RowsAhead {
  std::uintptr_t first = 0;
  Size stride = 0;
  Size rows = 0;
  Size bytes = 0;
};

// Some rows times some panels, over one slice of K.
struct TileBlock {
  Size rows;  // of sums. An int8 row has one for each of its terms.
  Size cols;
  Size depth;

  Dtype dtype;    // of `a`
  TiledSource a;  // padded with zeros to whole steps
  int terms;      // of each value in `a`

  // With several BF16 terms the panels may be float32, and any multiple of 16 columns wide. The
  // kernel then splits them into as many terms, and adds the products that are not negligible.
  Source panels;
  Dtype panel_dtype;
  int nr;
  Size first_col;  // within the first panel
  const CompressedPanels* compressed = nullptr;
  char* scratch = nullptr;  // for a panel's terms or decoded steps: four, if rows <= 32

  TiledSource first = {};  // the sums' first values, or null for zeros
  TiledTarget sums = {};   // where whole tiles of them go, if there is no epilogue
  const TileEpilogue* epilogue = nullptr;

  // Hints, which never change a result.
  std::uintptr_t next_panel = 0;
  Size distance = 0;          // in bytes, ahead of weights that only one tile of rows will read
  Size turn = 1;              // the fewest rows to finish at a time
  bool first_is_far = false;  // beyond L2, in tile order
  RowsAhead rows_ahead = {};
};

// The least and the greatest magnitude among some float32 values, as their bits. Zeros do not
// count, and NaN is the greatest.
struct Magnitudes {
  std::uint32_t least = ~std::uint32_t{0};
  std::uint32_t greatest = 0;
};

struct AttentionStrip;

struct TileRoutines {
  void (*multiply)(const TileBlock& block);

  // Writes a row of float32 or BF16 as BF16 terms, and pads it with zeros to whole steps.
  void (*store_row)(const char* from, Dtype dtype, Size count, const TiledTarget& to, int terms);

  // Widens `seen` to cover some more values.
  void (*measure)(const char* from, Size count, Magnitudes& seen);

  // Both products of attention, with Softmax's one pass between their steps. The depth is whole
  // steps, and `weights` has room for a BF16 tile for each kTileSide positions. The caller has
  // entered the kernel.
  void (*attend)(const AttentionStrip& strip, char* weights);
};

}  // namespace halftile
