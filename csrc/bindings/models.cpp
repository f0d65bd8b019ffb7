#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/layers.h"
#include "bindings/views.h"
#include "models/decoder.h"

namespace halftile::bindings {
namespace {

using namespace nb::literals;

DecoderLayer layer_of(const nb::dict& parts, const DecoderConfig& config, Size width) {
  const auto floats = [&](const std::string& name, Size size) {
    return floats_of(parts.get(name.c_str(), nb::none()), size);
  };
  const auto projection = [&](const std::string& name, Size rows, Size cols) {
    return projection_of(parts, name, rows, cols);
  };
  const Size size = config.head_size, hidden = nb::cast<SharedWeight>(parts["up"])->rows();
  return {.qkv = projection("qkv", (config.heads + 2 * config.kv_heads) * size, width),
          .o = projection("o", width, config.heads * size),
          .gate = projection("gate", hidden, width),
          .up = projection("up", hidden, width),
          .down = projection("down", width, hidden),
          .attention_norm = floats("attention_norm", width),
          .feed_forward_norm = floats("feed_forward_norm", width),
          .q_norm = floats("q_norm", size),
          .k_norm = floats("k_norm", size),
          .after_attention_norm = floats("after_attention_norm", width),
          .after_feed_forward_norm = floats("after_feed_forward_norm", width),
          .window = nb::cast<Size>(parts["window"])};
}

void make_decoder(Decoder* self, SharedWeight embeddings, const nb::list& layers,
                  nb::handle final_norm, SharedWeight output, Size heads, Size kv_heads,
                  Size head_size, nb::handle activation, float epsilon, float embedding_scale,
                  float query_scale, float attention_cap, float logit_cap, nb::handle frequencies,
                  nb::handle sliding_frequencies, bool may_round, const Settings& settings) {
  DecoderConfig config{.heads = heads,
                       .kv_heads = kv_heads,
                       .head_size = head_size,
                       .activation = activation_of(activation).value(),
                       .epsilon = epsilon,
                       .embedding_scale = embedding_scale,
                       .query_scale = query_scale,
                       .attention_cap = attention_cap,
                       .logit_cap = logit_cap,
                       .frequencies = {floats_of(frequencies, head_size / 2),
                                       floats_of(sliding_frequencies, head_size / 2)},
                       .may_round = may_round,
                       .settings = settings};
  const Size width = embeddings->cols();
  require(output->rows() == embeddings->rows() && output->cols() == width && layers.size() > 0,
          "layers, and an output layer of the embeddings' shape");
  std::vector<DecoderLayer> own;
  for (nb::handle layer : layers) own.push_back(layer_of(nb::cast<nb::dict>(layer), config, width));
  new (self)
      Decoder(std::move(config), embeddings, std::move(own), floats_of(final_norm, width), output);
}

// From (cache, tokens, first, outputs, sampling).
Feed feed_of(const Decoder& model, nb::handle fields) {
  const nb::object tokens = fields[1];
  const Size length = nb::len(tokens);
  const Feed feed{nb::cast<KvCache*>(fields[0]),
                  {Array(tokens).items<const Token>(length), static_cast<std::size_t>(length)},
                  nb::cast<Size>(fields[2]),
                  nb::cast<Size>(fields[3]),
                  nb::cast<const Sampling*>(fields[4])};
  require(feed.cache->span_bytes() == model.new_cache().span_bytes() && feed.first >= 0 &&
              feed.first <= feed.cache->capacity() && feed.count() > 0 && feed.outputs >= 0 &&
              feed.outputs <= feed.count(),
          "a feed that continues one of this model's caches");
  const auto is_known = [&](Token token) { return token >= 0 && token < model.vocabulary(); };
  require(std::ranges::all_of(feed.tokens.subspan(feed.first), is_known) &&
              (!feed.sampling || std::ranges::all_of(feed.sampling->end_tokens, is_known)),
          "tokens of the vocabulary");
  return feed;
}

void logits(const Decoder& model, nb::handle fields, nb::handle out, int threads, StepLog* log) {
  const Feed feeds[] = {feed_of(model, fields)};
  float* const to = Array(out).items<float>(feeds[0].outputs * model.vocabulary());
  run(threads, [&](Executor& executor) { model.logits(feeds, to, executor, log); });
}

nb::list step(const Decoder& model, const nb::list& all_fields, int threads, StepLog* log) {
  std::vector<Feed> feeds;
  for (nb::handle fields : all_fields) {
    require(feeds.emplace_back(feed_of(model, fields)).sampling, "a way of sampling");
  }
  nb::list picks;
  for (const Pick pick : run(threads, [&](Executor& e) { return model.step(feeds, e, log); })) {
    picks.append(nb::make_tuple(pick.token, pick.margin));
  }
  return picks;
}

}  // namespace

void bind_models(nb::module_& module) {
  nb::class_<KvCache>(module, "KvCache").def("shrink", &KvCache::shrink);

  nb::class_<Sampling>(module, "Sampling")
      .def(nb::init<double, Size, double, float, std::uint64_t, std::vector<Token>, Size>(),
           "temperature"_a, "top_k"_a, "top_p"_a, "repetition_penalty"_a, "seed"_a, "end_tokens"_a,
           "first_end"_a);

  nb::class_<StepLog>(module, "StepLog")
      .def(nb::init())
      .def_ro("products", &StepLog::products)
      .def_ro("attention", &StepLog::attention)
      .def_ro("output", &StepLog::output)
      .def_ro("other", &StepLog::other)
      .def_ro("backend", &StepLog::backend)
      .def_ro("kernel", &StepLog::kernel)
      .def_ro("reason", &StepLog::reason);

  nb::class_<Decoder>(module, "Decoder")
      .def("__init__", make_decoder, "embeddings"_a, "layers"_a, "final_norm"_a, "output"_a,
           "heads"_a, "kv_heads"_a, "head_size"_a, "activation"_a, "epsilon"_a, "embedding_scale"_a,
           "query_scale"_a, "attention_cap"_a, "logit_cap"_a, "frequencies"_a,
           "sliding_frequencies"_a.none(), "may_round"_a, "settings"_a)
      .def_prop_ro("vocabulary", &Decoder::vocabulary)
      .def_prop_ro("nbytes", &Decoder::bytes)
      .def_prop_ro("layers", [](const Decoder& self) { return self.layers.size(); })
      .def_prop_ro("is_quantized",
                   [](const Decoder& self) { return !self.output->scales().empty(); })
      .def_prop_ro("layer_bytes", &Decoder::layer_bytes)
      .def("with_search",
           [](const Decoder& self, int threads) {
             return run(threads, [&](Executor& executor) { return self.with_search(executor); });
           })
      .def("with_draft_layer",
           [](const Decoder& self, Size layer, int threads) {
             require(self.search && layer >= 0 && layer < std::ssize(self.layers),
                     "a layer of a decoder that searches");
             return run(threads,
                        [&](Executor& executor) { return self.with_draft_layer(layer, executor); });
           })
      .def("new_cache", &Decoder::new_cache)
      .def("logits", logits, "feed"_a, "out"_a, "threads"_a, "log"_a.none())
      .def("step", step, "feeds"_a, "threads"_a, "log"_a.none());
}

}  // namespace halftile::bindings
