// The left operands of a model's products. The pass that makes a row also converts it, while it is
// in L1, to the form that the product's kernel reads. No product then copies or converts it again.
#pragma once

#include "gemm/tile_order.h"
#include "models/step.h"

namespace halftile {

// The kernel that a model's real products may run on as BF16 terms, or null.
const Multiplier* tile_kernel(const Settings& settings);

// Some rows on their way into a product by one matrix, or by others of its format.
class Operand {
 public:
  // Plain rows, which the product converts for itself. `attention` is that kernel of the model.
  Operand(const Matrix& rows, const PackedWeight& by, int int8_terms, const Transformer& model,
          const Multiplier& attention);

  // Whether the kernel reads another form than plain rows: tile order, or quantized rows.
  bool needs_converting() const { return kernel_; }
  bool is_in_tile_order() const { return tiles_.data; }

  // Makes room for that form. The rows' values then come from `store`, and not from their matrix.
  void keep_in(Buffer& buffer);
  void store(Size row, const char* values) const;

  Problem product(const Linear& by, const Activations& to) const;

 private:
  Matrix rows_;
  const Multiplier* kernel_ = nullptr;
  int int8_terms_;
  int bf16_terms_ = 1;

  TiledTarget tiles_ = {};
  Target codes_ = {};
  RowScale* scales_ = nullptr;
};

// Runs a feed-forward block's two products, of which the first has its operand in tile order. What
// is between them stays in tile order too, in `buffer`, and in pieces if those can stay in L2.
void run_feed_forward_on_tiles(Problem up, Problem down, Buffer& buffer, Step& step);

}  // namespace halftile
