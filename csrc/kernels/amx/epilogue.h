// Finishes a tile of sums a few rows at a time, while the tile unit multiplies the next. Between
// tiles it would leave the unit idle, and a GELU takes as long as a product 384 deep.
//
// The arithmetic is that of simd/epilogue.h, operation for operation, because an int8 product may
// run on either kind of kernel and must give the same bits.
#pragma once

#include "kernels/amx/terms.h"
#include "kernels/simd/activations.h"

namespace halftile {
namespace {

constexpr Size kSumsRowBytes = kTileSide * sizeof(float);

// A tile at the right edge, all at once. `row` is its first row in the result.
[[gnu::noinline]] void finish_ragged(const TileEpilogue& e, char* sums, Size row, Size rows,
                                     Size panel, Size cols, int int8_terms) {
  const auto rows_of = [&]<class Byte>(const Tiled<Byte>& all) {
    return Strided<Byte>{all.at(row, panel).data, all.row_stride};
  };
  for (Size r = 0; e.earlier.data && r < rows; ++r) {
    for (Size i = 0; i < kSumsRowBytes; i += kVectorBytes) {
      char* const at = sums + r * kSumsRowBytes + i;
      store(at, load<Floats>(at) + load<Floats>(rows_of(e.earlier).at(r, i).data));
    }
  }
  const Size col = panel * kTileSide;
  Epilogue last{cols,
                {sums, kSumsRowBytes},
                e.scale,
                e.bias ? e.bias + col : nullptr,
                e.activation,
                rows_of(e.factors),
                rows_of(e.residual),
                rows_of(e.out),
                e.dtype};
  if (int8_terms > 0) {
    Epilogue real = last;  // the factors are not integers, so they need a second pass
    real.terms = int8_terms;
    real.row_scales = e.row_scales + row * int8_terms;
    real.sum_scales = e.column_scales + col;
    real.factors = real.residual = {};
    real.out = {sums, kSumsRowBytes};
    real.dtype = Dtype::float32;
    e.finish_ragged(real, 0, rows);
    last.scale = 1;
    last.bias = nullptr;
    last.activation = Activation::none;
  }
  e.finish_ragged(last, 0, rows);
}

// kInt8Terms is the rows of integer sums for each row of the result, or zero for real sums.
template <Activation kActivation, int kInt8Terms>
class TileFinisher {
 public:
  static constexpr int kSumsPerRow = kInt8Terms == 2 ? 2 : 1;

  HALFTILE_INLINE TileFinisher(const TileEpilogue* epilogue, const char* sums)
      : e_(epilogue), tile_(sums) {}

  // The tile now holds these rows of sums. The one before it must have been finished.
  HALFTILE_INLINE void begin(Size first, Size count, Size panel) {
    row_ = first / kSumsPerRow;
    end_ = row_ + count / kSumsPerRow;
    sums_ = tile_;
    earlier_ = e_->earlier.at(row_, panel).data;
    factors_ = e_->factors.at(row_, panel).data;
    residual_ = e_->residual.at(row_, panel).data;
    out_ = e_->out.at(row_, panel).data;
    if (first > 0) return;
    HALFTILE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Size col = panel * kTileSide + v * kLanes;
      scale_[v] = splat<Floats>(e_->scale);
      if constexpr (kInt8Terms > 0) scale_[v] *= load<Floats>(e_->column_scales + col);
      bias_[v] = e_->bias ? load<Floats>(e_->bias + col) : -Floats{};  // -0 changes not even a sign
    }
  }

  // Up to this many more rows.
  HALFTILE_INLINE void finish(Size rows) {
    for (const Size end = lesser(row_ + rows, end_); row_ < end; ++row_) {
      finish_row();
      sums_ += kSumsPerRow * kSumsRowBytes;
    }
  }

 private:
  static constexpr int kVectors = kTileSide / kLanes;

  HALFTILE_INLINE Floats real_sums(int v) const {
    if constexpr (kInt8Terms == 0) return load<Floats>(sums_ + v * kVectorBytes);
    const auto term = [&](int t) __attribute__((always_inline)) {
      const RowScale& row = e_->row_scales[row_ * kInt8Terms + t];
      const Words sums = load<Words>(sums_ + t * kSumsRowBytes + v * kVectorBytes);
      return convert<Floats>(as<Ints>(sums - static_cast<std::uint32_t>(row.offset))) * row.scale;
    };
    return kInt8Terms == 1 ? term(0) : term(0) + term(1);
  }

  // Combines each vector with that of another matrix's row, if there is one, and moves on a row.
  HALFTILE_INLINE static void combine(Floats (&x)[kVectors], const char*& row, const Size& stride,
                                      const auto& operation) {
    if (!row) return;
    HALFTILE_UNROLL
    for (int v = 0; v < kVectors; ++v) x[v] = operation(x[v], load<Floats>(row + v * kVectorBytes));
    row += stride;
  }

  HALFTILE_INLINE void finish_row() {
    const TileEpilogue& e = *e_;
    const auto add = [](Floats a, Floats b) { return a + b; };
    Floats x[kVectors];
    HALFTILE_UNROLL
    for (int v = 0; v < kVectors; ++v) x[v] = real_sums(v);
    if constexpr (kInt8Terms == 0) combine(x, earlier_, e.earlier.row_stride, add);
    HALFTILE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      x[v] = activate<kActivation>(multiply_add(x[v], scale_[v], bias_[v]));
    }
    combine(x, factors_, e.factors.row_stride, [](Floats a, Floats b) { return a * b; });
    combine(x, residual_, e.residual.row_stride, add);

    const char* const next_panels = out_ + e.out.group_stride + kCacheLine - 1;
    __builtin_prefetch(next_panels, 0, 2);
    if (e.dtype == Dtype::float32) {
      __builtin_prefetch(next_panels + kCacheLine, 0, 2);
      HALFTILE_UNROLL
      for (int v = 0; v < kVectors; ++v) store(out_ + v * kVectorBytes, x[v]);
    } else {
      HALFTILE_UNROLL
      for (int v = 0; v < kVectors / 2; ++v) {
        store_terms(out_ + v * kVectorBytes, e.out.term_stride, kInt8Terms ? 1 : e.out_terms,
                    x[2 * v], x[2 * v + 1]);
      }
    }
    out_ += e.out.row_stride;
  }

  const TileEpilogue* const e_;
  const char* const tile_;
  Size row_ = 0, end_ = 0;
  const char *sums_ = nullptr, *earlier_ = nullptr, *factors_ = nullptr, *residual_ = nullptr;
  char* out_ = nullptr;  // these five are at `row_`
  Floats scale_[kVectors] = {}, bias_[kVectors] = {};
};

}  // namespace
}  // namespace halftile
