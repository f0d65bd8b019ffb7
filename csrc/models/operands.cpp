#include "models/operands.h"

#include "gemm/policy.h"
#include "gemm/quantize.h"

namespace halftile {
namespace {

// Each piece loads and stores the sums of the whole result, which a narrower one would not repay.
constexpr Size kNarrowestPiece = 256;

// The columns of a piece. A thread's rows of the block's input and result are wanted for every
// piece, so they must last in L2 while one piece and its weights pass through.
Size piece_columns(const Problem& up, int threads) {
  const Size rows = ceil_div(up.m(), threads), item = 2 * up.bf16_terms;
  const Size lasting = rows * up.k() * (item + size_of(Dtype::float32));
  const Size column = rows * item + (up.operands + 1) * up.k() * size_of(up.weight_dtype());
  const Size widest = (caches.l2 * 7 / 8 - lasting) / column / kDepthUnit * kDepthUnit;
  if (rows <= 2 * kTileSide || widest < kNarrowestPiece || up.k() % kTileSide) return up.n();
  return std::min(up.n(), round_up(ceil_div(up.n(), ceil_div(up.n(), widest)), kDepthUnit));
}

}  // namespace

const Multiplier* tile_kernel(const Settings& settings) {
  return settings.backend <= Backend::native ? splitting_kernel(settings.max_isa) : nullptr;
}

// Float32 is split whatever its values. A term that is flushed to zero is below 2^-126, where a
// model's values are near one, and an infinity gives NaN here as it would in the next norm.
Operand::Operand(const Matrix& rows, const PackedWeight& by, int int8_terms,
                 const Transformer& model, const Multiplier& attention)
    : rows_(rows), int8_terms_(int8_terms) {
  const Dtype weights = by.panels().layout().dtype;
  if (weights == Dtype::int8) {
    kernel_ = newest_kernel(weights, weights, model.settings.max_isa);
  } else if (rows.dtype == Dtype::float32) {
    kernel_ = tile_kernel(model.settings);
    if (kernel_) bf16_terms_ = bf16_terms_for(model.float32_precision, weights);
  } else if (weights == Dtype::bfloat16 && attention.tiles) {
    kernel_ = tile_kernel(model.settings);
  }
}

void Operand::keep_in(Buffer& buffer) {
  if (kernel_->a != Dtype::int8) {
    const TileOrder order{rows_.rows, rows_.cols, bf16_terms_};
    tiles_ = order.at(buffer.reserve(order.bytes()));
    return;
  }
  const Size count = rows_.rows * int8_terms_;
  const Size stride = round_up(rows_.cols, kRotationBlock) | kCacheLine;
  codes_ = {buffer.reserve(count * (stride + sizeof(RowScale))), stride};
  scales_ = reinterpret_cast<RowScale*>(codes_.at(count, 0).data);
}

void Operand::store(Size row, const char* values) const {
  if (tiles_.data) {
    return kernel_->tiles->store_row(values, rows_.dtype, rows_.cols, tiles_.at(row, 0),
                                     bf16_terms_);
  }
  thread_local Buffer rotated;
  quantize_rows({values, rows_.dtype, 1, rows_.cols, 0, rows_.col_stride}, int8_terms_, *kernel_,
                codes_.at(row * int8_terms_, 0), scales_ + row * int8_terms_, rotated);
}

Problem Operand::product(const Linear& by, const Activations& to) const {
  Problem problem = halftile::product(rows_, by, {to.at(0), to.stride()}, to.dtype());
  problem.row_terms = int8_terms_;
  problem.bf16_terms = bf16_terms_;
  problem.adds_first = true;
  problem.a_tiles = tiles_.source();
  problem.a_scales = scales_;
  if (scales_) problem.a.data = codes_.data, problem.a.row_stride = codes_.stride;
  return problem;
}

// A later piece's sums go on from those that the earlier ones stored, so pieces change no bit.
void run_feed_forward_on_tiles(Problem up, Problem down, Buffer& buffer, Step& step) {
  const Size columns = up.n(), piece = piece_columns(up, step.executor.threads());
  const TileOrder order{up.m(), piece, up.bf16_terms};
  up.out_tiles = order.at(buffer.reserve(order.bytes()));
  up.out_dtype = Dtype::bfloat16;
  down.a_tiles = up.out_tiles.source();

  // The bias is the sums' first value, unless the residual is. Then it is added last.
  const float *const up_bias = up.bias, *const down_bias = down.bias;
  const Size biased = down.residual.data ? (columns - 1) / piece * piece : 0;
  for (Size first = 0; first < columns; first += piece) {
    down.a.cols = std::min(piece, columns - first);
    for (Weights& b : std::span(up.b, up.operands)) b.first_row = first, b.plain.rows = down.k();
    up.bias = up_bias ? up_bias + first : nullptr;
    step.run(up);

    down.b[0].first_col = first;
    down.bias = first == biased ? down_bias : nullptr;
    step.run(down);
    down.residual = {down.out, down.out_stride};
  }
}

}  // namespace halftile
