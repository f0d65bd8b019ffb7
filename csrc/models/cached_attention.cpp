#include "models/cached_attention.h"

#include "gemm/policy.h"

namespace halftile {
namespace {

const Multiplier& attention_kernel(const Transformer& model) {
  const Dtype dtype = model.may_round ? Dtype::bfloat16 : Dtype::float32;
  return *choose_kernel(dtype, dtype, false, model.settings).kernel;
}

}  // namespace

CacheLayout::CacheLayout(const Transformer& model)
    : kernel(attention_kernel(model)),
      out_dtype(left_dtype(*model.layers[0].attention.qkv.weight, kernel)) {
  for (const Layer& layer : model.layers) {
    const AttentionBlock& block = layer.attention;
    layers.emplace_back(kernel, block.head_size, out_dtype, block.query_scale,
                        block.soft_cap.value_or(0));
    if (block.kv_source == KvSource::earlier_layer) {
      offsets.push_back(offsets[*block.kv_layer]);
    } else {
      offsets.push_back(block_bytes);
      block_bytes += block.kv_heads * layers.back().block_bytes();
    }
  }
}

CachedAttention::CachedAttention(const Transformer& model, const CacheLayout& layout,
                                 std::vector<const KvCache*> caches, Size most_rows, Step& step)
    : SelfAttention(layout.kernel, layout.out_dtype),
      layout_(layout),
      caches_(std::move(caches)),
      step_(step),
      qkv_(most_rows,
           model.widest([](const Layer& layer) { return layer.attention.qkv_columns(); }),
           Dtype::float32),
      tasks_(step.executor) {}

// A task takes whole runs of kPositionUnit positions, since those share words in the cache.
void CachedAttention::prepare_and_store(const Call& call) {
  struct Run {
    const KvCache* cache;
    Size row, position, count;
  };
  std::vector<Run> runs;
  for (Size s = 0, row = 0; s < std::ssize(call.segments); ++s) {
    const Size first = call.segments[s].position, end = first + call.segments[s].rows();
    for (Size p = first, count; p < end; p += count, row += count) {
      count = std::min(kPositionUnit - p % kPositionUnit, end - p);
      runs.push_back({caches_[s], row, p, count});
    }
  }
  const AttentionBlock& block = call.block;
  step_.executor.run(std::ssize(runs) * block.kv_heads, [&](Size task, const Worker&) {
    const Run& run = runs[task / block.kv_heads];
    const Size head = task % block.kv_heads, size = block.head_size;
    for (Size row = run.row; row < run.row + run.count; ++row) prepare_group(call, row, head);
    if (block.kv_source == KvSource::earlier_layer) return;
    const auto part = [&](Size column) {
      return qkv_.view(0, 0).block(run.row, column + head * size, run.count, size);
    };
    layout_.layers[call.layer].store(
        part(block.keys_column()), part(block.values_column()), run.position,
        run.cache->blocks()[run.position / Attention::kBlock] + layout_.offset(call.layer, head));
  });
}

void CachedAttention::attend(const Call& call) {
  prepare_and_store(call);
  step_.lap(&StepLog::other);

  const AttentionBlock& block = call.block;
  const Size group = block.gqa_group(), size = block.head_size;
  for (Size s = 0, from = 0, to = 0; s < std::ssize(call.segments); ++s) {
    const TokenSegment& segment = call.segments[s];
    const Size skipped = call.outputs_only ? segment.first_output : 0;
    const Size count = call.outputs_only ? segment.outputs : segment.rows();
    for (Size head = 0; count > 0 && head < block.kv_heads; ++head) {
      tasks_.begin_head(caches_[s]->blocks().data(), layout_.offset(call.layer, head));
      for (Size i = 0; i < count; ++i) {
        const Size end = segment.position + skipped + i + 1;
        const Size first = std::max<Size>(end - block.window.value_or(end), 0);
        for (Size q = head * group; q < (head + 1) * group; ++q) {
          tasks_.add({qkv_.floats(from + skipped + i, q * size), call.out.at(to + i, q * size),
                      first, end});
        }
      }
    }
    from += segment.rows();
    to += count;
  }
  tasks_.run(layout_.layers[call.layer]);
  step_.lap(&StepLog::attention);
}

}  // namespace halftile
