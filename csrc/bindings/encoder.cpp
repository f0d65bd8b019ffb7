#include "models/encoder.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <numeric>

#include "bindings/layers.h"
#include "bindings/views.h"

namespace halftile::bindings {
namespace {

using namespace nb::literals;

// From (weight, bias).
LayerNorm norm_of(nb::handle pair, Size width) {
  LayerNorm norm{floats_of(pair[0], width), floats_of(pair[1], width)};
  require(!norm.weight.empty() && !norm.bias.empty(), "a norm's weight and bias");
  return norm;
}

Matrix table_of(nb::handle array) {
  const auto view = view_of_array(array);
  require(view && view->ndim() == 2 && view->matrix().has_dense_rows(), "a table of dense rows");
  return view->matrix();
}

void make_encoder(Encoder* self, nb::handle words, nb::handle positions, nb::handle relative_bias,
                  Token padding, nb::handle embedding_norm, const nb::list& layers, Size heads,
                  nb::handle activation, float epsilon, const std::vector<std::string>& pooling,
                  bool may_round, const Settings& settings) {
  const Size width = table_of(words).cols;
  EncoderConfig config{
      .words = table_of(words),
      .positions = table_of(positions),
      .embedding_norm = norm_of(embedding_norm, width),
      .padding = padding,
      .relative_bias = relative_bias.is_none() ? Matrix{} : table_of(relative_bias),
      .heads = heads,
      .activation = activation_of(activation).value(),
      .epsilon = epsilon,
      .pooling = {},
      .may_round = may_round,
      .settings = settings};
  for (const std::string& name : pooling) {
    config.pooling.push_back(named<Pooling>(name, kPoolingNames));
  }
  const Matrix &by_position = config.positions, &bias = config.relative_bias;
  require(heads > 0 && width % heads == 0 && layers.size() > 0, "layers with whole heads");
  require(by_position.dtype == Dtype::float32 && by_position.cols == width && padding >= -1,
          "float32 positions of the model's width");
  require(!bias.data || (bias.dtype == Dtype::float32 && bias.rows == heads &&
                         bias.cols / 2 >= by_position.rows - padding + kPositionUnit),
          "a float32 bias for each head and distance");

  std::vector<EncoderLayer> own;
  const Size hidden = nb::cast<SharedWeight>(layers[0]["up"])->rows();
  for (nb::handle layer : layers) {
    const auto parts = nb::cast<nb::dict>(layer);
    own.push_back({.qkv = projection_of(parts, "qkv", 3 * width, width),
                   .o = projection_of(parts, "o", width, width),
                   .up = projection_of(parts, "up", hidden, width),
                   .down = projection_of(parts, "down", width, hidden),
                   .attention_norm = norm_of(parts["attention_norm"], width),
                   .feed_forward_norm = norm_of(parts["feed_forward_norm"], width)});
  }
  new (self) Encoder(std::move(config), std::move(own));
}

std::span<const std::int32_t> integers_of(nb::handle array) {
  return {Array(array).items<const std::int32_t>(nb::len(array)), nb::len(array)};
}

void encode(const Encoder& model, nb::handle tokens, nb::handle lengths, Size unpooled,
            nb::handle out, int threads, StepLog* log) {
  const Texts texts{integers_of(tokens), integers_of(lengths), unpooled};
  const auto fits = [&](Size length) { return length > 0 && length <= model.max_tokens(); };
  const auto is_known = [&](Token token) { return token >= 0 && token < model.config.words.rows; };
  const Size total = std::accumulate(texts.lengths.begin(), texts.lengths.end(), Size{0});
  require(std::ranges::all_of(texts.lengths, fits) && total == std::ssize(texts.tokens) &&
              std::ranges::all_of(texts.tokens, is_known) && unpooled >= 0,
          "texts that fit the model, in tokens of its vocabulary");
  float* const to = Array(out).items<float>(std::ssize(texts.lengths) * model.columns());
  run(threads, [&](Executor& executor) { model.encode(texts, to, executor, log); });
}

}  // namespace

void bind_encoder(nb::module_& module) {
  nb::class_<Encoder>(module, "Encoder")
      .def("__init__", make_encoder, "words"_a, "positions"_a, "relative_bias"_a.none(),
           "padding"_a, "embedding_norm"_a, "layers"_a, "heads"_a, "activation"_a, "epsilon"_a,
           "pooling"_a, "may_round"_a, "settings"_a, nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>(),
           nb::keep_alive<1, 4>())
      .def_prop_ro("columns", &Encoder::columns)
      .def_prop_ro("nbytes", &Encoder::bytes)
      .def("encode", encode, "tokens"_a, "lengths"_a, "unpooled"_a, "out"_a, "threads"_a,
           "log"_a.none());
}

}  // namespace halftile::bindings
