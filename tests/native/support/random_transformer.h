// Small transformers with random weights, which between them set every switch but a relative bias.
#pragma once

#include <cmath>

#include "base/executor.h"
#include "models/transformer.h"
#include "support/random.h"

namespace halftile::test {

class RandomTransformer {
 public:
  enum class Kind { bert, modernbert, llama, gemma4 };
  static constexpr Size kVocabulary = 37, kHidden = 20, kInner = 24, kPerLayer = 6;

  RandomTransformer(const Settings& settings, Format format)
      : settings_(settings), format_(format) {}

  Transformer make(Kind kind) {
    const bool is_bert = kind == Kind::bert, is_gemma = kind == Kind::gemma4;
    const bool is_causal = kind == Kind::llama || is_gemma;
    norm_kind_ = is_causal ? NormKind::rms : NormKind::layer;
    const Size layers = is_gemma ? 3 : 2;

    Transformer model{.embeddings = {table(kVocabulary, kHidden)},
                      .layers = {},
                      .final_norm = {},
                      .may_round = format_ != Format::float32,
                      .int8_terms = is_bert ? Int8Terms::one : Int8Terms::two_where_needed,
                      .settings = settings_};
    if (!is_bert) model.final_norm = norm(kHidden);
    if (!is_causal) model.embeddings.norm = norm(kHidden);
    if (is_bert) {
      model.embeddings.positions = table(64, kHidden);
      model.embeddings.token_types = table(2, kHidden);
    }
    if (is_gemma) {
      model.embeddings.scale = 1.5;
      model.embeddings.per_layer = {table(kVocabulary, layers * kPerLayer),
                                    linear(layers * kPerLayer, kHidden), norm(kPerLayer)};
    }
    for (Size index = 0; index < layers; ++index) model.layers.push_back(layer(kind, index));
    return model;
  }

  Linear linear(Size outputs, Size inputs, bool biased = false) {
    const std::vector<float> values = vector(outputs * inputs, 0, 1 / std::sqrt(inputs));
    const auto* data = reinterpret_cast<const char*>(values.data());
    const Matrix matrix{data, Dtype::float32, outputs, inputs, 4 * inputs, 4};
    Executor alone(1);
    Linear made{std::make_shared<PackedWeight>(matrix, format_, settings_, alone)};
    if (biased) made.bias = vector(outputs, 0, 0.3);
    return made;
  }

 private:
  Layer layer(Kind kind, Size index) {
    const bool is_bert = kind == Kind::bert, is_gemma = kind == Kind::gemma4;
    const auto block_norms = [&] {
      BlockNorms norms;
      (is_bert ? norms.sum : norms.input) = norm(kHidden);
      if (is_gemma) norms.output = norm(kHidden);
      return norms;
    };
    const bool biased = is_bert || (kind == Kind::llama && index == 1);
    Layer made{attention(kind, index),
               {is_bert ? FeedForward::plain : FeedForward::gated, Activation::silu, std::nullopt,
                linear(kInner, kHidden, biased), linear(kHidden, kInner, biased), block_norms()}};
    if (kind != Kind::modernbert || index > 0) made.attention.norms = block_norms();
    if (!is_bert) made.feed_forward.gate = linear(kInner, kHidden, biased);
    if (is_gemma) {
      made.per_layer = {Activation::silu,
                        linear(kPerLayer, kHidden),
                        linear(kHidden, kPerLayer),
                        {.output = norm(kHidden)}};
      made.output_scale = 0.75;
    }
    return made;
  }

  // Gemma's second layer has larger heads and no values, and its third reads the first one's cache.
  AttentionBlock attention(Kind kind, Size index) {
    const bool is_gemma = kind == Kind::gemma4, is_causal = kind == Kind::llama || is_gemma;
    const Size size = is_gemma && index == 1 ? 12 : 6;
    AttentionBlock block{.qkv = {},
                         .o = linear(kHidden, 4 * size, kind == Kind::bert),
                         .norms = {},
                         .heads = 4,
                         .kv_heads = is_causal ? 2 : 4,
                         .head_size = size,
                         .query_scale = 0.4,
                         .mask = is_causal ? Mask::causal : Mask::bidirectional};
    if (kind != Kind::bert) {
      block.positions = Positions::rotary;
      block.rope = std::make_shared<Rope>(Rope{{1, 0.125f * (index + 1)}, 1.1f});
      if (index != 1) block.window = 7;
    }
    Size columns = block.qkv_columns();
    if (is_gemma) {
      block.soft_cap = 2;
      block.q_norm = norm(size), block.k_norm = norm(size), block.v_norm = norm(size);
      if (index == 1) block.kv_source = KvSource::keys_as_values, columns = block.values_column();
      if (index == 2) block.kv_source = KvSource::earlier_layer, columns = block.keys_column();
      if (index == 2) block.kv_layer = 0;
    }
    block.qkv = linear(columns, kHidden, kind == Kind::bert);
    return block;
  }

  NormLayer norm(Size size) {
    NormLayer made{norm_kind_, 1e-3f, vector(size, 1, 0.3)};
    if (norm_kind_ == NormKind::layer) made.bias = vector(size, 0, 0.3);
    return made;
  }

  SharedTable table(Size rows, Size cols) {
    struct Owner {
      std::vector<float> values;
      LookupTable table;
    };
    const auto owner = std::make_shared<Owner>(Owner{vector(rows * cols, 0, 1), {}});
    const auto* data = reinterpret_cast<const char*>(owner->values.data());
    owner->table = {{data, Dtype::float32, rows, cols, 4 * cols, 4}};
    return {owner, &owner->table};
  }

  std::vector<float> vector(Size size, double middle, double spread) {
    std::vector<float> values(size);
    for (float& value : values) value = middle + spread * random_.signed_unit();
    return values;
  }

  Settings settings_;
  Format format_;
  NormKind norm_kind_ = NormKind::rms;
  Random random_;
};

}  // namespace halftile::test
