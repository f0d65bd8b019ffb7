// BERT's encoder, with its pooling. Its relatives differ in how they count and use positions.
#pragma once

#include <span>

#include "models/pass.h"
#include "models/sampling.h"
#include "models/text_attention.h"

namespace halftile {

struct LayerNorm {
  std::vector<float> weight, bias;
};

struct EncoderLayer {
  Linear qkv, o, up, down;
  LayerNorm attention_norm, feed_forward_norm;
};

enum class Pooling { cls, max, mean, mean_sqrt_len_tokens };

inline constexpr const char* kPoolingNames[] = {"cls", "max", "mean", "mean_sqrt_len_tokens"};

// The tables are borrowed, and have dense rows.
struct EncoderConfig {
  Matrix words;      // float32 or BF16
  Matrix positions;  // float32
  LayerNorm embedding_norm;

  // Positions count on from this token's number. It has that position itself, and is not counted.
  // For a model that simply counts from zero, it is -1.
  Token padding;

  // For each head, an odd number of float32 to add to the scores, of which the middle one is for a
  // key at its query's position. Its data may be null.
  Matrix relative_bias;

  Size heads;
  Activation activation;
  float epsilon;
  std::vector<Pooling> pooling;  // their vectors are joined

  bool may_round;  // whether activations may be BF16
  Settings settings;
};

// The tokens of some texts, end to end.
struct Texts {
  std::span<const Token> tokens;
  std::span<const std::int32_t> lengths;
  Size unpooled;  // each text's first tokens, which pooling leaves out unless it has no others
};

// It never changes, so threads may share it.
struct Encoder {
  Encoder(EncoderConfig config, std::vector<EncoderLayer> layers);

  // Writes a dense row of `columns()` for each text.
  void encode(const Texts& texts, float* out, Executor&, StepLog* = nullptr) const;

  Size bytes() const;
  Size width() const { return config.words.cols; }
  Size columns() const { return width() * std::ssize(config.pooling); }
  Size max_tokens() const { return config.positions.rows - config.padding - 1; }

  const EncoderConfig config;
  const std::vector<EncoderLayer> layers;

  const Multiplier& kernel;  // attention's, whose `a` is the type of every product's left operand
  const ModelRoutines& routines;
  const TextAttention attention;
};

}  // namespace halftile
