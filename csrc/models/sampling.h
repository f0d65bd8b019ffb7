// Choosing the next token. The steps and their order are those of transformers.
//
// A draw is the largest of logit / temperature plus Gumbel noise, and the noise is a hash of the
// seed, the position and the token. So a choice depends on nothing that ran before it, and a draft
// whose logits are nearly right makes the same one.
#pragma once

#include <span>
#include <vector>

#include "kernels/model_routines.h"
#include "models/transformer.h"

namespace halftile {

struct Pick {
  Token token;
  float margin;  // by which its score, noise included, leads the next one's
};

// Minus infinity if fewer than k are numbers.
float kth_largest(std::span<const float> logits, Size k);

struct Sampling {
  double temperature = 0;  // zero takes the largest logit, and the lower token on a tie
  Size top_k = 0;          // zero keeps all
  double top_p = 1;
  float repetition_penalty = 1;
  std::uint64_t seed = 0;

  // These cannot be chosen for a position before `first_end`.
  std::vector<Token> end_tokens;
  Size first_end = 0;

  // Applies the repetition penalty, and rules out the end tokens. Each logit's change is monotonic.
  void adjust(std::span<float> logits, std::span<const Token> history) const;

  // The token to follow `history`. The logits are overwritten.
  Pick choose(std::span<float> logits, std::span<const Token> history,
              const ModelRoutines& routines) const;
};

}  // namespace halftile
