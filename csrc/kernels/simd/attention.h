// The parts of attention that are not products: filling the panels, the softmax, and its division.
#pragma once

#include "kernels/simd/softmax.h"

namespace halftile {
namespace {

void store_keys(const PanelRows& keys) {
  const auto [from, stride, first, rows, cols, dtype, nr, target, panel_stride] = keys;
  for (Size r = 0; r < rows; ++r) {
    const char* const key = from + r * stride;
    char* to = target + (first + r) / nr * panel_stride + (first + r) % nr * 4;
    const auto scatter = [&](auto words, Size count) {
      for (Size w = 0; w < count; ++w, to += 4 * nr) store<std::uint32_t>(to, words[w]);
    };
    for_each_vector(cols, [&](Size i, auto lanes) {
      const Floats x = load_part<Floats>(key + 4 * i, 4 * lanes);
      if (dtype == Dtype::float32) return scatter(as<Words>(x), lanes);
      scatter(as<Vector<std::uint32_t, kLanes / 2>>(narrow(x)), ceil_div(lanes, 2));
    });
  }
}

void store_values(const PanelRows& values) {
  const auto [from, stride, first, rows, cols, dtype, nr, target, panel_stride] = values;
  const Size per_word = 4 / size_of(dtype), word_row = 4 * nr, end = first + rows;
  for (Size col = 0; col < round_up(cols, nr); col += kLanes) {
    char* const column = target + col / nr * panel_stride + col % nr * 4;
    const Size lanes = greater<Size>(cols - col, 0);
    const auto value = [&](Size position) {
      if (position >= end || lanes == 0) return Floats{};
      const char* const at = from + (position - first) * stride + 4 * col;
      return lanes >= kLanes ? load<Floats>(at) : load_part<Floats>(at, 4 * lanes);
    };
    for (Size word = first / per_word; word < round_up(end, kPositionUnit) / per_word; ++word) {
      char* const to = column + word * word_row;
      if (dtype == Dtype::float32) {
        store(to, value(word));
      } else {
        const Words even =
            2 * word < first ? load<Words>(to) & 0xffff : rounded_bits(value(2 * word)) >> 16;
        store(to, even | (rounded_bits(value(2 * word + 1)) & 0xffff0000));
      }
    }
  }
}

// One row in two passes, with its largest score subtracted.
template <Dtype kDtype>
[[gnu::noinline]] SoftmaxTotals shifted_softmax(const Softmax& strip, Size row) {
  constexpr Size kStep = 2 * kLanes, kBytes = size_of(kDtype);
  float* const scores = reinterpret_cast<float*>(strip.scores.at(row, 0).data);
  char* const weights = strip.weights.at(row, 0).data;
  const Size first = strip.seen[row].first, end = strip.seen[row].end;
  const Size begin = first / kStep * kStep, stop = round_up(end, kStep);

  float scale = strip.scale;
  if (strip.soft_cap != 0 || strip.bias) {
    for_each_vector(end - first, [&, cap = strip.soft_cap](Size i, auto lanes) {
      Floats x = load_part<Floats>(scores + first + i, 4 * lanes) * scale;
      if (cap != 0) x = softly_capped(x, cap);
      if (strip.bias) x += load_part<Floats>(strip.bias - row + first + i, 4 * lanes);
      store_part(scores + first + i, x, 4 * lanes);
    });
    scale = 1;
  }
  const auto mask = [&](Size i) {
    store(scores + i, only_lanes(load<Floats>(scores + i), first - i, end - i));
  };
  if (begin < first) mask(begin), mask(begin + kLanes);
  if (stop > end) mask(stop - kStep), mask(stop - kLanes);

  Floats top = splat<Floats>(kMinusInfinity);
  for (Size i = begin; i < stop; i += kStep) {
    top = greater(greater(load<Floats>(scores + i), load<Floats>(scores + i + kLanes)), top);
  }
  const float largest = largest_of(top), to_binary = scale * kLog2OfE;

  Floats sums{};
  for (Size i = begin; i < stop; i += kStep) {
    const Floats low = power_of_two((load<Floats>(scores + i) - largest) * to_binary);
    const Floats high = power_of_two((load<Floats>(scores + i + kLanes) - largest) * to_binary);
    sums += low + high;
    store_weights<kDtype>(weights, i, low, high);
  }
  __builtin_memset(weights, 0, begin * kBytes);
  __builtin_memset(weights + stop * kBytes, 0, (strip.count - stop) * kBytes);
  return {largest * to_binary, sum_of(sums)};
}

template <Dtype kDtype, bool kBiased>
void softmax_as(const Softmax& given) {
  const Softmax strip = given;
  const float to_binary = strip.scale * kLog2OfE;
  for (Size r = 0; r < strip.rows; ++r) {
    const float* const scores = reinterpret_cast<float*>(strip.scores.at(r, 0).data);
    char* const weights = strip.weights.at(r, 0).data;
    const Seen seen = strip.seen[r];
    const bool sees_some = seen.first < seen.end;
    Floats sums{};
    // Capped scores need a pass of their own anyway, so they go straight to the other way.
    for (Size i = 0; i < strip.count && !(sees_some && strip.soft_cap != 0); i += kPositionUnit) {
      weigh_unit<kDtype, kBiased>(scores + i, kBiased ? strip.bias - r + i : nullptr, to_binary, i,
                                  seen, weights + i * size_of(kDtype), sums);
    }
    SoftmaxTotals totals{0, sum_of(sums)};
    if (sees_some && !is_safe_sum(totals.sum)) totals = shifted_softmax<kDtype>(given, r);
    store(strip.totals.at(r, 0).data, totals);
  }
}

void softmax(const Softmax& strip) {
  using enum Dtype;
  if (strip.dtype == float32) {
    strip.bias ? softmax_as<float32, true>(strip) : softmax_as<float32, false>(strip);
  } else {
    strip.bias ? softmax_as<bfloat16, true>(strip) : softmax_as<bfloat16, false>(strip);
  }
}

void divide_rows(const DividedRows& block) {
  const auto [rows, cols, from, totals, to, dtype] = block;
  for (Size r = 0; r < rows; ++r) {
    const float factor = 1 / totals[r].sum;
    const char* const row = from.at(r, 0).data;
    char* const out = to.at(r, 0).data;
    const auto value = [&](Size i, Size lanes) __attribute__((always_inline)) {
      return load_part<Floats>(row + 4 * i, 4 * lanes) * factor;
    };
    Size i = 0;
    for (; dtype == Dtype::bfloat16 && i + 2 * kLanes <= cols; i += 2 * kLanes) {
      store(out + 2 * i, narrow(value(i, kLanes), value(i + kLanes, kLanes)));
    }
    for_each_vector(cols - i, [&](Size j, auto lanes) __attribute__((always_inline)) {
      const Floats x = value(i + j, lanes);
      if (dtype == Dtype::float32) return store_part(out + 4 * j, x, 4 * lanes);
      store_part(out + 2 * (i + j), narrow(x), 2 * lanes);
    });
  }
}

// Replaces each part's exponent by the factor that brings it to a scale that all share, and returns
// the total of their weights on that scale. A part's size lies in both its exponent and its sum.
HALFTILE_INLINE float to_one_scale(Target totals, Size parts) {
  const auto totals_of = [&](Size part) { return load<SoftmaxTotals>(totals.at(part, 0).data); };
  const auto log_of = [](float sum) { return static_cast<int>(as<unsigned>(sum) >> 23) - 127; };
  // The logarithm of one part's size over another's. Exponents may be too large to add anything to.
  const auto lead = [&](SoftmaxTotals a, SoftmaxTotals b) {
    return (a.exponent - b.exponent) + (log_of(a.sum) - log_of(b.sum));
  };
  SoftmaxTotals top = totals_of(0);
  for (Size part = 1; part < parts; ++part) {
    if (lead(totals_of(part), top) > 0) top = totals_of(part);
  }
  float total = 0;
  for (Size part = 0; part < parts; ++part) {
    const float sum = totals_of(part).sum;
    const float factor = power_of_two(splat<Floats>(lead(totals_of(part), top)))[0] *
                         as<float>(static_cast<unsigned>(127 - log_of(sum)) << 23);
    store(totals.at(part, 0).data, SoftmaxTotals{factor, sum});
    total += factor * sum;
  }
  return total;
}

void merge(const Merge& row) {
  const Merge m = row;
  if (m.parts == 1) {
    const SoftmaxTotals totals = load<SoftmaxTotals>(m.totals);
    return divide_rows({1, m.count, {m.sums, 0}, &totals, {m.out, 0}, m.dtype});
  }
  const float inverse = 1 / to_one_scale({m.totals, m.stride}, m.parts);
  for_each_vector(m.count, [&](Size i, auto lanes) {
    Floats mean{};
    for (Size part = 0; part < m.parts; ++part) {
      const float factor = load<SoftmaxTotals>(m.totals + part * m.stride).exponent;
      const Floats sum = load_part<Floats>(m.sums + part * m.stride + 4 * i, 4 * lanes);
      mean = multiply_add(splat<Floats>(factor), sum, mean);
    }
    mean *= inverse;
    if (m.dtype == Dtype::float32) return store_part(m.out + 4 * i, mean, 4 * lanes);
    store_part(m.out + 2 * i, narrow(mean), 2 * lanes);
  });
}

}  // namespace
}  // namespace halftile
