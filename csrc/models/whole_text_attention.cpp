#include "models/whole_text_attention.h"

#include "gemm/policy.h"

namespace halftile {
namespace {

// BF16 only where the CPU multiplies it, and where each head is whole words of two values.
const Multiplier& attention_kernel(const Transformer& model) {
  const auto kernel = [&](Dtype dtype) {
    return choose_kernel(dtype, dtype, false, model.settings).kernel;
  };
  const auto is_even = [](const Layer& layer) { return layer.attention.head_size % 2 == 0; };
  const bool rounds = model.may_round && std::ranges::all_of(model.layers, is_even) &&
                      kernel(Dtype::bfloat16)->a == Dtype::bfloat16;
  return *kernel(rounds ? Dtype::bfloat16 : Dtype::float32);
}

bool needs_preparing(const AttentionBlock& block) {
  return block.positions == Positions::rotary || block.kv_source != KvSource::own || block.q_norm ||
         block.k_norm || block.v_norm;
}

Size qkv_columns(const Layer& layer) { return layer.attention.qkv_columns(); }

}  // namespace

WholeTextAttention::WholeTextAttention(const Transformer& model, Size most_rows, Step& step)
    : SelfAttention(attention_kernel(model), attention_kernel(model).a),
      step_(step),
      qkv_(most_rows + TextAttention::overrun(kernel), model.widest(qkv_columns), kernel.a),
      scratch_(step.executor.threads()) {
  std::memset(qkv_.at(most_rows), 0, TextAttention::overrun(kernel) * qkv_.stride());
  if (kernel.a != Dtype::float32 &&
      std::ranges::any_of(model.layers, needs_preparing, &Layer::attention)) {
    wide_.emplace(most_rows, model.widest(qkv_columns), Dtype::float32);
  }
}

void WholeTextAttention::attend(const Call& call) {
  const AttentionBlock& block = call.block;
  struct Text {
    Size row, length;
    TextAttention::Range queries;
    Size out_row;
  };
  std::vector<Text> texts;
  Size rows = 0, out_rows = 0;
  for (const TokenSegment& segment : call.segments) {
    const Size first = call.outputs_only ? segment.first_output : 0;
    const Size count = call.outputs_only ? segment.outputs : segment.rows();
    texts.push_back({rows, segment.rows(), {first, first + count}, out_rows});
    rows += segment.rows();
    out_rows += count;
  }

  if (wide_ || needs_preparing(block)) {
    step_.for_each_row(rows, [&](Size row) {
      for (Size head = 0; head < block.kv_heads; ++head) prepare_group(call, row, head);
      if (wide_) kernel.routines->narrow(wide_->at(row), qkv_.at(row), block.qkv_columns());
    });
    step_.lap(&StepLog::other);
  }

  // A text is cut up only as far as the threads need: by heads, and then into runs of queries, each
  // of which packs the keys and values again.
  constexpr Size kFewestQueries = 32;
  const TextAttention attention(kernel, block);
  const Size count = std::ssize(texts), wanted = ceil_div(4 * step_.executor.threads() - 3, count);
  const Size parts = std::min(block.heads, wanted);
  const Size runs = std::clamp<Size>(out_rows / (count * kFewestQueries), 1, wanted / parts);
  step_.executor.run(count * parts * runs, [&](Size task, const Worker& worker) {
    const Text& text = texts[task / (parts * runs)];
    const Size part = task / runs % parts, run = task % runs;
    const Size queries = text.queries.end - text.queries.first;
    const Size first = queries * run / runs, end = queries * (run + 1) / runs;
    attention.attend(qkv_.view(0, 0).block(text.row, 0, text.length, block.qkv_columns()),
                     {text.queries.first + first, text.queries.first + end},
                     {block.heads * part / parts, block.heads * (part + 1) / parts},
                     {call.out.at(text.out_row + first), call.out.stride()},
                     scratch_[worker.slot()]);
  });
  step_.lap(&StepLog::attention);
}

}  // namespace halftile
