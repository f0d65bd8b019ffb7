// The parts of a transformer, as Python assembles them.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings/views.h"
#include "models/step.h"

namespace halftile::bindings {
namespace {

using namespace nb::literals;
using std::optional;
using Vector = nb::ndarray<nb::numpy, const float, nb::ndim<1>, nb::c_contig>;

std::vector<float> copy_of(const Vector& values) {
  return {values.data(), values.data() + values.size()};
}

optional<std::vector<float>> copy_of(const optional<Vector>& values) {
  return values ? optional(copy_of(*values)) : std::nullopt;
}

bool fits(const Linear& linear, Size outputs, Size inputs) {
  return linear.outputs() == outputs && linear.inputs() == inputs &&
         (!linear.bias || std::ssize(*linear.bias) == outputs);
}

bool fits(const optional<NormLayer>& norm, Size size) {
  return !norm ||
         (std::ssize(norm->weight) == size && (!norm->bias || std::ssize(*norm->bias) == size));
}

bool fits(const BlockNorms& norms, Size size) {
  return fits(norms.input, size) && fits(norms.output, size) && fits(norms.sum, size) &&
         (!norms.output || (norms.output->kind == NormKind::rms && !norms.output->bias));
}

bool fits(const SharedTable& floats, Size cols) {
  return !floats || (floats->dtype == Dtype::float32 && floats->cols == cols);
}

void check(const AttentionBlock& block, std::span<const Layer> earlier, Size hidden) {
  require(block.kv_heads > 0 && block.heads % block.kv_heads == 0, "whole GQA groups");
  const Size columns[] = {block.qkv_columns(), block.values_column(), block.keys_column()};
  require(fits(block.qkv, columns[static_cast<int>(block.kv_source)], hidden) &&
              fits(block.o, hidden, block.keys_column()) && fits(block.norms, hidden) &&
              fits(block.q_norm, block.head_size) && fits(block.k_norm, block.head_size) &&
              fits(block.v_norm, block.head_size) && block.window.value_or(1) > 0,
          "attention of the model's shapes");
  require((block.positions == Positions::rotary) == (block.rope != nullptr) &&
              (block.positions == Positions::relative_bias) == (block.relative_bias != nullptr) &&
              (!block.rope || 2 * block.rope->pairs() <= block.head_size),
          "what its kind of positions needs");
  require(!block.relative_bias ||
              (block.relative_bias->dtype == Dtype::float32 &&
               block.relative_bias->rows == block.heads && block.mask == Mask::bidirectional &&
               !block.window && !block.soft_cap),
          "a float32 bias for each head, without a mask");
  if (block.kv_source != KvSource::earlier_layer) return;
  const Size source = block.kv_layer.value_or(-1);
  require(source >= 0 && source < std::ssize(earlier) &&
              earlier[source].attention.kv_heads == block.kv_heads &&
              earlier[source].attention.head_size == block.head_size,
          "an earlier layer with keys of the same shape");
}

void check(const Transformer& model) {
  require(!model.layers.empty(), "a layer");
  const Size hidden = model.hidden_size(), layers = std::ssize(model.layers);
  const Embeddings& embeddings = model.embeddings;
  const auto* table = std::get_if<SharedTable>(&embeddings.tokens);
  require((table ? (*table)->cols : std::get<SharedWeight>(embeddings.tokens)->cols()) == hidden &&
              fits(embeddings.positions, hidden) && fits(embeddings.token_types, hidden) &&
              fits(embeddings.norm, hidden) && fits(model.final_norm, hidden) &&
              embeddings.padding.value_or(0) >= 0,
          "embeddings of the hidden size");
  Size own_size = 0;
  if (const auto& own = embeddings.per_layer) {
    own_size = std::ssize(own->norm.weight);
    require(own->tokens->rows >= model.vocabulary() && own->tokens->cols == layers * own_size &&
                fits(own->projection, layers * own_size, hidden) && fits(own->norm, own_size),
            "embeddings for each layer");
  }
  for (Size i = 0; i < layers; ++i) {
    const auto& [attention, feed_forward, own, scale] = model.layers[i];
    check(attention, std::span(model.layers).first(i), hidden);
    const Size inner = feed_forward.up.outputs();
    require(fits(feed_forward.up, inner, hidden) && fits(feed_forward.down, hidden, inner) &&
                fits(feed_forward.norms, hidden) &&
                (feed_forward.kind == FeedForward::plain ||
                 (feed_forward.gate && fits(*feed_forward.gate, inner, hidden))) &&
                (!own || (fits(own->gate, own_size, hidden) && fits(own->down, hidden, own_size) &&
                          fits(own->norms, hidden))),
            "feed-forward blocks of the model's shapes");
  }
}

void bind_switches(nb::module_& module) {
  nb::enum_<Activation>(module, "Activation")
      .value("none", Activation::none)
      .value("relu", Activation::relu)
      .value("gelu", Activation::gelu)
      .value("gelu_tanh", Activation::gelu_tanh)
      .value("silu", Activation::silu)
      .value("gelu_coarse", Activation::gelu_coarse);
  nb::enum_<NormKind>(module, "NormKind")
      .value("rms", NormKind::rms)
      .value("layer", NormKind::layer);
  nb::enum_<Positions>(module, "Positions")
      .value("none", Positions::none)
      .value("rotary", Positions::rotary)
      .value("relative_bias", Positions::relative_bias);
  nb::enum_<Mask>(module, "Mask")
      .value("causal", Mask::causal)
      .value("bidirectional", Mask::bidirectional);
  nb::enum_<KvSource>(module, "KvSource")
      .value("own", KvSource::own)
      .value("keys_as_values", KvSource::keys_as_values)
      .value("earlier_layer", KvSource::earlier_layer);
  nb::enum_<FeedForward>(module, "FeedForward")
      .value("plain", FeedForward::plain)
      .value("gated", FeedForward::gated);
  nb::enum_<Int8Terms>(module, "Int8Terms")
      .value("one", Int8Terms::one)
      .value("two_where_needed", Int8Terms::two_where_needed);
}

void bind_parts(nb::module_& module) {
  nb::class_<LookupTable>(module, "LookupTable")
      .def(
          "__init__",
          [](LookupTable* self, const Array& values) {
            const auto view = view_of_array(values.object);
            require(view && view->ndim() == 2 && view->matrix().has_dense_rows(), "dense rows");
            new (self) LookupTable{view->matrix()};
          },
          "values"_a, nb::keep_alive<1, 2>());

  nb::class_<Linear>(module, "Linear")
      .def(
          "__init__",
          [](Linear* self, SharedWeight weight, const optional<Vector>& bias) {
            new (self) Linear{weight, copy_of(bias)};
          },
          "weight"_a, "bias"_a.none());

  nb::class_<NormLayer>(module, "NormLayer")
      .def(
          "__init__",
          [](NormLayer* self, NormKind kind, float epsilon, const Vector& weight,
             const optional<Vector>& bias) {
            new (self) NormLayer{kind, epsilon, copy_of(weight), copy_of(bias)};
          },
          "kind"_a, "epsilon"_a, "weight"_a, "bias"_a = nb::none());

  nb::class_<Rope>(module, "Rope")
      .def(
          "__init__",
          [](Rope* self, const Vector& frequencies, float scale, const optional<Vector>& long_ones,
             optional<Size> original_context) {
            require(!long_ones || long_ones->size() == frequencies.size(), "as many long ones");
            new (self) Rope{copy_of(frequencies), scale, copy_of(long_ones), original_context};
          },
          "frequencies"_a, "scale"_a = 1.0, "long_frequencies"_a = nb::none(),
          "original_context"_a = nb::none());
}

void bind_blocks(nb::module_& module) {
  using MaybeNorm = optional<NormLayer>;
  nb::class_<BlockNorms>(module, "BlockNorms")
      .def(nb::init<MaybeNorm, MaybeNorm, MaybeNorm>(), nb::kw_only(), "input"_a.none(),
           "output"_a.none(), "sum"_a.none());

  nb::class_<AttentionBlock>(module, "AttentionBlock")
      .def(nb::init<Linear, Linear, BlockNorms, Size, Size, Size, float, Mask, optional<Size>,
                    optional<float>, Positions, std::shared_ptr<const Rope>, SharedTable, KvSource,
                    optional<Size>, MaybeNorm, MaybeNorm, MaybeNorm>(),
           nb::kw_only(), "qkv"_a, "o"_a, "norms"_a, "heads"_a, "kv_heads"_a, "head_size"_a,
           "query_scale"_a, "mask"_a, "window"_a.none(), "soft_cap"_a.none(), "positions"_a,
           "rope"_a.none(), "relative_bias"_a.none(), "kv_source"_a, "kv_layer"_a.none(),
           "q_norm"_a.none(), "k_norm"_a.none(), "v_norm"_a.none());

  nb::class_<FeedForwardBlock>(module, "FeedForwardBlock")
      .def(nb::init<FeedForward, Activation, optional<Linear>, Linear, Linear, BlockNorms>(),
           nb::kw_only(), "kind"_a, "activation"_a, "gate"_a.none(), "up"_a, "down"_a, "norms"_a);

  nb::class_<PerLayerBlock>(module, "PerLayerBlock")
      .def(nb::init<Activation, Linear, Linear, BlockNorms>(), nb::kw_only(), "activation"_a,
           "gate"_a, "down"_a, "norms"_a);

  nb::class_<Layer>(module, "Layer")
      .def(nb::init<AttentionBlock, FeedForwardBlock, optional<PerLayerBlock>, optional<float>>(),
           nb::kw_only(), "attention"_a, "feed_forward"_a, "per_layer"_a.none(),
           "output_scale"_a.none());

  nb::class_<PerLayerEmbeddings>(module, "PerLayerEmbeddings")
      .def(nb::init<SharedTable, Linear, NormLayer>(), nb::kw_only(), "tokens"_a, "projection"_a,
           "norm"_a);

  nb::class_<Embeddings>(module, "Embeddings")
      .def(nb::init<std::variant<SharedTable, SharedWeight>, float, SharedTable, optional<Token>,
                    SharedTable, MaybeNorm, optional<PerLayerEmbeddings>>(),
           nb::kw_only(), "tokens"_a, "scale"_a, "positions"_a.none(), "padding"_a.none(),
           "token_types"_a.none(), "norm"_a.none(), "per_layer"_a.none());
}

}  // namespace

void bind_transformer(nb::module_& module) {
  bind_switches(module);
  bind_parts(module);
  bind_blocks(module);

  nb::class_<Transformer>(module, "Transformer")
      .def(
          "__init__",
          [](Transformer* self, Embeddings embeddings, std::vector<Layer> layers,
             optional<NormLayer> final_norm, bool may_round, Int8Terms terms, Settings settings,
             Precision float32_precision) {
            Transformer model{
                std::move(embeddings), std::move(layers), std::move(final_norm), may_round, terms,
                std::move(settings),   float32_precision};
            check(model);
            new (self) Transformer(std::move(model));
          },
          nb::kw_only(), "embeddings"_a, "layers"_a, "final_norm"_a.none(), "may_round"_a,
          "int8_terms"_a, "settings"_a, "float32_precision"_a);

  nb::class_<StepLog>(module, "StepLog")
      .def(nb::init())
      .def_ro("products", &StepLog::products)
      .def_ro("attention", &StepLog::attention)
      .def_ro("output", &StepLog::output)
      .def_ro("other", &StepLog::other)
      .def_ro("backend", &StepLog::backend)
      .def_ro("kernel", &StepLog::kernel)
      .def_ro("reason", &StepLog::reason);
}

}  // namespace halftile::bindings
