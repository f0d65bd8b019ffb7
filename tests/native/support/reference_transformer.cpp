#include "support/reference_transformer.h"

#include <cmath>
#include <numeric>

namespace halftile::test {
namespace {

using Row = std::vector<double>;

Row part(const Row& x, Size first, Size size) {
  return {x.begin() + first, x.begin() + first + size};
}

Row combined(Row x, const Row& y, auto combine) {
  std::ranges::transform(x, y, x.begin(), combine);
  return x;
}

Row scaled(Row x, double factor) {
  for (double& value : x) value *= factor;
  return x;
}

Row silu(Row x) {
  for (double& value : x) value /= 1 + std::exp(-value);
  return x;
}

Row row_of(const LookupTable& table, Size row) {
  const auto* values = reinterpret_cast<const float*>(table.row(row));
  return {values, values + table.cols};
}

Row normed(const std::optional<NormLayer>& norm, Row x) {
  if (!norm) return x;
  const double mean = std::accumulate(x.begin(), x.end(), 0.0) / x.size();
  for (double& value : x) value -= norm->kind == NormKind::layer ? mean : 0;
  const double square = std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / x.size();
  for (std::size_t i = 0; i < x.size(); ++i) {
    x[i] = x[i] / std::sqrt(square + norm->epsilon) * norm->weight[i];
    x[i] += norm->bias ? (*norm->bias)[i] : 0;
  }
  return x;
}

Row turned(const AttentionBlock& block, Size position, Row x) {
  for (Size i = 0; block.rope && i < block.rope->pairs(); ++i) {
    const double angle = position * double{block.rope->frequencies[i]};
    const double a = x[i] * block.rope->scale, b = x[block.rope->pairs() + i] * block.rope->scale;
    x[i] = a * std::cos(angle) - b * std::sin(angle);
    x[block.rope->pairs() + i] = b * std::cos(angle) + a * std::sin(angle);
  }
  return x;
}

Row residual(const BlockNorms& norms, const Row& x, const auto& block) {
  return normed(norms.sum,
                combined(x, normed(norms.output, block(normed(norms.input, x))), std::plus()));
}

// A layer's keys and values so far, by position and then by head.
struct Cache {
  Rows keys, values;
};

Row project(const AttentionBlock& block, Size position, const Row& x, Cache& cache) {
  const Size size = block.head_size;
  const Row qkv = reference_linear(block.qkv, x);
  for (Size head = 0; block.kv_source != KvSource::earlier_layer && head < block.kv_heads; ++head) {
    const Size key = (block.heads + head) * size;
    const Size value = block.kv_source == KvSource::own ? key + block.kv_heads * size : key;
    cache.keys.push_back(turned(block, position, normed(block.k_norm, part(qkv, key, size))));
    cache.values.push_back(normed(block.v_norm, part(qkv, value, size)));
  }
  return qkv;
}

Row attended(const AttentionBlock& block, Size position, const Row& qkv, const Cache& cache) {
  const Size size = block.head_size, length = std::ssize(cache.keys) / block.kv_heads;
  Row out;
  for (Size head = 0; head < block.heads; ++head) {
    const Row query = turned(block, position, normed(block.q_norm, part(qkv, head * size, size)));
    Row sum(size);
    double total = 0;
    for (Size key = 0; key < (block.mask == Mask::causal ? position + 1 : length); ++key) {
      if (std::abs(key - position) >= block.window.value_or(length)) continue;
      const Size at = key * block.kv_heads + head / (block.heads / block.kv_heads);
      double score = std::inner_product(query.begin(), query.end(), cache.keys[at].begin(), 0.0);
      score *= block.query_scale;
      if (block.soft_cap) score = *block.soft_cap * std::tanh(score / *block.soft_cap);
      const double weight = std::exp(score);
      total += weight;
      for (Size j = 0; j < size; ++j) sum[j] += weight * cache.values[at][j];
    }
    for (const double value : sum) out.push_back(value / total);
  }
  return reference_linear(block.o, out);
}

Row feed_forward(const FeedForwardBlock& block, const Row& x) {
  const Row up = reference_linear(block.up, x);
  if (block.kind == FeedForward::plain) return reference_linear(block.down, silu(up));
  const Row gate = silu(reference_linear(*block.gate, x));
  return reference_linear(block.down, combined(gate, up, std::multiplies()));
}

Row per_layer_input(const PerLayerEmbeddings& own, Token token, const Row& x, Size layer) {
  const Size size = std::ssize(own.norm.weight);
  const Row projected = scaled(reference_linear(own.projection, x), 1 / std::sqrt(x.size()));
  const Row looked_up =
      scaled(part(row_of(*own.tokens, token), layer * size, size), std::sqrt(size));
  const Row sum =
      combined(normed(own.norm, part(projected, layer * size, size)), looked_up, std::plus());
  return scaled(sum, std::sqrt(0.5));
}

}  // namespace

Row reference_linear(const Linear& linear, const Row& x) {
  std::vector<float> weights(linear.outputs() * linear.inputs());
  linear.weight->read_rows(0, linear.outputs(), weights.data());
  Row out(linear.outputs());
  for (Size i = 0; i < linear.outputs(); ++i) {
    const double bias = linear.bias ? (*linear.bias)[i] : 0;
    out[i] = std::inner_product(x.begin(), x.end(), &weights[i * linear.inputs()], bias);
  }
  return out;
}

Rows reference_states(const Transformer& model, std::span<const Token> tokens) {
  const Embeddings& embeddings = model.embeddings;
  const Size length = std::ssize(tokens);
  Rows embedded;
  for (Size i = 0; i < length; ++i) {
    Row x = scaled(row_of(*std::get<SharedTable>(embeddings.tokens), tokens[i]), embeddings.scale);
    if (embeddings.positions) x = combined(x, row_of(*embeddings.positions, i), std::plus());
    if (embeddings.token_types) x = combined(x, row_of(*embeddings.token_types, 0), std::plus());
    embedded.push_back(normed(embeddings.norm, x));
  }

  Rows states = embedded, qkv(length);
  std::vector<Cache> caches(model.layers.size());
  for (Size index = 0; index < std::ssize(model.layers); ++index) {
    const Layer& layer = model.layers[index];
    const AttentionBlock& attention = layer.attention;
    Cache& cache = caches[attention.kv_layer.value_or(index)];
    for (Size i = 0; i < length; ++i) {
      qkv[i] = project(attention, i, normed(attention.norms.input, states[i]), cache);
    }
    for (Size i = 0; i < length; ++i) {
      Row& x = states[i];
      x = residual(attention.norms, x,
                   [&](const Row&) { return attended(attention, i, qkv[i], cache); });
      x = residual(layer.feed_forward.norms, x,
                   [&](const Row& input) { return feed_forward(layer.feed_forward, input); });
      if (layer.per_layer) {
        x = residual(layer.per_layer->norms, x, [&](const Row& input) {
          const Row gate = silu(reference_linear(layer.per_layer->gate, input));
          const Row own = per_layer_input(*embeddings.per_layer, tokens[i], embedded[i], index);
          return reference_linear(layer.per_layer->down, combined(gate, own, std::multiplies()));
        });
      }
      x = scaled(x, layer.output_scale.value_or(1));
    }
  }
  for (Row& x : states) x = normed(model.final_norm, x);
  return states;
}

}  // namespace halftile::test
