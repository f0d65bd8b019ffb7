#include "models/self_attention.h"

namespace halftile {
namespace {

std::vector<const Rope*> distinct_ropes(const Transformer& model) {
  std::vector<const Rope*> ropes;
  for (const Layer& layer : model.layers) {
    const Rope* const rope = layer.attention.rope.get();
    if (rope && std::ranges::count(ropes, rope) == 0) ropes.push_back(rope);
  }
  return ropes;
}

}  // namespace

Rotations::Rotations(const Transformer& model, Size most_rows)
    : ropes_(distinct_ropes(model)),
      columns_(model.widest([](const Layer& layer) { return layer.attention.head_size; })),
      angles_(most_rows, std::ssize(ropes_) * columns_, Dtype::float32) {}

void Rotations::set(Size row, Size position, bool is_long, const ModelRoutines& routines) const {
  float* cosines = angles_.floats(row);
  for (const Rope* rope : ropes_) {
    const auto& frequencies =
        is_long && rope->long_frequencies ? *rope->long_frequencies : rope->frequencies;
    routines.rotary_angles({static_cast<float>(position), frequencies.data(), rope->pairs(),
                            rope->scale, cosines, cosines + rope->pairs()});
    cosines += columns_;
  }
}

void Rotations::turn(float* head, const Rope& rope, Size row, const ModelRoutines& routines) const {
  const Size which = std::ranges::find(ropes_, &rope) - ropes_.begin();
  const float* const cosines = angles_.floats(row, which * columns_);
  routines.rotate(head, cosines, cosines + rope.pairs(), rope.pairs());
}

void SelfAttention::prepare_group(const Call& call, Size row, Size kv_head) const {
  const AttentionBlock& block = call.block;
  const Size size = block.head_size, group = block.gqa_group();
  float* const heads = qkv().floats(row);
  const auto norm_and_turn = [&](float* head, const std::optional<NormLayer>& norm) {
    if (norm) normalise(*norm, head, head, nullptr, routines);
    if (block.positions == Positions::rotary) call.rotations.turn(head, *block.rope, row, routines);
  };
  for (Size q = kv_head * group; q < (kv_head + 1) * group; ++q) {
    norm_and_turn(heads + q * size, block.q_norm);
  }
  if (block.kv_source == KvSource::earlier_layer) return;

  float* const key = heads + block.keys_column() + kv_head * size;
  float* const value = heads + block.values_column() + kv_head * size;
  if (block.kv_source == KvSource::keys_as_values) std::copy_n(key, size, value);
  norm_and_turn(key, block.k_norm);
  if (block.v_norm) normalise(*block.v_norm, value, value, nullptr, routines);
}

}  // namespace halftile
