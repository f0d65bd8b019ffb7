// Attention for a pass whose segments are whole texts, so that nothing need be kept.
#pragma once

#include "models/self_attention.h"
#include "models/text_attention.h"

namespace halftile {

class WholeTextAttention : public SelfAttention {
 public:
  WholeTextAttention(const Transformer& model, Size most_rows, Step& step);

  const Activations& qkv() const override { return wide_ ? *wide_ : qkv_; }
  void attend(const Call& call) override;

 private:
  Step& step_;
  Activations qkv_;  // in the kernel's type
  // Where the products go first, if the heads must be normalised or turned before they are rounded.
  std::optional<Activations> wide_;
  std::vector<TextAttention::Scratch> scratch_;  // for each thread
};

}  // namespace halftile
