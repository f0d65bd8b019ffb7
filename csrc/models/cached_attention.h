// Causal attention that stores each token's keys and values, and reads those of earlier steps.
#pragma once

#include "models/attention_tasks.h"
#include "models/kv_cache.h"
#include "models/self_attention.h"

namespace halftile {

// Where each layer's keys and values lie in a block of a model's KV cache.
struct CacheLayout {
  explicit CacheLayout(const Transformer& model);

  Size offset(Size layer, Size kv_head) const {
    return offsets[layer] + kv_head * layers[layer].block_bytes();
  }

  const Multiplier& kernel;
  Dtype out_dtype;
  std::vector<Attention> layers;
  std::vector<Size> offsets;
  Size block_bytes = 0;
};

class CachedAttention : public SelfAttention {
 public:
  // Each segment of the pass has a cache, with room for its positions.
  CachedAttention(const Transformer& model, const CacheLayout& layout,
                  std::vector<const KvCache*> caches, Size most_rows, Step& step);

  const Activations& qkv() const override { return qkv_; }
  void attend(const Call& call) override;

 private:
  void prepare_and_store(const Call& call);

  const CacheLayout& layout_;
  std::vector<const KvCache*> caches_;
  Step& step_;
  Activations qkv_;
  AttentionTasks tasks_;
};

// Quantized weights take float32 rows, which they round in a way of their own.
inline Dtype left_dtype(const PackedWeight& weight, const Multiplier& kernel) {
  return weight.scales().empty() ? kernel.a : Dtype::float32;
}

}  // namespace halftile
