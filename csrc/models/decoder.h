// A decoder-only transformer. A family of models is a choice of these sizes and optional parts.
#pragma once

#include "models/kv_cache.h"
#include "models/output_search.h"
#include "models/pass.h"

namespace halftile {

struct DecoderLayer {
  Linear qkv, o, gate, up, down;

  // The weights of RMS norms. All but the first two may be empty.
  std::vector<float> attention_norm, feed_forward_norm;
  std::vector<float> q_norm, k_norm, after_attention_norm, after_feed_forward_norm;

  Size window;  // how many positions a query sees, or zero for all

  static constexpr std::array kProjections = {&DecoderLayer::qkv, &DecoderLayer::o,
                                              &DecoderLayer::gate, &DecoderLayer::up,
                                              &DecoderLayer::down};
};

struct DecoderConfig {
  Size heads;
  Size kv_heads;
  Size head_size;
  Activation activation;
  float epsilon;
  float embedding_scale;
  float query_scale;
  float attention_cap;  // or zero
  float logit_cap;      // or zero

  // Radians a position for each rotary pair, in layers without a window and with one.
  std::vector<float> frequencies[2];

  bool may_round;  // whether activations, keys and values may be BF16
  Settings settings;
  bool is_draft = false;
};

// One sequence's part in a step. Its cache holds the positions before `first`, and the step reads
// the tokens from there on. The last `outputs` of those give logits.
struct Feed {
  KvCache* cache;
  std::span<const Token> tokens;
  Size first;
  Size outputs;
  const Sampling* sampling = nullptr;

  Size count() const { return std::ssize(tokens) - first; }
};

// It never changes, so threads may share it. Each step needs caches of its own.
struct Decoder {
  Decoder(DecoderConfig config, SharedWeight embeddings, std::vector<DecoderLayer> layers,
          std::vector<float> final_norm, SharedWeight output,
          std::shared_ptr<const OutputSearch> search = {});

  // The same model, which searches its output layer where it can.
  Decoder with_search(Executor&) const;

  // One that searches, with one more layer in 4 bits. Such a draft only proposes tokens. It reads
  // and writes the real model's caches.
  Decoder with_draft_layer(Size index, Executor&) const;

  KvCache new_cache() const;

  // Each reads the feeds. The first writes a row of logits for each output, and the second chooses
  // the token that follows it.
  void logits(std::span<const Feed> feeds, float* out, Executor&, StepLog* = nullptr) const;
  std::vector<Pick> step(std::span<const Feed> feeds, Executor&, StepLog* = nullptr) const;

  Size bytes() const;
  Size layer_bytes() const;
  Size width() const { return embeddings->cols(); }
  Size vocabulary() const { return embeddings->rows(); }

  const DecoderConfig config;
  const SharedWeight embeddings;
  const std::vector<DecoderLayer> layers;
  const std::vector<float> final_norm;
  const SharedWeight output;
  const std::shared_ptr<const OutputSearch> search;  // or null

  const Multiplier& kernel;  // attention's
  const ModelRoutines& routines;
  const Dtype row_type;  // of the layers' left operands
  const bool gates_in_one_term;
  const Attention attention;
};

}  // namespace halftile
