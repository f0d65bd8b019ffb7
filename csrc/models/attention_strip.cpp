#include "models/attention_strip.h"

#include <algorithm>
#include <limits>

#include "kernels/tile_routines.h"

namespace halftile {
namespace {

// How far a kernel prefetches ahead of panels that come from memory.
constexpr Size kLookAhead = 2048;

// An odd number of lines, so that a strip's rows do not all share the same sets of L1.
Size stride_for(Size bytes) { return round_up(bytes, kCacheLine) | kCacheLine; }

}  // namespace

StripAttention::StripAttention(const Multiplier& kernel, Size head_size, float scale,
                               float soft_cap)
    : kernel_(kernel),
      routines_(model_routines(*kernel.routines)),
      depth_(round_up(head_size, kernel.k_step)),
      value_panels_(ceil_div(head_size, kernel.nr)),
      scale_(scale),
      soft_cap_(soft_cap) {}

void StripAttention::attend(const Operands& operands, Target sums, Target totals,
                            Buffer& scratch) const {
  // Only what some query sees is scored, from the start of a panel and of a position unit.
  Size low = std::numeric_limits<Size>::max(), high = 0;
  for (const Seen& seen : operands.seen) {
    if (seen.first >= seen.end) continue;
    low = std::min(low, seen.first);
    high = std::max(high, seen.end);
  }
  if (low >= high) return;
  low -= low % std::max<Size>(kernel_.nr, kPositionUnit);
  for (Seen& seen : operands.seen) {
    seen = seen.first < seen.end ? Seen{seen.first - low, seen.end - low} : Seen{};
  }

  const AttentionStrip strip{.rows = std::ssize(operands.seen),
                             .depth = depth_,
                             .positions = high - low,
                             .value_panels = value_panels_,
                             .queries = operands.queries,
                             .seen = operands.seen.data(),
                             .keys = operands.keys.at(low / kernel_.nr, 0),
                             .values = operands.values.at(0, low * kernel_.nr * size_of(kernel_.b)),
                             .scale = scale_,
                             .distance = operands.from_memory ? kLookAhead : 0,
                             .sums = sums,
                             .totals = totals};
  if (kernel_.tiles && depth_ % kTileSide == 0 && !operands.bias && soft_cap_ == 0) {
    on_tiles(strip, scratch);
  } else {
    in_three_steps(strip, operands.bias ? operands.bias + low : nullptr, scratch);
  }
}

// The scores, their softmax, and its product by the values.
void StripAttention::in_three_steps(const AttentionStrip& s, const float* bias,
                                    Buffer& scratch) const {
  const Size count = round_up(s.positions, kPositionUnit);
  const Size key_panels = ceil_div(s.positions, kernel_.nr);
  Target scores{nullptr, stride_for(4 * std::max(count, key_panels * kernel_.nr))};
  Target weights{nullptr, stride_for(count * size_of(kernel_.a))};
  scores.data = scratch.reserve(s.rows * (scores.stride + weights.stride));
  weights.data = scores.at(s.rows, 0).data;

  const auto multiply = [&](Source a, Size depth, Source b, Size panels, Target c) {
    kernel_.multiply({.rows = static_cast<int>(s.rows),
                      .panels = static_cast<int>(panels),
                      .depth = depth,
                      .a = a.data,
                      .a_stride = a.stride,
                      .b = b.data,
                      .panel_stride = b.stride,
                      .carry = nullptr,
                      .carry_stride = 0,
                      .restart = false,
                      .c = c.data,
                      .c_stride = c.stride,
                      .ahead = reinterpret_cast<std::uintptr_t>(b.data) + s.distance,
                      .ahead_step = s.distance ? kCacheLine : 0,
                      .ahead_stride = b.stride});
  };
  multiply(s.queries, s.depth, s.keys, key_panels, scores);
  routines_.softmax(
      {s.rows, count, s.seen, scores, s.scale, soft_cap_, bias, weights, kernel_.a, s.totals});
  multiply({weights.data, weights.stride},
           kernel_.tiles ? count : round_up(s.positions, kernel_.k_step), s.values, s.value_panels,
           s.sums);
}

// The tile unit's loop makes only the one pass. Each run of rows that needs more is done again.
void StripAttention::on_tiles(const AttentionStrip& s, Buffer& scratch) const {
  kernel_.tiles->attend(s, scratch.reserve(2 * kTileSide * round_up(s.positions, kTileSide)));
  const auto needs_more = [&](Size r) {
    return s.seen[r].first < s.seen[r].end &&
           !is_safe_sum(load<SoftmaxTotals>(s.totals.at(r, 0).data).sum);
  };
  for (Size first = 0, end = 0; first < s.rows; first = ++end) {
    while (end < s.rows && needs_more(end)) ++end;
    if (end == first) continue;
    AttentionStrip run = s;
    run.rows = end - first;
    run.queries = s.queries.at(first, 0);
    run.seen += first;
    run.sums = s.sums.at(first, 0);
    run.totals = s.totals.at(first, 0);
    in_three_steps(run, nullptr, scratch);
  }
}

}  // namespace halftile
