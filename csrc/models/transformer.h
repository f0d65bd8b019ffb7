// A transformer's weights and switches. Every family of models is one choice of these.
//
// forward_pass.h runs it, from tokens to hidden states. A head turns those into logits (lm_head.h)
// or into one vector for each text (pooling_head.h).
#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "gemm/weight.h"

namespace halftile {

using Token = std::int32_t;
using SharedWeight = std::shared_ptr<const PackedWeight>;

// A matrix of dense rows that is read a row at a time, and so is not packed.
struct LookupTable : Matrix {
  Size bytes() const { return rows * row_stride; }
};
using SharedTable = std::shared_ptr<const LookupTable>;

struct Linear {
  SharedWeight weight;
  std::optional<std::vector<float>> bias = {};

  Size inputs() const { return weight->cols(); }
  Size outputs() const { return weight->rows(); }
};

enum class NormKind { rms, layer };

struct NormLayer {
  NormKind kind;
  float epsilon;
  std::vector<float> weight;
  std::optional<std::vector<float>> bias = {};
};

// Where a residual block f has norms: x = sum(x + output(f(input(x)))). Llama has only `input`,
// Gemma 2 has `output` too, and BERT has only `sum`.
struct BlockNorms {
  std::optional<NormLayer> input = {}, output = {}, sum = {};
};

// Rotary positions. Pair i of a head is (x[i], x[pairs() + i]), and what follows them is not
// turned.
struct Rope {
  std::vector<float> frequencies;  // of each pair, in radians a position
  float scale = 1;                 // of the cosines and sines, for YaRN and LongRoPE

  // LongRoPE turns every position of a sequence by these once it is longer than `original_context`.
  std::optional<std::vector<float>> long_frequencies = {};
  std::optional<Size> original_context = {};

  Size pairs() const { return std::ssize(frequencies); }
};

// How attention learns of positions, besides those that the embeddings may have added.
enum class Positions { none, rotary, relative_bias };

enum class Mask { causal, bidirectional };

enum class KvSource {
  own,             // `qkv` makes queries, keys and values
  keys_as_values,  // it makes queries and keys, and the keys before their norm serve as values
  earlier_layer,   // it makes queries, which read the cache of `kv_layer`
};

struct AttentionBlock {
  Linear qkv, o;
  BlockNorms norms;

  Size heads;
  Size kv_heads;
  Size head_size;
  float query_scale;
  Mask mask;
  std::optional<Size> window = {};  // a query sees the keys that are fewer than this many away
  std::optional<float> soft_cap = {};

  Positions positions = Positions::none;
  std::shared_ptr<const Rope> rope = {};
  // For each head, an odd number of float32 to add to the scores. The middle one is for a key at
  // its query's position.
  SharedTable relative_bias = {};

  KvSource kv_source = KvSource::own;
  std::optional<Size> kv_layer = {};

  std::optional<NormLayer> q_norm = {}, k_norm = {}, v_norm = {};  // of each head

  Size gqa_group() const { return heads / kv_heads; }  // the query heads that share a KV head
  Size keys_column() const { return heads * head_size; }
  Size values_column() const { return (heads + kv_heads) * head_size; }
  Size qkv_columns() const { return (heads + 2 * kv_heads) * head_size; }
};

enum class FeedForward {
  plain,  // down(activation(up(x)))
  gated,  // down(activation(gate(x)) * up(x)): SwiGLU or GeGLU
};

struct FeedForwardBlock {
  FeedForward kind;
  Activation activation;
  std::optional<Linear> gate;
  Linear up, down;
  BlockNorms norms;
};

// Gemma 4's third block: norm(down(activation(gate(x)) * the layer's own embedding of the token)).
struct PerLayerBlock {
  Activation activation;
  Linear gate, down;
  BlockNorms norms;
};

struct Layer {
  AttentionBlock attention;
  FeedForwardBlock feed_forward;
  std::optional<PerLayerBlock> per_layer = {};
  std::optional<float> output_scale = {};
};

// Calls visit(linear) for each matrix of a layer, which may be const or not.
void for_each_linear(auto& layer, const auto& visit) {
  auto& feed_forward = layer.feed_forward;
  for (auto* linear : {&layer.attention.qkv, &layer.attention.o}) visit(*linear);
  if (feed_forward.gate) visit(*feed_forward.gate);
  for (auto* linear : {&feed_forward.up, &feed_forward.down}) visit(*linear);
  if (!layer.per_layer) return;
  for (auto* linear : {&layer.per_layer->gate, &layer.per_layer->down}) visit(*linear);
}

// What Gemma 4's PerLayerBlocks read: a token's row of `tokens`, mixed with a projection of its
// ordinary embedding. Both have the layers' parts side by side.
struct PerLayerEmbeddings {
  SharedTable tokens;
  Linear projection;
  NormLayer norm;  // of each layer's part of the projection
};

// norm(scale * token + (position + token type))
struct Embeddings {
  std::variant<SharedTable, SharedWeight> tokens;  // packed if an output layer may be tied to it
  float scale = 1;

  SharedTable positions = {};  // learned ones, in float32
  // RoBERTa counts positions on from this token's number. It has that position, and is not counted.
  std::optional<Token> padding = {};
  SharedTable token_types = {};  // float32

  std::optional<NormLayer> norm = {};
  std::optional<PerLayerEmbeddings> per_layer = {};
};

// Against int8 weights a row of activations is one or two rows of bytes, its terms. One costs half
// as much as two.
enum class Int8Terms {
  one,
  two_where_needed,  // by the products that feed attention or logits, or that read large outliers
};

// It never changes, so threads may share it.
struct Transformer {
  Embeddings embeddings;
  std::vector<Layer> layers;
  std::optional<NormLayer> final_norm;

  bool may_round;  // whether activations, keys and values may be BF16
  Int8Terms int8_terms;
  Settings settings;
  // How float32 activations are multiplied where there is a tile unit. Elsewhere they use FMA.
  Precision float32_precision = Precision::allow_bf16x6;

  Size hidden_size() const { return layers[0].attention.o.outputs(); }
  Size vocabulary() const;
  std::optional<Size> original_context() const;  // of LongRoPE

  // The largest value of `size(layer)`.
  Size widest(const auto& size) const {
    Size most = 0;
    for (const Layer& layer : layers) most = std::max(most, size(layer));
    return most;
  }

  Size layer_bytes() const;
  Size bytes() const;
};

}  // namespace halftile
