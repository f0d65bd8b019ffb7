// Choosing the next token. The steps and their order are those of transformers.
//
// A draw is the largest of logit / temperature plus Gumbel noise, and the noise is a hash of the
// seed, the position and the token. So a choice depends on nothing that ran before it, and a draft
// whose logits are nearly right makes the same one.
#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "kernels/model_routines.h"
#include "models/transformer.h"

namespace halftile {

struct Sampling {
  double temperature = 0;  // zero takes the largest logit, and the lower token on a tie
  Size top_k = 0;          // zero keeps all
  double top_p = 1;
  double min_p = 0;

  float repetition_penalty = 1;  // for the tokens of the prompt and the answer
  float presence_penalty = 0;    // for those of the answer, once
  float frequency_penalty = 0;   // and for each time that the answer has them
  std::vector<std::pair<Token, float>> logit_bias = {};

  std::uint64_t seed = 0;
  Size prompt_length = 0;
  Size min_new_tokens = 0;  // before which the end tokens cannot be chosen
  std::vector<Token> end_tokens = {};
};

// One row of logits, and what will be done with it.
struct Output {
  std::span<float> logits;
  const Sampling* sampling;
  std::span<const Token> history;
  std::span<const std::uint32_t> mask = {};  // a bit for each allowed token, or empty for all
  std::optional<Token> given = {};           // a token to score, in place of a choice
  std::optional<Size> top_logprobs = {};     // to report, beside the token's own

  bool wants_logprobs() const { return given || top_logprobs; }
};

struct Pick {
  std::optional<Token> token = {};  // none if the logits are not finite, or all are ruled out
  float margin = 0;                 // by which its score, noise included, leads the next one's

  // The model's own, before any step of sampling.
  double logprob = 0;
  std::vector<std::pair<Token, double>> top = {};
};

// Minus infinity if fewer than k are numbers.
float kth_largest(std::span<const float> logits, Size k);

// Sets the logits of the tokens that the output's mask forbids to minus infinity.
void apply_mask(std::span<float> logits, const Output&);

// Applies the bias, the penalties and the mask. Each logit's change is monotonic, so bounds on the
// logits stay bounds.
void adjust(std::span<float> logits, const Output&);

// The token to follow the output's history. Its logits are overwritten.
Pick choose(const Output&, const ModelRoutines&);

}  // namespace halftile
