#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <numeric>

#include "bindings/common.h"
#include "models/pooling_head.h"

namespace halftile::bindings {
namespace {

using namespace nb::literals;
using Integers = nb::ndarray<nb::numpy, const std::int32_t, nb::ndim<1>, nb::c_contig>;

std::span<const std::int32_t> span_of(const Integers& array) {
  return {array.data(), array.size()};
}

void make_head(PoolingHead* self, Transformer body, std::vector<Pooling> pooling) {
  for (const Layer& layer : body.layers) {
    require(layer.attention.kv_source != KvSource::earlier_layer, "layers that need no cache");
  }
  new (self) PoolingHead{std::move(body), std::move(pooling)};
}

// Whether the tables of positions reach the end of a text.
bool fits(const Transformer& model, Size length) {
  const Embeddings& embeddings = model.embeddings;
  const auto has_bias_enough = [&](const Layer& layer) {
    const SharedTable& bias = layer.attention.relative_bias;
    return !bias || bias->cols / 2 >= length + kPositionUnit;
  };
  return std::ranges::all_of(model.layers, has_bias_enough) &&
         (!embeddings.positions ||
          embeddings.padding.value_or(-1) + length < embeddings.positions->rows);
}

void encode(const PoolingHead& head, const Integers& tokens, const Integers& lengths,
            const std::optional<Integers>& second_texts, Size unpooled, const Array& out,
            int threads, StepLog* log) {
  Texts texts{.tokens = span_of(tokens), .lengths = span_of(lengths), .unpooled = unpooled};
  if (texts.lengths.empty()) return;
  const auto [shortest, longest] = std::ranges::minmax(texts.lengths);
  const Size total = std::accumulate(texts.lengths.begin(), texts.lengths.end(), Size{0});
  const auto is_known = [vocabulary = head.body.vocabulary()](Token token) {
    return token >= 0 && token < vocabulary;
  };
  require(shortest > 0 && fits(head.body, longest) && total == std::ssize(texts.tokens) &&
              std::ranges::all_of(texts.tokens, is_known) && unpooled >= 0,
          "texts that fit the model, in tokens of its vocabulary");
  if (second_texts) {
    const SharedTable& types = head.body.embeddings.token_types;
    require(second_texts->size() == lengths.size() && types && types->rows > 1, "two token types");
    texts.second_texts = span_of(*second_texts);
  }
  float* const to = out.items<float>(std::ssize(texts.lengths) * head.columns());
  run(threads, [&](Executor& executor) { head.encode(texts, to, executor, log); });
}

}  // namespace

void bind_pooling(nb::module_& module) {
  nb::enum_<Pooling>(module, "Pooling")
      .value("cls", Pooling::cls)
      .value("max", Pooling::max)
      .value("mean", Pooling::mean)
      .value("mean_sqrt_len_tokens", Pooling::mean_sqrt_len_tokens)
      .value("lasttoken", Pooling::lasttoken);

  nb::class_<PoolingHead>(module, "PoolingHead")
      .def("__init__", make_head, "body"_a, "pooling"_a)
      .def_prop_ro("columns", &PoolingHead::columns)
      .def_prop_ro("nbytes", [](const PoolingHead& self) { return self.body.bytes(); })
      .def("encode", encode, nb::kw_only(), "tokens"_a, "lengths"_a, "second_texts"_a.none(),
           "unpooled"_a, "out"_a, "threads"_a, "log"_a.none());
}

}  // namespace halftile::bindings
