#include "models/lm_head.h"

#include "gemm/convert.h"
#include "models/forward_pass.h"

namespace halftile {
namespace {

// More rows than this need so many panels between them that a search gains nothing.
constexpr Size kMostSearchedRows = 4;

SharedWeight in_four_bits(const PackedWeight& weight, const Settings& settings, Buffer& buffer,
                          Executor& executor) {
  const Size rows = weight.rows(), cols = weight.cols();
  float* const values = buffer.reserve<float>(rows * cols);
  executor.run_ranges(rows, 64, [&](Size begin, Size end, const Worker&) {
    weight.read_rows(begin, end - begin, values + begin * cols);
  });
  const Matrix matrix{buffer.data(), Dtype::float32, rows, cols, 4 * cols, 4};
  return std::make_shared<PackedWeight>(matrix, Format::int4, settings, executor);
}

}  // namespace

LmHead::LmHead(Transformer own_body, SharedWeight own_output, std::optional<float> own_cap,
               std::shared_ptr<const OutputSearch> own_search, bool drafts)
    : body(std::move(own_body)),
      output(std::move(own_output)),
      soft_cap(own_cap),
      search(std::move(own_search)),
      is_draft(drafts),
      cache_layout(body) {}

LmHead LmHead::with_search(Executor& executor) const {
  return {body, output, soft_cap, std::make_shared<OutputSearch>(*output, body.settings, executor)};
}

LmHead LmHead::with_draft_layer(Size index, Executor& executor) const {
  Transformer draft = body;
  draft.int8_terms = Int8Terms::one;
  Buffer buffer;
  for_each_linear(draft.layers[index], [&](Linear& linear) {
    linear.weight = in_four_bits(*linear.weight, body.settings, buffer, executor);
  });
  return {std::move(draft), output, soft_cap, search, true};
}

Size LmHead::bytes() const {
  const auto* packed = std::get_if<SharedWeight>(&body.embeddings.tokens);
  const bool is_tied = packed && *packed == output;
  return body.bytes() + (is_tied ? 0 : output->bytes()) + (search ? search->bytes() : 0);
}

void LmHead::write_logits(std::span<const Sequence> sequences, float* out,
                          std::span<const Output> outputs, Step& step) const {
  std::vector<TokenSegment> segments;
  std::vector<const KvCache*> caches;
  Size rows = 0;
  for (const Sequence& sequence : sequences) {
    sequence.cache->reserve(sequence.first, std::ssize(sequence.tokens));
    caches.push_back(sequence.cache);
    segments.push_back({.tokens = sequence.tokens.subspan(sequence.first),
                        .position = sequence.first,
                        .first_output = sequence.count() - sequence.outputs,
                        .outputs = sequence.outputs,
                        .is_long = sequence.is_long});
    rows += sequence.count();
  }
  CachedAttention attention(body, cache_layout, std::move(caches), rows, step);
  ForwardPass pass(body, rows, attention, step);
  const Matrix states = pass.run(std::move(segments));
  if (states.rows == 0) return;

  const Activations operand(states.rows, states.cols, left_dtype(*output, attention.kernel));
  copy_rows(states, operand.dtype(), operand.at(0), operand.stride(), *attention.kernel.routines);
  const Problem problem = product(operand.view(states.rows, states.cols), {output},
                                  {reinterpret_cast<char*>(out), 4 * vocabulary()}, Dtype::float32);
  const OutputSearch::Call call{problem, outputs, soft_cap.value_or(0)};
  step.lap(&StepLog::other);
  if (is_draft && !outputs.empty()) {
    search->guess(call, step.executor);
  } else if (search && !outputs.empty() && states.rows <= kMostSearchedRows &&
             std::ranges::all_of(outputs, OutputSearch::serves)) {
    search->find(call, step.executor);
  } else {
    step.run(problem, &StepLog::output);
  }
  if (!soft_cap) return;
  step.executor.run_ranges(states.rows * vocabulary(), 1 << 15,
                           [&](Size begin, Size end, const Worker&) {
                             attention.routines.soft_cap(out + begin, end - begin, *soft_cap);
                           });
}

void LmHead::logits(std::span<const Sequence> sequences, float* out, Executor& executor,
                    StepLog* log) const {
  executor.as_team([&] {
    Step step(body.settings, executor, log);
    write_logits(sequences, out, {}, step);
  });
}

std::vector<Pick> LmHead::step(std::span<const Sequence> sequences, Executor& executor,
                               StepLog* log) const {
  Size rows = 0;
  for (const Sequence& sequence : sequences) rows += sequence.outputs;
  const Buffer logits(rows * vocabulary() * sizeof(float));
  std::vector<Output> outputs;
  for (const Sequence& sequence : sequences) {
    for (Size i = 0; i < sequence.outputs; ++i) {
      const std::span row(logits.data<float>() + outputs.size() * vocabulary(), vocabulary());
      const auto history = sequence.tokens.first(sequence.tokens.size() - sequence.outputs + i + 1);
      Output next{row, sequence.sampling, history};
      if (const Size choice = i - std::ssize(sequence.given); choice < 0) {
        next.given = sequence.given[i];
      } else if (!sequence.masks.empty()) {
        next.mask = sequence.masks.subspan(choice * mask_words(), mask_words());
      }
      if (!is_draft) next.top_logprobs = sequence.top_logprobs;
      outputs.push_back(next);
    }
  }
  std::vector<Pick> picks(outputs.size());
  const ModelRoutines& routines = model_routines(*cache_layout.kernel.routines);
  executor.as_team([&] {
    Step step(body.settings, executor, log);
    write_logits(sequences, logits.data<float>(), outputs, step);
    executor.run(std::ssize(outputs),
                 [&](Size i, const Worker&) { picks[i] = choose(outputs[i], routines); });
    step.lap(&StepLog::output);
  });
  return picks;
}

}  // namespace halftile
