#include "models/decoder.h"

#include <cmath>
#include <cstring>

#include "gemm/policy.h"
#include "models/attention_tasks.h"

namespace halftile {
namespace {

// More rows than this need so many panels between them that a search gains nothing.
constexpr Size kMostSearchedRows = 4;

// Quantized weights take float32, since their rows are rounded in a way of their own.
Dtype left_type(const PackedWeight& weight, const Multiplier& kernel) {
  return weight.scales().empty() ? kernel.a : Dtype::float32;
}

// Against int8 weights, a row in one term costs half as much as in two. Most products can afford
// that. The others feed the cache or the logits, or read the feed-forward layer's large outliers.
Problem in_one_term(Problem problem) {
  problem.row_terms = 1;
  return problem;
}

// Without VNNI, x86 has only seven bits for a term, which is too few for the gate.
bool has_whole_bytes(const Settings& settings) {
  return newest_kernel(Dtype::int8, Dtype::int8, settings.max_isa)->a_levels >= 127;
}

Size total(std::span<const Feed> feeds, auto count) {
  Size sum = 0;
  for (const Feed& feed : feeds) sum += std::invoke(count, feed);
  return sum;
}

// One pass through the layers. The tokens of all the feeds are the rows of each product.
class Pass : public ModelPass {
 public:
  Pass(const Decoder& model, std::span<const Feed> feeds, Executor& executor, StepLog* log)
      : ModelPass(total(feeds, &Feed::count), model.config.settings, model.config.is_draft ? 1 : 2,
                  executor, log),
        model_(model),
        config_(model.config),
        feeds_(feeds),
        stream_(rows_, model.width(), Dtype::float32),
        normed_(rows_, model.width(), model.row_type),
        qkv_(rows_, model.layers[0].qkv.weight->rows(), Dtype::float32),
        attended_(rows_, model.layers[0].o.weight->cols(), model.row_type),
        hidden_(rows_, model.layers[0].down.weight->cols(), model.row_type),
        branch_(model.layers[0].after_attention_norm.empty() ? 0 : rows_, model.width(),
                Dtype::float32),
        angles_(rows_, 2 * config_.head_size, Dtype::float32),
        states_(total(feeds, &Feed::outputs), model.width(),
                left_type(*model.output, model.kernel)),
        tasks_(model.attention, executor) {
    for (const Feed& feed : feeds) feed.cache->reserve(std::ssize(feed.tokens));
  }

  // Leaves the final state of each output in a row of `states_`.
  void run_layers() {
    embed();
    for (Size index = 0; index < std::ssize(model_.layers); ++index) {
      const DecoderLayer& layer = model_.layers[index];
      const bool last = &layer == &model_.layers.back();

      normalise(layer.attention_norm, normed_);
      run(product(normed_, layer.qkv, qkv_));
      rotate_and_store(layer, index);
      attend(layer, index, last);
      if (last) keep_outputs();
      if (rows_ == 0) return;
      add_to_stream(in_one_term(product(attended_, layer.o, stream_)), layer.after_attention_norm);

      normalise(layer.feed_forward_norm, normed_);
      gate(layer);
      add_to_stream(product(hidden_, layer.down, stream_), layer.after_feed_forward_norm);
    }
    normalise(model_.final_norm, states_);
  }

  // Given `outputs`, only the logits that their choices depend on need be true.
  void write_logits(float* out, std::span<const Output> outputs = {}) {
    if (rows_ == 0) return;
    const Size vocabulary = model_.vocabulary();
    Problem problem = product(states_, {model_.output, {}}, stream_);
    problem.out = reinterpret_cast<char*>(out);
    problem.out_stride = vocabulary * sizeof(float);
    const auto is_served = [](const Output& x) { return OutputSearch::serves(*x.sampling); };
    lap(&StepLog::other);
    if (config_.is_draft && !outputs.empty()) {
      model_.search->guess({problem, outputs, config_.logit_cap}, executor_);
    } else if (model_.search && !outputs.empty() && rows_ <= kMostSearchedRows &&
               std::ranges::all_of(outputs, is_served)) {
      model_.search->find({problem, outputs, config_.logit_cap}, executor_);
    } else {
      run(problem, &StepLog::output);
    }
    if (config_.logit_cap == 0) return;
    executor_.run_ranges(rows_ * vocabulary, 1 << 15, [&](Size begin, Size end, const Worker&) {
      model_.routines.soft_cap(out + begin, end - begin, config_.logit_cap);
    });
  }

 private:
  void embed() {
    std::vector<std::pair<Token, Size>> inputs;
    for (const Feed& feed : feeds_) {
      for (Size p = feed.first; p < std::ssize(feed.tokens); ++p) {
        inputs.emplace_back(feed.tokens[p], p);
      }
    }
    const Size half = config_.head_size / 2;
    executor_.run(rows_, [&](Size row, const Worker&) {
      const auto [token, position] = inputs[row];
      const std::span x(stream_.floats(row), model_.width());
      model_.embeddings->read_row(token, x.data());
      for (float& value : x) value *= config_.embedding_scale;
      for (const bool sliding : {false, true}) {
        float* const cosines = angles_.floats(row, sliding * config_.head_size);
        for (Size i = 0; i < std::ssize(config_.frequencies[sliding]); ++i) {
          const float angle = position * config_.frequencies[sliding][i];
          cosines[i] = std::cos(angle);
          cosines[half + i] = std::sin(angle);
        }
      }
    });
  }

  Norm norm_of(const float* x, const std::vector<float>& weight) const {
    return {x, std::ssize(weight), weight.data(), nullptr, config_.epsilon, nullptr};
  }

  void normalise(const std::vector<float>& weight, const Activations& to) {
    for_each_row([&](Size row) {
      Norm norm = norm_of(stream_.floats(row), weight);
      if (to.view(0).dtype == Dtype::float32) {
        norm.wide = to.floats(row);
      } else {
        norm.narrow = to.at(row);
      }
      model_.routines.rms_norm(norm);
    });
  }

  // Adds a product to the residual stream, through a norm if there is one.
  void add_to_stream(Problem problem, const std::vector<float>& norm_weight) {
    if (norm_weight.empty()) {
      problem.residual = {problem.out, problem.out_stride};
      return run(problem);
    }
    problem.out = branch_.at(0);
    run(problem);
    for_each_row([&](Size row) {
      Norm norm = norm_of(branch_.floats(row), norm_weight);
      norm.bias = norm.wide = stream_.floats(row);
      model_.routines.rms_norm(norm);
    });
  }

  void gate(const DecoderLayer& layer) {
    if (layer.up.bias.empty()) {
      Problem problem = product(normed_, layer.gate, hidden_);
      if (model_.gates_in_one_term) problem = in_one_term(problem);
      problem.b[problem.operands++] = layer.up.weight->operand();
      problem.activation = config_.activation;
      return run(problem);
    }
    // A fused product has one bias only.
    const Size cols = layer.up.weight->rows();
    const Activations gates(rows_, cols, Dtype::float32), ups(rows_, cols, Dtype::float32);
    run(product(normed_, layer.gate, gates));
    run(product(normed_, layer.up, ups));
    for_each_row([&](Size row) {
      model_.kernel.routines->finish({cols,
                                      {gates.at(row), 0},
                                      1,
                                      nullptr,
                                      config_.activation,
                                      {ups.at(row), 0},
                                      {},
                                      {hidden_.at(row), 0},
                                      model_.row_type},
                                     0, 1);
    });
  }

  Size offset_of(Size layer, Size head) const {
    return (layer * config_.kv_heads + head) * model_.attention.span_bytes();
  }

  void rotate(Size row, Size head, const std::vector<float>& norm_weight, bool sliding) const {
    const Size size = config_.head_size;
    float* const x = qkv_.floats(row, head * size);
    if (!norm_weight.empty()) {
      Norm norm = norm_of(x, norm_weight);
      norm.wide = x;
      model_.routines.rms_norm(norm);
    }
    const float* const cosines = angles_.floats(row, sliding * size);
    model_.routines.rotate(x, cosines, cosines + size / 2, size / 2);
  }

  // A task takes whole groups of positions, since those of a group share words in the cache.
  void rotate_and_store(const DecoderLayer& layer, Size index) {
    struct Group {
      const KvCache* cache;
      Size row, position, count;
    };
    std::vector<Group> groups;
    Size row = 0;
    for (const Feed& feed : feeds_) {
      for (Size p = feed.first, count; p < std::ssize(feed.tokens); p += count, row += count) {
        count = std::min(kPositionUnit - p % kPositionUnit, std::ssize(feed.tokens) - p);
        groups.push_back({feed.cache, row, p, count});
      }
    }
    const Size heads = config_.heads, kv_heads = config_.kv_heads, size = config_.head_size;
    const auto task = [&](Size i, const Worker&) {
      const auto [cache, first, position, count] = groups[i / kv_heads];
      const Size head = i % kv_heads, sharers = heads / kv_heads;
      for (Size r = first; r < first + count; ++r) {
        for (Size q = head * sharers; q < (head + 1) * sharers; ++q) {
          rotate(r, q, layer.q_norm, layer.window > 0);
        }
        rotate(r, heads + head, layer.k_norm, layer.window > 0);
      }
      const Matrix all = qkv_.view(rows_);
      model_.attention.store(all.block(first, (heads + head) * size, count, size),
                             all.block(first, (heads + kv_heads + head) * size, count, size),
                             position,
                             cache->spans()[position / Attention::kSpan] + offset_of(index, head));
    };
    executor_.run(std::ssize(groups) * kv_heads, task);
  }

  // The last layer has stored every row's keys and values, and needs no more of the other rows.
  void attend(const DecoderLayer& layer, Size index, bool outputs_only) {
    lap(&StepLog::other);
    const Size sharers = config_.heads / config_.kv_heads, size = config_.head_size;
    Size from = 0, to = 0;
    for (const Feed& feed : feeds_) {
      const Size count = outputs_only ? feed.outputs : feed.count();
      from += feed.count() - count;
      for (Size head = 0; count > 0 && head < config_.kv_heads; ++head) {
        tasks_.begin_head(feed.cache->spans(), offset_of(index, head));
        for (Size i = 0; i < count; ++i) {
          const Size end = std::ssize(feed.tokens) - count + i + 1;
          const Size first = layer.window ? std::max<Size>(end - layer.window, 0) : 0;
          for (Size q = head * sharers; q < (head + 1) * sharers; ++q) {
            tasks_.add(
                {qkv_.floats(from + i, q * size), attended_.at(to + i, q * size), first, end});
          }
        }
      }
      from += count;
      to += count;
    }
    tasks_.run();
    lap(&StepLog::attention);
  }

  void keep_outputs() {
    Size end = 0;
    rows_ = 0;
    for (const Feed& feed : feeds_) {
      end += feed.count();
      for (Size row = end - feed.outputs; row < end; ++row) {
        std::memmove(stream_.at(rows_++), stream_.at(row), model_.width() * sizeof(float));
      }
    }
  }

  const Decoder& model_;
  const DecoderConfig& config_;
  std::span<const Feed> feeds_;

  Activations stream_;  // the residual stream
  Activations normed_, qkv_, attended_, hidden_;
  Activations branch_;  // a product on its way to a norm and then the stream
  Activations angles_;  // cosines and sines, for layers without a window and with one
  Activations states_;  // of the outputs, for the output layer
  AttentionTasks tasks_;
};

const Multiplier& attention_kernel(const DecoderConfig& config) {
  const Dtype dtype = config.may_round ? Dtype::bfloat16 : Dtype::float32;
  return *choose_kernel(dtype, dtype, false, config.settings).kernel;
}

}  // namespace

Decoder::Decoder(DecoderConfig own_config, SharedWeight own_embeddings,
                 std::vector<DecoderLayer> own_layers, std::vector<float> own_norm,
                 SharedWeight own_output, std::shared_ptr<const OutputSearch> own_search)
    : config(std::move(own_config)),
      embeddings(std::move(own_embeddings)),
      layers(std::move(own_layers)),
      final_norm(std::move(own_norm)),
      output(std::move(own_output)),
      search(std::move(own_search)),
      kernel(attention_kernel(config)),
      routines(model_routines(*kernel.routines)),
      row_type(left_type(*layers[0].qkv.weight, kernel)),
      gates_in_one_term(has_whole_bytes(config.settings)),
      attention(kernel, config.head_size, row_type, config.query_scale, config.attention_cap) {}

Decoder Decoder::with_search(Executor& executor) const {
  return {config, embeddings,
          layers, final_norm,
          output, std::make_shared<OutputSearch>(*output, config.settings, executor)};
}

Decoder Decoder::with_draft_layer(Size index, Executor& executor) const {
  DecoderConfig own_config = config;
  own_config.is_draft = true;
  std::vector<DecoderLayer> own_layers = layers;
  Buffer buffer;
  for (const auto projection : DecoderLayer::kProjections) {
    SharedWeight& weight = (own_layers[index].*projection).weight;
    const Size rows = weight->rows(), cols = weight->cols();
    float* const values = buffer.reserve<float>(rows * cols);
    executor.run_ranges(rows, 64, [&](Size begin, Size end, const Worker&) {
      weight->read_rows(begin, end - begin, values + begin * cols);
    });
    const Matrix matrix{buffer.data(), Dtype::float32, rows, cols, 4 * cols, 4};
    weight = std::make_shared<PackedWeight>(matrix, Format::int4, config.settings, executor);
  }
  return {own_config, embeddings, std::move(own_layers), final_norm, output, search};
}

Size Decoder::layer_bytes() const {
  Size sum = 0;
  for (const DecoderLayer& layer : layers) {
    for (const auto projection : DecoderLayer::kProjections)
      sum += (layer.*projection).weight->bytes();
  }
  return sum;
}

Size Decoder::bytes() const {
  return layer_bytes() + output->bytes() + (embeddings == output ? 0 : embeddings->bytes()) +
         (search ? search->bytes() : 0);
}

KvCache Decoder::new_cache() const {
  return KvCache(std::ssize(layers) * config.kv_heads * attention.span_bytes());
}

void Decoder::logits(std::span<const Feed> feeds, float* out, Executor& executor,
                     StepLog* log) const {
  executor.as_team([&] {
    Pass pass(*this, feeds, executor, log);
    pass.run_layers();
    pass.write_logits(out);
  });
}

std::vector<Pick> Decoder::step(std::span<const Feed> feeds, Executor& executor,
                                StepLog* log) const {
  const Buffer logits(total(feeds, &Feed::outputs) * vocabulary() * sizeof(float));
  std::vector<Output> outputs;
  for (const Feed& feed : feeds) {
    for (Size later = feed.outputs - 1; later >= 0; --later) {
      const std::span row(logits.data<float>() + outputs.size() * vocabulary(), vocabulary());
      outputs.push_back({row, feed.sampling, feed.tokens.first(feed.tokens.size() - later)});
    }
  }
  std::vector<Pick> picks(outputs.size());
  executor.as_team([&] {
    Pass pass(*this, feeds, executor, log);
    pass.run_layers();
    pass.write_logits(logits.data<float>(), outputs);
    executor.run(std::ssize(outputs), [&](Size i, const Worker&) {
      picks[i] = outputs[i].sampling->choose(outputs[i].logits, outputs[i].history, routines);
    });
    pass.lap(&StepLog::output);
  });
  return picks;
}

}  // namespace halftile
