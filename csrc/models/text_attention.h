// Attention within one whole text, on the calling thread.
//
// Texts are mostly short and many, so the cost is in what surrounds the two products. The queries
// are read where the projection left them, and keys and values go straight from there into a
// kernel's panels. One tile of queries is scored at a time, and only against the keys that its mask
// lets through, so memory is linear in the text's length and a window saves its work.
#pragma once

#include "base/buffer.h"
#include "models/attention_strip.h"
#include "models/transformer.h"

namespace halftile {

class TextAttention {
 public:
  struct Range {
    Size first, end;
  };

  // One thread's memory.
  struct Scratch {
    Buffer panels, strip;
  };

  // Both of the kernel's operands have one type, and so do the inputs and results here. A head is a
  // whole number of the kernel's words. The block's relative bias, which cannot go with a mask or a
  // soft cap, is read up to kPositionUnit places further than the text reaches.
  TextAttention(const Multiplier& kernel, const AttentionBlock& block);

  // How many rows past a text's last are read. What they hold has no effect.
  static Size overrun(const Multiplier& kernel) { return kernel.nr; }

  // A row of `qkv` has a token's queries, keys and values. `out` gets a row for each of the tokens
  // in `queries`, of which only the columns of `heads` are written.
  void attend(const Matrix& qkv, Range queries, Range heads, Target out, Scratch& scratch) const;

 private:
  Seen keys_seen(Size query, Size length) const;
  void pack_values(Source values, Size length, Size depth, Target panels) const;

  const Multiplier& kernel_;
  const ModelRoutines& routines_;
  const AttentionBlock& block_;
  StripAttention strips_;
  Size value_panels_;
};

}  // namespace halftile
