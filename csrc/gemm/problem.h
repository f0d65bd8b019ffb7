#pragma once

#include <span>
#include <vector>

#include "base/matrix.h"
#include "gemm/config.h"
#include "gemm/panels.h"
#include "kernels/tile_routines.h"

namespace halftile {

class PackedWeight;
struct Reordered;

// An (N, K) right operand. When it is packed, only the shape and type of `plain` count.
struct Weights {
  Matrix plain;
  const PackedWeight* packed = nullptr;

  // The layout that is read, which `multiply` fills in.
  const Panels* panels = nullptr;
  const Reordered* reordered = nullptr;

  // A tile unit can take part of a packed matrix: `plain`'s shape, from this corner on. Each is a
  // multiple of kDepthUnit.
  Size first_row = 0;
  Size first_col = 0;

  const char* at(Size n, Size k) const { return panels->at(first_row + n, first_col + k); }
};

// One axis of a batch. A stride of zero broadcasts the operand along it.
struct BatchAxis {
  Size count;
  Size a_stride;
  Size b_stride;
  Size out_stride;
};

// Where one product of a batch lies, in bytes.
struct Member {
  Size a_offset = 0;
  Size b_offset = 0;
  Size out_offset = 0;
};

struct Block : Member {
  Size row;
  Size rows;
  Size col;
  Size cols;
};

// out = activation(scale * a @ b[0].T + bias), times a @ b[1].T when there are two right operands,
// plus the residual. Operands are float32 or BF16, with any strides, unless all the right ones are
// quantized. `out` has dense rows, and overlaps no input but the residual, which it may be.
struct Problem {
  Matrix a;
  Weights b[2];
  int operands = 1;

  char* out = nullptr;
  Dtype out_dtype = Dtype::float32;
  Size out_stride = 0;

  std::vector<BatchAxis> batch;  // outermost first
  bool is_stack = false;         // of separate matrices, so that the policy weighs M alone

  float scale = 1;
  const float* bias = nullptr;
  Activation activation = Activation::none;
  Source residual{};  // float32 with dense rows, or null; not with a batch

  // Against quantized weights, each row becomes this many rows of bytes: 1 for the speed of eight
  // bits, or 2 for about fifteen.
  int row_terms = 2;

  // Sum each K block from zero. The error then grows with the block's length, not with K, but the
  // bits depend on the blocking.
  bool restart_sums = false;

  // If not empty, only the columns of these panels are written. For packed weights on our kernels.
  std::span<const Size> only_panels;

  // On a tile unit, float32 is split into this many BF16 terms: 1 rounds it, 2 take three products,
  // and 3 take six. Against BF16 weights, it is 1 or 3. `multiply` fills it in from the precision.
  // A caller that sets it vouches that its values are within gemm/split_range.h's range, or that
  // those outside it do not matter.
  int bf16_terms = 1;

  // On a tile unit, the sums may start from the residual or else the bias. Adding it then takes no
  // vector instruction, but each step rounds at its magnitude.
  bool adds_first = false;

  // A caller that makes the left operand itself may give it as the kernel reads it, and `a` then
  // has M and K. It is either BF16 terms in tile order, or quantized rows at `a.data`.
  TiledSource a_tiles = {};
  const RowScale* a_scales = nullptr;

  // If set, this takes the place of `out`, as the `a_tiles` of a later product.
  TiledTarget out_tiles = {};

  Size m() const { return a.rows; }
  Size n() const { return b[0].plain.rows; }
  Size k() const { return a.cols; }

  // BF16 only if all the right operands are.
  Dtype weight_dtype() const {
    return b[0].plain.dtype == b[operands - 1].plain.dtype ? b[0].plain.dtype : Dtype::float32;
  }
  bool is_packed() const {
    return (b[0].packed || b[0].panels) && (b[operands - 1].packed || b[operands - 1].panels);
  }
  // Whether the sums are the result already, but for their type.
  bool is_bare() const {
    return operands == 1 && scale == 1 && !bias && activation == Activation::none &&
           !residual.data && !is_quantized();
  }
  bool is_for_tiles() const { return bf16_terms > 1 || a_tiles.data || out_tiles.data; }
  bool is_quantized() const { return b[0].plain.dtype == Dtype::int8; }
  int terms() const { return is_quantized() ? row_terms : 1; }

  Size members() const;
  Member member(Size index) const;

  // Merges batch axes into M where the right operand is the same along them.
  void fold_batch();

  Target out_at(const Block& block) const {
    return Target{out + block.out_offset, out_stride}.at(block.row, block.col * size_of(out_dtype));
  }

  // Writes a block of the result. `sums` are each operand's, and with quantized weights
  // `row_scales` are those of the block's terms.
  void finish(const Block& block, const Source (&sums)[2], const RowScale* row_scales,
              const MatmulRoutines& routines) const;
};

}  // namespace halftile
