// An encoder's attention, in which each of a text's tokens sees them all and nothing is kept.
//
// Texts are short and many, so the cost is in what surrounds the two products. The queries are read
// where the projection left them, and keys and values go straight from there into a kernel's
// panels.
#pragma once

#include "base/buffer.h"
#include "base/matrix.h"
#include "kernels/model_routines.h"
#include "kernels/registry.h"

namespace halftile {

class TextAttention {
 public:
  // Both of the kernel's operands have one type, and so do the inputs and results here. A head is a
  // whole number of the kernel's words.
  TextAttention(const Multiplier& kernel, Size heads, Size head_size);

  // How many rows past a text's last are read. What they hold has no effect.
  Size overrun() const { return kernel_.nr; }

  // Writes the heads [first, end) of one text, on the calling thread. A row of `qkv` has a token's
  // queries, keys and values. Unless `bias` is null, its row for a head has a float32 that is added
  // to each score, at the key's distance after the query. It is read up to kPositionUnit places
  // further.
  void attend(const Matrix& qkv, Size first, Size end, Source bias, Target out,
              Buffer& scratch) const;

 private:
  void pack_values(Source values, Size length, Size depth, Target panels) const;

  const Multiplier& kernel_;
  const ModelRoutines& routines_;
  Size heads_;
  Size head_size_;
  Size value_panels_;
};

}  // namespace halftile
