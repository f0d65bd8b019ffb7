#include "models/forward_pass.h"

#include <cmath>
#include <numbers>

#include "gemm/convert.h"
#include "gemm/policy.h"

namespace halftile {
namespace {

// Without VNNI, x86 has only seven bits for an int8 term, which is too few for the gate.
bool has_whole_bytes(const Settings& settings) {
  return newest_kernel(Dtype::int8, Dtype::int8, settings.max_isa)->a_levels >= 127;
}

Size last_kv_layer(const Transformer& model) {
  Size index = std::ssize(model.layers) - 1;
  while (model.layers[index].attention.kv_source == KvSource::earlier_layer) --index;
  return index;
}

Size operand_columns(const Layer& layer) {
  return std::max(layer.attention.o.inputs(), layer.attention.o.outputs());
}

Size intermediate_columns(const Layer& layer) {
  const Size columns = layer.feed_forward.down.inputs();
  return layer.per_layer ? std::max(columns, layer.per_layer->down.inputs()) : columns;
}

Size branch_columns(const Layer& layer) {
  const bool has_output_norm =
      layer.attention.norms.output || layer.feed_forward.norms.output || layer.per_layer;
  return has_output_norm ? layer.attention.o.outputs() : 0;
}

void read_row(const LookupTable& table, Size row, float* to, const MatmulRoutines& routines) {
  copy_rows(table.block(row, 0, 1, table.cols), Dtype::float32, reinterpret_cast<char*>(to), 0,
            routines);
}

const float* float_row(const SharedTable& table, Size row) {
  return table ? reinterpret_cast<const float*>(table->row(row)) : nullptr;
}

}  // namespace

ForwardPass::ForwardPass(const Transformer& model, Size most_rows, SelfAttention& attention,
                         Step& step)
    : model_(model),
      attention_(attention),
      step_(step),
      rounds_(attention.out_dtype != Dtype::float32),
      int8_terms_(model.int8_terms == Int8Terms::one ? 1 : 2),
      gates_in_one_term_(has_whole_bytes(model.settings)),
      last_kv_layer_(last_kv_layer(model)),
      stream_(most_rows, model.hidden_size(), Dtype::float32),
      operand_(most_rows, model.widest(operand_columns), attention.out_dtype),
      intermediate_(most_rows, model.widest(intermediate_columns), attention.out_dtype),
      branch_(most_rows, model.widest(branch_columns), Dtype::float32),
      per_layer_(most_rows,
                 model.embeddings.per_layer ? model.embeddings.per_layer->tokens->cols : 0,
                 Dtype::float32),
      rotations_(model, most_rows) {}

Matrix ForwardPass::run(std::vector<TokenSegment> segments) {
  segments_ = std::move(segments);
  embed();
  for (Size index = 0; index < std::ssize(model_.layers); ++index) {
    const Layer& layer = model_.layers[index];
    attend(index, layer.attention);
    if (rows_ == 0) break;
    feed_forward(layer.feed_forward);
    if (layer.per_layer) mix_in(index, *layer.per_layer);
    if (layer.output_scale) {
      settle_stream();
      step_.for_each_row(rows_, [&, scale = *layer.output_scale](Size row) {
        for (float& value : std::span(stream_.floats(row), model_.hidden_size())) value *= scale;
      });
    }
  }
  settle_stream();
  if (model_.final_norm) due_ = &*model_.final_norm;
  settle_stream();
  step_.lap(&StepLog::other);
  return stream_.view(rows_, model_.hidden_size());
}

void ForwardPass::embed() {
  const Embeddings& embeddings = model_.embeddings;
  inputs_.clear();
  for (const TokenSegment& segment : segments_) {
    Size counted = embeddings.padding.value_or(-1) + segment.position;
    for (Size i = 0; i < segment.rows(); ++i) {
      const Token token = segment.tokens[i];
      inputs_.push_back({.token = token,
                         .position = segment.position + i,
                         .learned_position = token == embeddings.padding ? token : ++counted,
                         .token_type = segment.second_text && i >= *segment.second_text,
                         .is_long = segment.is_long});
    }
  }
  rows_ = std::ssize(inputs_);

  // A packed table is slow to read, so even a few rows are shared among the threads.
  const auto* packed = std::get_if<SharedWeight>(&embeddings.tokens);
  const auto embed_row = [&](Size row) {
    const Row& input = inputs_[row];
    const std::span x(stream_.floats(row), model_.hidden_size());
    if (packed) {
      (*packed)->read_row(input.token, x.data());
    } else {
      read_row(*std::get<SharedTable>(embeddings.tokens), input.token, x.data(),
               *attention_.kernel.routines);
    }
    for (const float scale = embeddings.scale; float& value : x) value *= scale;
    const float* const position = float_row(embeddings.positions, input.learned_position);
    const float* const type = float_row(embeddings.token_types, input.token_type);
    if (position && type) {
      for (Size i = 0; i < std::ssize(x); ++i) x[i] += position[i] + type[i];
    } else if (const float* const added = position ? position : type) {
      for (Size i = 0; i < std::ssize(x); ++i) x[i] += added[i];
    }
    rotations_.set(row, input.position, input.is_long, attention_.routines);
  };
  if (packed) {
    step_.executor.run(rows_, [&](Size row, const Worker&) { embed_row(row); });
  } else {
    step_.for_each_row(rows_, embed_row);
  }
  due_ = embeddings.norm ? &*embeddings.norm : nullptr;
  if (embeddings.per_layer) embed_per_layer(*embeddings.per_layer);
}

// (norm(projection(x) / √hidden) + √size × the token's own row) / √2, for each layer's part.
void ForwardPass::embed_per_layer(const PerLayerEmbeddings& embeddings) {
  Problem projection = input_of({}, embeddings.projection, int8_terms_, operand_.storage())
                           .product(embeddings.projection, per_layer_);
  projection.scale = 1 / std::sqrt(static_cast<double>(model_.hidden_size()));
  step_.run(projection);

  const Size size = std::ssize(embeddings.norm.weight), columns = embeddings.tokens->cols;
  const float token_scale = std::sqrt(static_cast<double>(size));
  step_.for_each_row(rows_, [&](Size row) {
    std::vector<float> own(columns);
    read_row(*embeddings.tokens, inputs_[row].token, own.data(), *attention_.kernel.routines);
    float* const x = per_layer_.floats(row);
    for (Size i = 0; i < columns; i += size) {
      normalise(embeddings.norm, x + i, x + i, nullptr, attention_.routines);
    }
    for (Size i = 0; i < columns; ++i) {
      x[i] = (x[i] + own[i] * token_scale) * (std::numbers::sqrt2_v<float> / 2);
    }
  });
}

void ForwardPass::attend(Size layer, const AttentionBlock& block) {
  step_.run(input_of(block.norms, block.qkv, int8_terms_, operand_.storage())
                .product(block.qkv, attention_.qkv()));
  const bool outputs_only = layer == last_kv_layer_;
  attention_.attend({layer, block, segments_, rotations_, outputs_only, operand_});
  if (outputs_only) keep_outputs();
  if (rows_ == 0) return;
  step_.run(last_product(operand(operand_, block.o, 1), block.o, block.norms));
  end_block(block.norms);
}

void ForwardPass::feed_forward(const FeedForwardBlock& block) {
  // A fused product has one bias only.
  const bool gated = block.kind == FeedForward::gated, fused = gated && !block.up.bias;
  const Operand x = input_of(block.norms, block.up, fused && gates_in_one_term_ ? 1 : int8_terms_,
                             feed_forward_input_);
  const Problem down =
      last_product(operand(intermediate_, block.down, int8_terms_), block.down, block.norms);
  if (gated && !fused) {
    const Size cols = block.up.outputs();
    const Activations gates(rows_, cols, Dtype::float32), ups(rows_, cols, Dtype::float32);
    step_.run(x.product(*block.gate, gates));
    step_.run(x.product(block.up, ups));
    gate(gates, block.activation, {ups.at(0), ups.stride()}, cols);
    step_.run(down);
    return end_block(block.norms);
  }

  Problem up = x.product(fused ? *block.gate : block.up, intermediate_);
  if (fused) up.b[up.operands++] = block.up.weight->operand();
  up.activation = block.activation;
  if (x.is_in_tile_order() && up.n() % kTileSide == 0) {
    run_feed_forward_on_tiles(up, down, operand_.storage(), step_);
  } else {
    step_.run(up);
    step_.run(down);
  }
  end_block(block.norms);
}

void ForwardPass::mix_in(Size layer, const PerLayerBlock& block) {
  const Size cols = block.gate.outputs();
  const Activations gates(rows_, cols, Dtype::float32);
  step_.run(input_of(block.norms, block.gate, int8_terms_, operand_.storage())
                .product(block.gate, gates));
  gate(gates, block.activation, {per_layer_.at(0, layer * cols), per_layer_.stride()}, cols);
  step_.run(last_product(operand(intermediate_, block.down, int8_terms_), block.down, block.norms));
  end_block(block.norms);
}

// Drops the rows that no later layer reads.
void ForwardPass::keep_outputs() {
  Size first = 0;
  rows_ = 0;
  for (TokenSegment& segment : segments_) {
    const Size from = first + segment.first_output;
    for (Size i = 0; from != rows_ && i < segment.outputs; ++i) {
      stream_.move_row(from + i, rows_ + i);
      per_layer_.move_row(from + i, rows_ + i);
      rotations_.move_row(from + i, rows_ + i);
    }
    first += segment.rows();
    rows_ += segment.outputs;
    segment.tokens = segment.tokens.subspan(segment.first_output, segment.outputs);
    segment.position += std::exchange(segment.first_output, 0);
  }
}

Operand ForwardPass::operand(const Activations& x, const Linear& by, int int8_terms) const {
  return {x.view(rows_, by.inputs()), *by.weight, int8_terms, model_, attention_.kernel};
}

// The stream as a block's left operand. One pass gives each row the norm that is due, the block's
// input norm, its rounding, and the form that the kernel reads.
Operand ForwardPass::input_of(const BlockNorms& norms, const Linear& by, int int8_terms,
                              Buffer& room) {
  const bool is_stream = !norms.input && !rounds_;
  Operand input = operand(is_stream ? stream_ : operand_, by, int8_terms);
  const bool converts = input.needs_converting();
  if (converts) input.keep_in(room);
  const NormLayer* const due = std::exchange(due_, nullptr);
  if (is_stream && !converts && !due) return input;

  step_.for_each_row(rows_, [&](Size row) {
    thread_local Buffer passing;
    float* const x = stream_.floats(row);
    char* const to = is_stream  ? stream_.at(row)
                     : converts ? passing.reserve(operand_.stride())
                                : operand_.at(row);
    char* const narrow = rounds_ ? to : nullptr;
    if (due) normalise(*due, x, x, norms.input ? nullptr : narrow, attention_.routines);
    if (norms.input) {
      normalise(*norms.input, x, rounds_ ? nullptr : reinterpret_cast<float*>(to), narrow,
                attention_.routines);
    } else if (rounds_ && !due) {
      attention_.kernel.routines->narrow(stream_.at(row), to, model_.hidden_size());
    }
    if (converts) input.store(row, to);
  });
  return input;
}

// A block's result is added to the stream, by way of `branch_` if it has an output norm.
Problem ForwardPass::last_product(const Operand& x, const Linear& by,
                                  const BlockNorms& norms) const {
  Problem problem = x.product(by, norms.output ? branch_ : stream_);
  if (!norms.output) problem.residual = {problem.out, problem.out_stride};
  return problem;
}

void ForwardPass::end_block(const BlockNorms& norms) {
  if (norms.output) {
    step_.for_each_row(rows_, [&, &norm = *norms.output](Size row) {
      float* const x = stream_.floats(row);  // which takes the place of the norm's bias
      attention_.routines.rms_norm(
          {branch_.floats(row), model_.hidden_size(), norm.weight.data(), x, norm.epsilon, x});
    });
  }
  if (norms.sum) due_ = &*norms.sum;
}

// Applies the norm that is due, where no block's input follows.
void ForwardPass::settle_stream() {
  if (const NormLayer* const due = std::exchange(due_, nullptr)) {
    step_.for_each_row(rows_, [&](Size row) {
      normalise(*due, stream_.floats(row), stream_.floats(row), nullptr, attention_.routines);
    });
  }
}

// intermediate = activation(gates) * factors
void ForwardPass::gate(const Activations& gates, Activation activation, Source factors, Size cols) {
  const Epilogue rows{.cols = cols,
                      .sums = {gates.at(0), gates.stride()},
                      .scale = 1,
                      .bias = nullptr,
                      .activation = activation,
                      .factors = factors,
                      .residual = {},
                      .out = {intermediate_.at(0), intermediate_.stride()},
                      .dtype = intermediate_.dtype()};
  step_.for_each_row(rows_, [&](Size row) { attention_.kernel.routines->finish(rows, row, 1); });
}

}  // namespace halftile
