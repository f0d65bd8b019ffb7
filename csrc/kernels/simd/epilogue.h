// The epilogue of routines.h, at this file's vector width.
#pragma once

#include "kernels/routines.h"
#include "kernels/simd/activations.h"

namespace halftile {
namespace {

// One vector of columns, with all that is the same for its rows.
template <Activation kActivation, int kTerms, class Lanes>
struct Columns {
  HALFTILE_INLINE Columns(const Epilogue& e, Size first, Lanes count)
      : at(4 * first), lanes(count) {
    scale = splat<Floats>(e.scale);
    bias = e.bias ? of_columns(e.bias) : -Floats{};  // adding -0 changes nothing, not even a sign
    if constexpr (kTerms > 0) {
      scale *= of_columns(e.sum_scales);
      factor_scale = e.factor_scales ? of_columns(e.factor_scales) : Floats{};
    }
  }

  HALFTILE_INLINE Floats finish(Source sums, Source factors, Source residual,
                                const RowScale* scales, Size row) const {
    Floats x = activate<kActivation>(multiply_add(real(sums, scales, row), scale, bias));
    if (factors.data)
      x *= kTerms ? real(factors, scales, row) * factor_scale : real(factors, scales, row);
    if (residual.data) x += load_part<Floats>(residual.at(row, at).data, 4 * lanes);
    return x;
  }

 private:
  HALFTILE_INLINE Floats of_columns(const float* values) const {
    return load_part<Floats>(reinterpret_cast<const char*>(values) + at, 4 * lanes);
  }

  HALFTILE_INLINE Floats real(Source sums, const RowScale* scales, Size row) const {
    if constexpr (kTerms == 0) return load_part<Floats>(sums.at(row, at).data, 4 * lanes);
    const auto term = [&](Size r) __attribute__((always_inline)) {
      const std::uint32_t offset = scales[r].offset;
      return convert<Floats>(as<Ints>(load_part<Words>(sums.at(r, at).data, 4 * lanes) - offset)) *
             scales[r].scale;
    };
    return kTerms == 1 ? term(row) : term(2 * row) + term(2 * row + 1);
  }

  Size at;
  Lanes lanes;
  Floats scale, bias, factor_scale{};
};

// The columns from `first` on, which are fewer than two vectors.
template <Activation kActivation, int kTerms>
[[gnu::noinline]] void finish_tail(const Epilogue& e, Size begin, Size end, Size first) {
  for (Size i = first; i < e.cols; i += kLanes) {
    const Size lanes = lesser<Size>(kLanes, e.cols - i);
    const Columns<kActivation, kTerms, Size> columns(e, i, lanes);
    for (Size row = begin; row < end; ++row) {
      const Floats x = columns.finish(e.sums, e.factors, e.residual, e.row_scales, row);
      char* const to = e.out.at(row, i * size_of(e.dtype)).data;
      e.dtype == Dtype::float32 ? store_part(to, x, 4 * lanes)
                                : store_part(to, narrow(x), 2 * lanes);
    }
  }
}

// Two vectors of columns, down some rows. The plain case gets a loop of its own.
template <Activation kActivation, int kTerms, bool kPlain>
HALFTILE_INLINE void finish_strip(const Epilogue& e, Size begin, Size end, Size first) {
  const Columns<kActivation, kTerms, Constant<kLanes>> left(e, first, {}),
      right(e, first + kLanes, {});
  const Source sums{e.sums.data, e.sums.stride};
  const Source factors = kPlain ? Source{} : Source{e.factors.data, e.factors.stride};
  const Source residual = kPlain ? Source{} : Source{e.residual.data, e.residual.stride};
  const RowScale* const scales = e.row_scales;
  const bool wide = !kPlain && e.dtype == Dtype::float32;
  const Size stride = e.out.stride;
  char* to = e.out.data + begin * stride + first * (wide ? 4 : 2);
  for (Size row = begin; row < end; ++row, to += stride) {
    const Floats x = left.finish(sums, factors, residual, scales, row);
    const Floats y = right.finish(sums, factors, residual, scales, row);
    if (wide) {
      store(to, x);
      store(to + kVectorBytes, y);
    } else {
      store(to, narrow(x, y));
    }
  }
}

template <Activation kActivation, int kTerms>
void finish_with(const Epilogue& e, Size first, Size rows) {
  const Size whole = e.cols / (2 * kLanes) * (2 * kLanes), end = first + rows;
  const Size band =
      whole <= 2 * kLanes ? rows : 4;  // so that wide rows are written nearly in order
  const bool plain = !e.factors.data && !e.residual.data && e.dtype != Dtype::float32;
  for (Size row = first; row < end; row += band) {
    for (Size i = 0; i < whole; i += 2 * kLanes) {
      if (plain) {
        finish_strip<kActivation, kTerms, true>(e, row, lesser(row + band, end), i);
      } else {
        finish_strip<kActivation, kTerms, false>(e, row, lesser(row + band, end), i);
      }
    }
  }
  if (whole < e.cols) finish_tail<kActivation, kTerms>(e, first, end, whole);
}

template <Activation kActivation>
constexpr void (*kFinishers[])(const Epilogue&, Size, Size) = {
    finish_with<kActivation, 0>, finish_with<kActivation, 1>, finish_with<kActivation, 2>};

void finish(const Epilogue& e, Size first, Size rows) {
  using enum Activation;
  static constexpr const decltype(kFinishers<none>)* kByActivation[] = {
      &kFinishers<none>,      &kFinishers<relu>, &kFinishers<gelu>,
      &kFinishers<gelu_tanh>, &kFinishers<silu>, &kFinishers<gelu_coarse>};
  (*kByActivation[static_cast<int>(e.activation)])[e.terms](e, first, rows);
}

}  // namespace
}  // namespace halftile
