// What the forward pass asks of attention, and the work on each head that comes before it.
//
// There are two kinds: cached_attention.h keeps keys and values for later steps, and
// whole_text_attention.h sees each text whole and keeps nothing.
#pragma once

#include <span>

#include "kernels/registry.h"
#include "models/step.h"

namespace halftile {

// Consecutive tokens of one sequence, which become consecutive rows of a pass.
struct TokenSegment {
  std::span<const Token> tokens;
  Size position;  // of the first, in its sequence

  // The tokens whose hidden states are wanted.
  Size first_output;
  Size outputs;

  bool is_long = false;                  // whether the sequence takes LongRoPE's long frequencies
  std::optional<Size> second_text = {};  // in a pair of texts, where token type 1 begins

  Size rows() const { return std::ssize(tokens); }
};

// The cosines and sines of each row, for each Rope that the layers have.
class Rotations {
 public:
  Rotations(const Transformer& model, Size most_rows);

  void set(Size row, Size position, bool is_long, const ModelRoutines& routines) const;
  void move_row(Size from, Size to) const { angles_.move_row(from, to); }
  void turn(float* head, const Rope& rope, Size row, const ModelRoutines& routines) const;

 private:
  std::vector<const Rope*> ropes_;
  Size columns_;  // for each of them
  Activations angles_;
};

class SelfAttention {
 public:
  struct Call {
    Size layer;
    const AttentionBlock& block;
    std::span<const TokenSegment> segments;  // of the rows of `qkv()`
    const Rotations& rotations;
    bool outputs_only;  // whether `out` gets a row for each output, and not for each token
    const Activations& out;
  };

  SelfAttention(const Multiplier& kernel, Dtype out_dtype)
      : kernel(kernel), routines(model_routines(*kernel.routines)), out_dtype(out_dtype) {}
  virtual ~SelfAttention() = default;

  // Where a layer's first product goes.
  virtual const Activations& qkv() const = 0;
  virtual void attend(const Call& call) = 0;

  const Multiplier& kernel;
  const ModelRoutines& routines;
  const Dtype out_dtype;  // and that of every product's left operand

 protected:
  // Applies the block's norms and rotary positions to one GQA group of a float32 row of `qkv()`.
  void prepare_group(const Call& call, Size row, Size kv_head) const;
};

}  // namespace halftile
