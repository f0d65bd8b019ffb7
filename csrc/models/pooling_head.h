// A transformer with the head that makes one vector of each text, for embedders and rerankers.
#pragma once

#include <span>

#include "models/step.h"

namespace halftile {

enum class Pooling { cls, max, mean, mean_sqrt_len_tokens, lasttoken };

// The tokens of some texts, end to end.
struct Texts {
  std::span<const Token> tokens;
  std::span<const std::int32_t> lengths;
  // If they are pairs of texts, where the second of each begins. Its tokens have type 1.
  std::optional<std::span<const std::int32_t>> second_texts = {};
  Size unpooled = 0;  // each text's first tokens, which pooling leaves out unless it has no others
};

// It never changes, so threads may share it.
struct PoolingHead {
  Transformer body;
  std::vector<Pooling> pooling;  // their vectors are joined

  // Writes a dense row of `columns()` for each text.
  void encode(const Texts& texts, float* out, Executor&, StepLog* = nullptr) const;

  Size columns() const { return body.hidden_size() * std::ssize(pooling); }
};

}  // namespace halftile
