#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings/common.h"
#include "models/lm_head.h"

namespace halftile::bindings {
namespace {

using namespace nb::literals;
using Tokens = nb::ndarray<nb::numpy, const Token, nb::ndim<1>, nb::c_contig>;

void make_head(LmHead* self, Transformer body, SharedWeight output, std::optional<float> soft_cap) {
  const auto is_causal = [](const Layer& layer) { return layer.attention.mask == Mask::causal; };
  require(output->rows() == body.vocabulary() && output->cols() == body.hidden_size(),
          "an output layer of the embeddings' shape");
  require(std::ranges::all_of(body.layers, is_causal) && !body.embeddings.positions,
          "a causal model without learned positions");
  new (self) LmHead(std::move(body), std::move(output), soft_cap);
}

void make_sequence(Sequence* self, KvCache& cache, const Tokens& tokens, Size first, Size outputs,
                   const Sampling* sampling, bool is_long) {
  new (self) Sequence{&cache, {tokens.data(), tokens.size()}, first, outputs, sampling, is_long};
}

void check(const LmHead& model, const Sequence& sequence) {
  require(sequence.cache->span_bytes() == model.cache_layout.block_bytes && sequence.first >= 0 &&
              sequence.first <= sequence.cache->capacity() && sequence.count() > 0 &&
              sequence.outputs >= 0 && sequence.outputs <= sequence.count(),
          "a sequence that continues one of this model's caches");
  const auto is_known = [&](Token token) { return token >= 0 && token < model.vocabulary(); };
  require(std::ranges::all_of(sequence.tokens.subspan(sequence.first), is_known) &&
              (!sequence.sampling || std::ranges::all_of(sequence.sampling->end_tokens, is_known)),
          "tokens of the vocabulary");
}

void logits(const LmHead& model, const Sequence& sequence, const Array& out, int threads,
            StepLog* log) {
  check(model, sequence);
  float* const to = out.items<float>(sequence.outputs * model.vocabulary());
  run(threads, [&](Executor& executor) { model.logits({&sequence, 1}, to, executor, log); });
}

std::vector<std::pair<Token, float>> step(const LmHead& model,
                                          const std::vector<Sequence>& sequences, int threads,
                                          StepLog* log) {
  for (const Sequence& sequence : sequences) {
    check(model, sequence);
    require(sequence.sampling, "a way of sampling");
  }
  std::vector<std::pair<Token, float>> picks;
  for (const Pick pick : run(threads, [&](Executor& e) { return model.step(sequences, e, log); })) {
    picks.emplace_back(pick.token, pick.margin);
  }
  return picks;
}

}  // namespace

void bind_generation(nb::module_& module) {
  nb::class_<KvCache>(module, "KvCache").def("shrink", &KvCache::shrink, "positions"_a);

  nb::class_<Sampling>(module, "Sampling")
      .def(nb::init<double, Size, double, float, std::uint64_t, std::vector<Token>, Size>(),
           "temperature"_a, "top_k"_a, "top_p"_a, "repetition_penalty"_a, "seed"_a, "end_tokens"_a,
           "first_end"_a);

  nb::class_<Sequence>(module, "Sequence")
      .def("__init__", make_sequence, "cache"_a, "tokens"_a.noconvert(), "first"_a, "outputs"_a,
           "sampling"_a.none() = nb::none(), "is_long"_a = false, nb::keep_alive<1, 2>(),
           nb::keep_alive<1, 3>(), nb::keep_alive<1, 6>());

  nb::class_<LmHead>(module, "LmHead")
      .def("__init__", make_head, "body"_a, "output"_a, "soft_cap"_a.none())
      .def_prop_ro("vocabulary", &LmHead::vocabulary)
      .def_prop_ro("nbytes", &LmHead::bytes)
      .def_prop_ro("layers", [](const LmHead& self) { return self.body.layers.size(); })
      .def_prop_ro("layer_bytes", [](const LmHead& self) { return self.body.layer_bytes(); })
      .def_prop_ro("is_quantized",
                   [](const LmHead& self) { return !self.output->scales().empty(); })
      .def_prop_ro("original_context",
                   [](const LmHead& self) { return self.body.original_context(); })
      .def(
          "with_search",
          [](const LmHead& self, int threads) {
            return run(threads, [&](Executor& executor) { return self.with_search(executor); });
          },
          "threads"_a)
      .def(
          "with_draft_layer",
          [](const LmHead& self, Size layer, int threads) {
            require(self.search && layer >= 0 && layer < std::ssize(self.body.layers),
                    "a layer of a model that searches");
            return run(threads,
                       [&](Executor& executor) { return self.with_draft_layer(layer, executor); });
          },
          "layer"_a, "threads"_a)
      .def("new_cache", &LmHead::new_cache)
      .def("logits", logits, "sequence"_a, "out"_a, "threads"_a, "log"_a.none())
      .def("step", step, "sequences"_a, "threads"_a, "log"_a.none());
}

}  // namespace halftile::bindings
