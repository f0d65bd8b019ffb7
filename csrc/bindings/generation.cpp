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
using Masks = nb::ndarray<nb::numpy, const std::uint32_t, nb::ndim<2>, nb::c_contig>;

void make_head(LmHead* self, Transformer body, SharedWeight output, std::optional<float> soft_cap) {
  const auto is_causal = [](const Layer& layer) { return layer.attention.mask == Mask::causal; };
  require(output->rows() == body.vocabulary() && output->cols() == body.hidden_size(),
          "an output layer of the embeddings' shape");
  require(std::ranges::all_of(body.layers, is_causal) && !body.embeddings.positions,
          "a causal model without learned positions");
  new (self) LmHead(std::move(body), std::move(output), soft_cap);
}

void make_sequence(Sequence* self, KvCache& cache, const Tokens& tokens, Size first, Size outputs,
                   const Sampling* sampling, bool is_long, const std::optional<Tokens>& given,
                   const std::optional<Masks>& masks, std::optional<Size> top_logprobs) {
  new (self) Sequence{&cache, {tokens.data(), tokens.size()}, first, outputs, sampling, is_long};
  if (given) self->given = {given->data(), given->size()};
  if (masks) self->masks = {masks->data(), masks->size()};
  self->top_logprobs = top_logprobs;
}

void check(const LmHead& model, const Sequence& sequence) {
  require(sequence.cache->block_bytes() == model.cache_layout.block_bytes && sequence.first >= 0 &&
              sequence.first <= sequence.cache->capacity() && sequence.count() > 0 &&
              sequence.outputs >= 0 && sequence.outputs <= sequence.count(),
          "a sequence that continues one of this model's caches");
  const auto is_known = [&](Token token) { return token >= 0 && token < model.vocabulary(); };
  require(std::ranges::all_of(sequence.tokens.subspan(sequence.first), is_known) &&
              std::ranges::all_of(sequence.given, is_known),
          "tokens of the vocabulary");
  const Size choices = sequence.outputs - std::ssize(sequence.given);
  require(
      choices >= 0 && sequence.top_logprobs.value_or(0) >= 0 &&
          (sequence.masks.empty() || std::ssize(sequence.masks) == choices * model.mask_words()),
      "an output for each given token, and a mask for each other output");
  if (const Sampling* sampling = sequence.sampling) {
    require(
        std::ranges::all_of(sampling->end_tokens, is_known) &&
            std::ranges::all_of(sampling->logit_bias, is_known, &std::pair<Token, float>::first),
        "sampling among the tokens of the vocabulary");
  }
}

void logits(const LmHead& model, const Sequence& sequence, const Array& out, int threads,
            StepLog* log) {
  check(model, sequence);
  float* const to = out.items<float>(sequence.outputs * model.vocabulary());
  run(threads, [&](Executor& executor) { model.logits({&sequence, 1}, to, executor, log); });
}

std::vector<Pick> step(const LmHead& model, const std::vector<Sequence>& sequences, int threads,
                       StepLog* log, nb::handle poll) {
  for (const Sequence& sequence : sequences) {
    check(model, sequence);
    require(sequence.sampling, "a way of sampling");
  }
  return run(threads, poll,
             [&](Executor& executor) { return model.step(sequences, executor, log); });
}

std::vector<std::uintptr_t> addresses_of(const KvCache& cache) {
  std::vector<std::uintptr_t> addresses;
  for (char* block : cache.blocks()) addresses.push_back(reinterpret_cast<std::uintptr_t>(block));
  return addresses;
}

void require_range(const KvCache& cache, Size first, Size end) {
  require(0 <= first && first <= std::min(end, cache.capacity()),
          "positions that continue a cache");
}

}  // namespace

void bind_generation(nb::module_& module) {
  module.attr("KV_BLOCK") = KvCache::kBlock;

  nb::class_<KvCache>(module, "KvCache")
      .def_prop_ro("blocks", addresses_of)
      .def_prop_ro("block_bytes", &KvCache::block_bytes)
      .def_prop_ro("capacity", &KvCache::capacity)
      .def(
          "prefix",
          [](const KvCache& self, Size positions) {
            require_range(self, 0, positions);
            return self.prefix(positions);
          },
          "positions"_a)
      .def(
          "missing",
          [](const KvCache& self, Size first, Size end) {
            require_range(self, first, end);
            return self.missing(first, end);
          },
          "first"_a, "end"_a)
      .def(
          "reserve",
          [](KvCache& self, Size first, Size end) {
            require_range(self, first, end);
            self.reserve(first, end);
          },
          "first"_a, "end"_a);

  nb::class_<Sampling>(module, "Sampling")
      .def(nb::init<double, Size, double, double, float, float, float,
                    std::vector<std::pair<Token, float>>, std::uint64_t, Size, Size,
                    std::vector<Token>>(),
           "temperature"_a, "top_k"_a, "top_p"_a, "min_p"_a, "repetition_penalty"_a,
           "presence_penalty"_a, "frequency_penalty"_a, "logit_bias"_a, "seed"_a, "prompt_length"_a,
           "min_new_tokens"_a, "end_tokens"_a);

  nb::class_<Pick>(module, "Pick")
      .def_ro("token", &Pick::token)
      .def_ro("margin", &Pick::margin)
      .def_ro("logprob", &Pick::logprob)
      .def_ro("top", &Pick::top);

  nb::class_<Sequence>(module, "Sequence")
      .def("__init__", make_sequence, "cache"_a, "tokens"_a.noconvert(), "first"_a, "outputs"_a,
           "sampling"_a.none() = nb::none(), "is_long"_a = false,
           "given"_a.noconvert().none() = nb::none(), "masks"_a.noconvert().none() = nb::none(),
           "top_logprobs"_a.none() = nb::none(), nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>(),
           nb::keep_alive<1, 6>(), nb::keep_alive<1, 8>(), nb::keep_alive<1, 9>())
      .def_ro("outputs", &Sequence::outputs);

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
      .def("step", step, "sequences"_a, "threads"_a, "log"_a.none(), "poll"_a.none() = nb::none());
}

}  // namespace halftile::bindings
