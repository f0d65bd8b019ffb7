// Attention for one strip of queries on AMX, with the softmax between the tile unit's steps.
//
// The softmax takes longer than both products at the usual head sizes, and no score has to wait for
// a row's largest. So the vector units weigh one panel of scores while the tiles make the next, and
// the product by the values sets out behind them before they are done.
#pragma once

#include "kernels/amx/tile_loop.h"
#include "kernels/simd/softmax.h"

namespace halftile {
namespace {

static_assert(kPositionUnit == kTileSide);

// The vector units' side. It turns panels of scores into steps of weights, in order.
class Weigher {
 public:
  // Scores go round this many panels, which stay in L1.
  static constexpr Size kRing = 4;
  using Scores = float[kRing][kTileSide][kTileSide];

  HALFTILE_INLINE Weigher(const AttentionStrip& strip, const Scores& scores, char* weights,
                          Floats* sums, Size turn)
      : scores_(scores),
        seen_(strip.seen),
        weights_(weights),
        sums_(sums),
        rows_(strip.rows),
        turn_(turn),
        to_binary_(strip.scale * kLog2OfE) {}

  // Weighs a turn's rows of the first `scored` panels, and goes on until `needed` panels are whole.
  HALFTILE_INLINE void take_turn(Size scored, Size needed) {
    for (Size left = turn_; panel_ < (left > 0 ? scored : needed); --left) {
      weigh_unit<Dtype::bfloat16>(
          scores_[panel_ & (kRing - 1)][row_], nullptr, to_binary_, panel_ * kTileSide, seen_[row_],
          weights_ + (panel_ * kTileSide + row_) * kTileRowBytes, sums_[row_]);
      if (++row_ == rows_) row_ = 0, ++panel_;
    }
  }

 private:
  const Scores& scores_;
  const Seen* const seen_;
  char* const weights_;
  Floats* const sums_;
  const Size rows_, turn_;
  const float to_binary_;
  Size panel_ = 0, row_ = 0;
};

void attend_on_tiles(const AttentionStrip& given, char* weights) {
  const AttentionStrip s = given;
  const Size steps = s.depth / kTileSide, panels = ceil_div(s.positions, kTileSide);
  const Size lower = greater<Size>(s.rows - kTileRows, 0);
  alignas(kCacheLine) Weigher::Scores scores;
  Floats sums[kTileSide];
  for (Size r = 0; r < s.rows; ++r) sums[r] = Floats{};
  // A panel gets a turn for each step of its scores, and one in the first panel of values.
  Weigher weigher(s, scores, weights, sums, ceil_div(s.rows, steps + 1));
  const auto multiply_step = [&](Source a, const char* b) __attribute__((always_inline)) {
    multiply_beat<Dtype::bfloat16>(kOneBeat[0], a, lower, {b, kWordRowBytes});
  };
  const auto prefetcher_for = [&](const char* panel) __attribute__((always_inline)) {
    return Prefetcher(reinterpret_cast<std::uintptr_t>(panel) + s.distance,
                      s.distance ? kCacheLine : 0);
  };

  configure_tiles(lesser<Size>(s.rows, kTileRows), kTileWords);
  for (Size panel = 0; panel < panels; ++panel) {
    const char* const keys = s.keys.at(panel, 0).data;
    Prefetcher ahead = prefetcher_for(keys);
    zero_sums();
    for (Size step = 0; step < steps; ++step) {
      multiply_step(s.queries.at(0, step * kTileRowBytes), keys + step * kStepBytes);
      ahead.on_reading(kStepBytes);
      weigher.take_turn(panel, step + 1 == steps ? panel + 1 - Weigher::kRing : 0);
    }
    store_sums({reinterpret_cast<char*>(scores[panel % Weigher::kRing]), kWordRowBytes}, lower);
  }

  for (Size column = 0; column < s.value_panels; ++column) {
    const char* const values = s.values.at(column, 0).data;
    Prefetcher ahead = prefetcher_for(values);
    zero_sums();
    for (Size panel = 0; panel < panels; ++panel) {
      // A tile load cannot take its bytes from stores in flight, so the weights keep a step ahead.
      weigher.take_turn(panels, lesser(panel + 2, panels));
      multiply_step({weights + panel * kStepBytes, kTileRowBytes}, values + panel * kStepBytes);
      ahead.on_reading(kStepBytes);
    }
    if (column == 0) {
      for (Size r = 0; r < s.rows; ++r) {
        store(s.totals.at(r, 0).data, SoftmaxTotals{0, sum_of(sums[r])});
      }
    }
    store_sums(s.sums.at(0, column * kWordRowBytes), lower);
  }
}

}  // namespace
}  // namespace halftile
