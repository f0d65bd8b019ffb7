#include "models/transformer.h"

namespace halftile {

Size Transformer::vocabulary() const {
  const auto* table = std::get_if<SharedTable>(&embeddings.tokens);
  return table ? (*table)->rows : std::get<SharedWeight>(embeddings.tokens)->rows();
}

std::optional<Size> Transformer::original_context() const {
  for (const Layer& layer : layers) {
    const auto& rope = layer.attention.rope;
    if (rope && rope->original_context) return rope->original_context;
  }
  return {};
}

Size Transformer::layer_bytes() const {
  Size sum = 0;
  for (const Layer& layer : layers) {
    for_each_linear(layer, [&](const Linear& linear) { sum += linear.weight->bytes(); });
  }
  return sum;
}

Size Transformer::bytes() const {
  Size sum = layer_bytes();
  sum += std::visit([](const auto& tokens) { return tokens->bytes(); }, embeddings.tokens);
  if (embeddings.positions) sum += embeddings.positions->bytes();
  if (const auto& per_layer = embeddings.per_layer) {
    sum += per_layer->tokens->bytes() + per_layer->projection.weight->bytes();
  }
  return sum;
}

}  // namespace halftile
