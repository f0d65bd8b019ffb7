// With many texts, each thread takes a chunk of them through the whole model alone, so that its
// activations stay in its own caches and it never waits. What is too little for that, such as one
// query, makes a single pass in which the threads share each loop.
#include "models/pooling_head.h"

#include <cmath>

#include "models/forward_pass.h"
#include "models/whole_text_attention.h"

namespace halftile {
namespace {

// Fewer would not repay reading the weights, and more would not stay in L2.
// Float32 that is split into terms has three times the bytes and six times the products.
Size chunk_rows(const Transformer& model) {
  return !model.may_round && tile_kernel(model.settings) ? 192 : 384;
}

// Consecutive texts.
struct Chunk {
  Size first_text = 0, texts = 0;
  Size first_token = 0, tokens = 0;
};

// They are about equal, and if every thread can have one, each gets as many.
std::vector<Chunk> chunks_of(const Texts& texts, Size rows, Size threads) {
  const Size total = std::ssize(texts.tokens), fewest = ceil_div(total, rows);
  const Size count = fewest < threads ? fewest : round_up(fewest, threads);
  std::vector<Chunk> chunks(1);
  for (const Size length : texts.lengths) {
    const Chunk last = chunks.back();
    const Size first = last.first_token + last.tokens;
    if (last.texts > 0 && (first + length / 2) * count > std::ssize(chunks) * total) {
      chunks.push_back({last.first_text + last.texts, 0, first, 0});
    }
    ++chunks.back().texts;
    chunks.back().tokens += length;
  }
  return chunks;
}

// A head that reads one token of a text spares the last layer all the others.
TokenSegment segment_of(const PoolingHead& head, const Texts& texts, Size text, Size first_token) {
  const Size length = texts.lengths[text];
  const auto is_only = [&](Pooling mode) { return head.pooling == std::vector{mode}; };
  Size first = texts.unpooled < length ? texts.unpooled : 0;
  if (is_only(Pooling::lasttoken)) first = length - 1;
  TokenSegment segment{.tokens = texts.tokens.subspan(first_token, length),
                       .position = 0,
                       .first_output = first,
                       .outputs = is_only(Pooling::cls) ? 1 : length - first,
                       .is_long = length > head.body.original_context().value_or(length)};
  if (texts.second_texts) segment.second_text = (*texts.second_texts)[text];
  return segment;
}

void pool(Pooling pooling, const Matrix& states, float* out) {
  const auto state = [&](Size row) { return reinterpret_cast<const float*>(states.row(row)); };
  const std::span vector(out, states.cols);
  std::copy_n(state(pooling == Pooling::lasttoken ? states.rows - 1 : 0), states.cols, out);
  if (pooling == Pooling::cls || pooling == Pooling::lasttoken) return;

  const auto fold = [&](auto combine) {
    for (Size row = 1; row < states.rows; ++row) {
      std::transform(vector.begin(), vector.end(), state(row), vector.begin(), combine);
    }
  };
  if (pooling == Pooling::max) return fold([](float a, float b) { return std::max(a, b); });
  fold(std::plus());
  const float count = states.rows;
  const float divisor = pooling == Pooling::mean ? count : std::sqrt(count);
  for (float& value : vector) value /= divisor;
}

// Takes chunks of up to `most_rows` tokens through the model, one after another.
class ChunkEncoder {
 public:
  ChunkEncoder(const PoolingHead& head, Size most_rows, Executor& executor, StepLog* log)
      : head_(head),
        step_(head.body.settings, executor, log),
        attention_(head.body, most_rows, step_),
        pass_(head.body, most_rows, attention_, step_) {}

  void encode(const Texts& texts, const Chunk& chunk, float* out) {
    std::vector<TokenSegment> segments;
    std::vector<Size> starts = {0};  // of each text's hidden states, and then their end
    for (Size i = 0, token = chunk.first_token; i < chunk.texts; ++i) {
      segments.push_back(segment_of(head_, texts, chunk.first_text + i, token));
      starts.push_back(starts.back() + segments.back().outputs);
      token += segments.back().rows();
    }
    const Matrix states = pass_.run(std::move(segments));
    step_.executor.run(chunk.texts, [&](Size i, const Worker&) {
      float* vector = out + (chunk.first_text + i) * head_.columns();
      for (const Pooling pooling : head_.pooling) {
        pool(pooling, states.block(starts[i], 0, starts[i + 1] - starts[i], states.cols), vector);
        vector += states.cols;
      }
    });
    step_.lap(&StepLog::output);
  }

 private:
  const PoolingHead& head_;
  Step step_;
  WholeTextAttention attention_;
  ForwardPass pass_;
};

}  // namespace

void PoolingHead::encode(const Texts& texts, float* out, Executor& executor, StepLog* log) const {
  if (texts.lengths.empty()) return;
  const std::vector<Chunk> chunks = chunks_of(texts, chunk_rows(body), executor.threads());
  const Size count = std::ssize(chunks), threads = executor.threads();

  if (count < 3 * threads && count % threads != 0) {
    const Chunk all{0, std::ssize(texts.lengths), 0, std::ssize(texts.tokens)};
    return executor.as_team(
        [&] { ChunkEncoder(*this, all.tokens, executor, log).encode(texts, all, out); });
  }

  const Size most_rows = std::ranges::max(chunks, {}, &Chunk::tokens).tokens;
  struct Lone {
    Lone(const PoolingHead& head, Size rows, const Worker& worker, StepLog* log)
        : alone(1, false, [&worker](double) { worker.checkpoint(); }),
          encoder(head, rows, alone, log) {}
    Executor alone;
    ChunkEncoder encoder;
  };
  std::vector<std::optional<Lone>> of_thread(threads);
  executor.run(count, [&](Size i, const Worker& worker) {
    std::optional<Lone>& own = of_thread[worker.slot()];
    if (!own) own.emplace(*this, most_rows, worker, worker.slot() == 0 ? log : nullptr);
    own->encoder.encode(texts, chunks[i], out);
  });
}

}  // namespace halftile
