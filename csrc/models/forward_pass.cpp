#include "models/forward_pass.h"

#include <cmath>
#include <numbers>

#include "gemm/convert.h"
#include "gemm/policy.h"

namespace halftile {
namespace {

Problem in_one_term(Problem problem) {
  problem.row_terms = 1;
  return problem;
}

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

Matrix ForwardPass::run(std::vector<Segment> segments) {
  segments_ = std::move(segments);
  embed();
  for (Size index = 0; index < std::ssize(model_.layers); ++index) {
    const Layer& layer = model_.layers[index];
    attend(index, layer.attention);
    if (rows_ == 0) break;
    feed_forward(layer.feed_forward);
    if (layer.per_layer) mix_in(index, *layer.per_layer);
    if (layer.output_scale) {
      step_.for_each_row(rows_, [&, scale = *layer.output_scale](Size row) {
        for (float& value : std::span(stream_.floats(row), model_.hidden_size())) value *= scale;
      });
      operand_is_stream_ = false;
    }
  }
  if (model_.final_norm) {
    step_.for_each_row(rows_, [&](Size row) { normalise_stream(*model_.final_norm, row); });
  }
  step_.lap(&StepLog::other);
  return stream_.view(rows_, model_.hidden_size());
}

void ForwardPass::embed() {
  const Embeddings& embeddings = model_.embeddings;
  inputs_.clear();
  for (const Segment& segment : segments_) {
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
    if (embeddings.norm) normalise_stream(*embeddings.norm, row);
    rotations_.set(row, input.position, input.is_long);
  };
  if (packed) {
    step_.executor.run(rows_, [&](Size row, const Worker&) { embed_row(row); });
  } else {
    step_.for_each_row(rows_, embed_row);
  }
  operand_is_stream_ = embeddings.norm.has_value();
  if (embeddings.per_layer) embed_per_layer(*embeddings.per_layer);
}

// (norm(projection(x) / √hidden) + √size × the token's own row) / √2, for each layer's part.
void ForwardPass::embed_per_layer(const PerLayerEmbeddings& embeddings) {
  Problem projection = product(input_of({}), embeddings.projection, per_layer_);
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
  step_.run(product(input_of(block.norms), block.qkv, attention_.qkv()));
  const bool outputs_only = layer == last_kv_layer_;
  attention_.attend({layer, block, segments_, rotations_, outputs_only, operand_});
  if (outputs_only) keep_outputs();
  if (rows_ > 0) add_to_stream(in_one_term(product(operand_, block.o, stream_)), block.norms);
}

void ForwardPass::feed_forward(const FeedForwardBlock& block) {
  const Activations& x = input_of(block.norms);
  if (block.kind == FeedForward::plain) {
    Problem up = product(x, block.up, intermediate_);
    up.activation = block.activation;
    step_.run(up);
  } else if (!block.up.bias) {
    Problem both = product(x, *block.gate, intermediate_);
    both.b[both.operands++] = block.up.weight->operand();
    both.activation = block.activation;
    step_.run(gates_in_one_term_ ? in_one_term(both) : both);
  } else {  // A fused product has one bias only.
    const Size cols = block.up.outputs();
    const Activations gates(rows_, cols, Dtype::float32), ups(rows_, cols, Dtype::float32);
    step_.run(product(x, *block.gate, gates));
    step_.run(product(x, block.up, ups));
    gate(gates, block.activation, {ups.at(0), ups.stride()}, cols);
  }
  add_to_stream(product(intermediate_, block.down, stream_), block.norms);
}

void ForwardPass::mix_in(Size layer, const PerLayerBlock& block) {
  const Size cols = block.gate.outputs();
  const Activations gates(rows_, cols, Dtype::float32);
  step_.run(product(input_of(block.norms), block.gate, gates));
  gate(gates, block.activation, {per_layer_.at(0, layer * cols), per_layer_.stride()}, cols);
  add_to_stream(product(intermediate_, block.down, stream_), block.norms);
}

// Drops the rows that no later layer reads.
void ForwardPass::keep_outputs() {
  Size first = 0;
  rows_ = 0;
  for (Segment& segment : segments_) {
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

// The stream as a block's left operand: through its input norm, and rounded.
const Activations& ForwardPass::input_of(const BlockNorms& norms) {
  if (norms.input) {
    step_.for_each_row(rows_, [&](Size row) {
      normalise(*norms.input, stream_.floats(row), rounds_ ? nullptr : operand_.floats(row),
                rounds_ ? operand_.at(row) : nullptr, attention_.routines);
    });
  } else if (!rounds_) {
    return stream_;
  } else if (!operand_is_stream_) {
    step_.for_each_row(rows_, [&](Size row) {
      attention_.kernel.routines->narrow(stream_.at(row), operand_.at(row), model_.hidden_size());
    });
  }
  return operand_;
}

// Ends a block with `problem`, its last product, whose result is bound for the stream.
void ForwardPass::add_to_stream(Problem problem, const BlockNorms& norms) {
  if (norms.output) {
    problem.out = branch_.at(0);
    problem.out_stride = branch_.stride();
    step_.run(problem);
    step_.for_each_row(rows_, [&, &norm = *norms.output](Size row) {
      float* const x = stream_.floats(row);  // which takes the place of the norm's bias
      attention_.routines.rms_norm(
          {branch_.floats(row), model_.hidden_size(), norm.weight.data(), x, norm.epsilon, x});
    });
  } else {
    problem.residual = {problem.out, problem.out_stride};
    step_.run(problem);
  }
  if (norms.sum) step_.for_each_row(rows_, [&](Size row) { normalise_stream(*norms.sum, row); });
  operand_is_stream_ = norms.sum.has_value();
}

// Leaves the rounded copy in `operand_` too, for a block that has no input norm.
void ForwardPass::normalise_stream(const NormLayer& norm, Size row) const {
  float* const x = stream_.floats(row);
  normalise(norm, x, x, rounds_ ? operand_.at(row) : nullptr, attention_.routines);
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

Problem ForwardPass::product(const Activations& x, const Linear& by, const Activations& to) const {
  const Problem problem =
      halftile::product(x.view(rows_, by.inputs()), by, {to.at(0), to.stride()}, to.dtype());
  return model_.int8_terms == Int8Terms::one ? in_one_term(problem) : problem;
}

}  // namespace halftile
