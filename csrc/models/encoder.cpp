// There is no padding: the tokens of several texts are the rows of each product.
//
// With many texts, each thread takes a chunk of them through the whole model alone, so that its
// activations stay in its own caches and it never waits. What is too little for that, such as one
// query, makes a single pass in which the threads share each loop.
#include "models/encoder.h"

#include <cmath>
#include <cstring>
#include <optional>

#include "gemm/convert.h"
#include "gemm/policy.h"

namespace halftile {
namespace {

// Fewer would not repay reading the weights, and more would not stay in L2.
constexpr Size kChunkRows = 384;

// Consecutive texts.
struct Chunk {
  Size first_text = 0, texts = 0;
  Size first_token = 0, tokens = 0;
};

// They are about equal, and if every thread can have one, each gets as many.
std::vector<Chunk> chunks_of(const Texts& texts, Size threads) {
  const Size total = std::ssize(texts.tokens), fewest = ceil_div(total, kChunkRows);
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

// Takes chunks of up to `most_rows` tokens through the model, one after another.
class Pass : ModelPass {
 public:
  Pass(const Encoder& model, const Texts& texts, Size most_rows, Executor& executor, StepLog* log)
      : ModelPass(0, model.config.settings, 1, executor, log),
        model_(model),
        config_(model.config),
        texts_(texts),
        rounds_(model.kernel.a != Dtype::float32),
        stream_(most_rows, model.width(), Dtype::float32),
        narrow_(most_rows, model.width(), model.kernel.a),
        qkv_(most_rows + model.attention.overrun(), 3 * model.width(), model.kernel.a),
        hidden_(most_rows, model.layers[0].up.weight->rows(), model.kernel.a),
        scratch_(executor.threads()) {
    std::memset(qkv_.at(most_rows), 0, model.attention.overrun() * qkv_.view(0).row_stride);
  }

  void encode(const Chunk& chunk, float* out) {
    rows_ = chunk.tokens;
    starts_.assign(1, 0);
    for (const Size length : texts_.lengths.subspan(chunk.first_text, chunk.texts)) {
      starts_.push_back(starts_.back() + length);
    }
    const Activations& normed = rounds_ ? narrow_ : stream_;

    embed(texts_.tokens.subspan(chunk.first_token, rows_));
    for (const EncoderLayer& layer : model_.layers) {
      run(product(normed, layer.qkv, qkv_));
      attend();
      add_and_normalise(product(narrow_, layer.o, stream_), layer.attention_norm);

      Problem up = product(normed, layer.up, hidden_);
      const bool coarse = config_.may_round && config_.activation == Activation::gelu;
      up.activation = coarse ? Activation::gelu_coarse : config_.activation;
      run(up);
      add_and_normalise(product(hidden_, layer.down, stream_), layer.feed_forward_norm);
    }
    lap(&StepLog::other);
    executor_.run(chunk.texts, [&](Size text, const Worker&) {
      pool(starts_[text], starts_[text + 1], out + (chunk.first_text + text) * model_.columns());
    });
    lap(&StepLog::output);
  }

 private:
  void normalise(Size row, const LayerNorm& norm) const {
    float* const x = stream_.floats(row);
    model_.routines.layer_norm({x, model_.width(), norm.weight.data(), norm.bias.data(),
                                config_.epsilon, x, rounds_ ? narrow_.at(row) : nullptr});
  }

  void embed(std::span<const Token> tokens) {
    positions_.resize(rows_);
    for (Size text = 0, row = 0; row < rows_; ++text) {
      for (Size counted = config_.padding; row < starts_[text + 1]; ++row) {
        positions_[row] = tokens[row] == config_.padding ? config_.padding : ++counted;
      }
    }
    for_each_row([&](Size row) {
      const MatmulRoutines& routines = *model_.kernel.routines;
      const Size width = model_.width();
      char* const x = stream_.at(row);
      copy_rows(config_.words.block(tokens[row], 0, 1, width), Dtype::float32, x, 0, routines);
      const Source position{config_.positions.row(positions_[row]), 0};
      routines.finish(
          {width, {x, 0}, 1, nullptr, Activation::none, {}, position, {x, 0}, Dtype::float32}, 0,
          1);
      normalise(row, config_.embedding_norm);
    });
  }

  // From `qkv_` to `narrow_`. A text's heads are cut up only as far as the threads need.
  void attend() {
    const Size texts = std::ssize(starts_) - 1, heads = config_.heads;
    const Size parts = std::min(heads, ceil_div(4 * executor_.threads() - 3, texts));
    const Matrix all = qkv_.view(rows_), &table = config_.relative_bias;
    const Source bias{table.data ? table.data + table.cols / 2 * 4 : nullptr, table.row_stride};
    executor_.run(texts * parts, [&](Size task, const Worker& worker) {
      const Size text = task / parts, part = task % parts, row = starts_[text];
      model_.attention.attend(all.block(row, 0, starts_[text + 1] - row, all.cols),
                              heads * part / parts, heads * (part + 1) / parts, bias,
                              {narrow_.at(row), narrow_.view(0).row_stride},
                              scratch_[worker.slot()]);
    });
    lap(&StepLog::attention);
  }

  void add_and_normalise(Problem problem, const LayerNorm& norm) {
    problem.residual = {problem.out, problem.out_stride};
    run(problem);
    for_each_row([&](Size row) { normalise(row, norm); });
  }

  void pool(Size first, Size end, float* out) const {
    if (first + texts_.unpooled < end) first += texts_.unpooled;
    for (const Pooling pooling : config_.pooling) {
      const std::span vector(out, model_.width());
      out = std::copy_n(stream_.floats(first), model_.width(), out);
      if (pooling == Pooling::cls) continue;
      const auto fold = [&](auto combine) {
        for (Size row = first + 1; row < end; ++row) {
          std::transform(vector.begin(), vector.end(), stream_.floats(row), vector.begin(),
                         combine);
        }
      };
      if (pooling == Pooling::max) {
        fold([](float a, float b) { return std::max(a, b); });
        continue;
      }
      fold(std::plus());
      const float count = end - first;
      const float divisor = pooling == Pooling::mean ? count : std::sqrt(count);
      for (float& value : vector) value /= divisor;
    }
  }

  const Encoder& model_;
  const EncoderConfig& config_;
  const Texts& texts_;
  const bool rounds_;

  Activations stream_;  // the residual stream
  Activations narrow_;  // its rounded copy, and in turn the result of attention
  Activations qkv_, hidden_;
  std::vector<Size> starts_;     // the first row of each text, and then the end
  std::vector<Size> positions_;  // of each row
  std::vector<Buffer> scratch_;  // attention's, for each thread
};

const Multiplier& attention_kernel(const EncoderConfig& config) {
  const auto kernel = [&](Dtype dtype) {
    return choose_kernel(dtype, dtype, false, config.settings).kernel;
  };
  const bool rounds = config.may_round && config.words.cols / config.heads % 2 == 0 &&
                      kernel(Dtype::bfloat16)->a == Dtype::bfloat16;
  return *kernel(rounds ? Dtype::bfloat16 : Dtype::float32);
}

}  // namespace

Encoder::Encoder(EncoderConfig own_config, std::vector<EncoderLayer> own_layers)
    : config(std::move(own_config)),
      layers(std::move(own_layers)),
      kernel(attention_kernel(config)),
      routines(model_routines(*kernel.routines)),
      attention(kernel, config.heads, width() / config.heads) {}

Size Encoder::bytes() const {
  Size sum = 0;
  for (const Matrix& table : {config.words, config.positions}) sum += table.rows * table.row_stride;
  for (const EncoderLayer& layer : layers) {
    for (const Linear* p : {&layer.qkv, &layer.o, &layer.up, &layer.down}) {
      sum += p->weight->bytes();
    }
  }
  return sum;
}

void Encoder::encode(const Texts& texts, float* out, Executor& executor, StepLog* log) const {
  if (texts.lengths.empty()) return;
  const std::vector<Chunk> chunks = chunks_of(texts, executor.threads());
  const Size count = std::ssize(chunks), threads = executor.threads();

  if (count < 3 * threads && count % threads != 0) {
    const Chunk all{0, std::ssize(texts.lengths), 0, std::ssize(texts.tokens)};
    return executor.as_team(
        [&] { Pass(*this, texts, all.tokens, executor, log).encode(all, out); });
  }

  const Size most_rows = std::ranges::max(chunks, {}, &Chunk::tokens).tokens;
  std::atomic<Size> next = 0;
  executor.run(std::min(threads, count), [&](Size, const Worker& worker) {
    Executor alone(1, false, [&](double) { worker.checkpoint(); });
    Pass pass(*this, texts, most_rows, alone, worker.slot() == 0 ? log : nullptr);
    for (Size i; (i = next++) < count;) pass.encode(chunks[i], out);
  });
}

}  // namespace halftile
