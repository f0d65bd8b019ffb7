// A transformer with the head of a language model: the output layer, and the choice of a token.
#pragma once

#include "models/cached_attention.h"
#include "models/output_search.h"

namespace halftile {

// One request's share of a step. Its cache holds the positions before `first`, and the step reads
// the tokens from there on. The last `outputs` of those give logits.
struct Sequence {
  KvCache* cache;
  std::span<const Token> tokens;
  Size first;
  Size outputs;
  const Sampling* sampling = nullptr;
  bool is_long = false;  // see Rope. All of a cache's positions must agree on this.

  // The first outputs score these tokens, which are known to follow them. The others choose one.
  std::span<const Token> given = {};
  std::span<const std::uint32_t> masks = {};  // one for each output that chooses, or none
  std::optional<Size> top_logprobs = {};

  Size count() const { return std::ssize(tokens) - first; }
};

// It never changes, so threads may share it. Each step needs caches of its own.
struct LmHead {
  LmHead(Transformer body, SharedWeight output, std::optional<float> soft_cap,
         std::shared_ptr<const OutputSearch> search = {}, bool is_draft = false);

  // The same model, which searches its output layer where it can.
  LmHead with_search(Executor&) const;

  // One that searches, with one more layer in 4 bits. Such a draft only proposes tokens. It reads
  // and writes the real model's caches.
  LmHead with_draft_layer(Size index, Executor&) const;

  KvCache new_cache() const { return KvCache(cache_layout.block_bytes); }

  // Each reads the sequences. The first writes a row of logits for each output, and the second
  // chooses the token that follows it.
  void logits(std::span<const Sequence>, float* out, Executor&, StepLog* = nullptr) const;
  std::vector<Pick> step(std::span<const Sequence>, Executor&, StepLog* = nullptr) const;

  Size bytes() const;
  Size vocabulary() const { return output->rows(); }
  Size mask_words() const { return ceil_div(vocabulary(), 32); }

  const Transformer body;
  const SharedWeight output;
  const std::optional<float> soft_cap;               // of the logits
  const std::shared_ptr<const OutputSearch> search;  // or null
  const bool is_draft;
  const CacheLayout cache_layout;

 private:
  // Given `outputs`, only the logits that their choices depend on need be true.
  void write_logits(std::span<const Sequence>, float* out, std::span<const Output> outputs,
                    Step&) const;
};

}  // namespace halftile
