// A block of a product on AMX. amx.cpp gives the reasons for its shape.
//
// The loop's unit is a *beat*: the four instructions that multiply one step of one term of each
// operand. After each beat the vector units get a turn, in which they finish some rows of the tile
// before, prepare weights and prefetch. All of that is inlined, so the loop makes no calls.
#pragma once

#include "kernels/amx/epilogue.h"
#include "kernels/amx/weights.h"

namespace halftile {
namespace {

// The terms that a beat multiplies, and which of them are not in the registers yet.
struct Beat {
  std::int8_t a, b;
  bool new_a, new_b;
};

// Terms i and j, counted from zero, have a product of at most 2^(-8 (i + j)) of the whole. In these
// orders each beat but the first keeps one operand, so six beats take 14 loads and not 24.
constexpr Beat kOneBeat[] = {{0, 0, true, true}};
constexpr Beat kThreeBeats[] = {{0, 1, true, true}, {0, 0, false, true}, {1, 0, true, false}};
constexpr Beat kSixBeats[] = {{1, 1, true, true},  {1, 0, false, true}, {2, 0, true, false},
                              {0, 0, true, false}, {0, 1, false, true}, {0, 2, false, true}};
constexpr Beat kBeatsOnBf16[] = {{2, 0, true, true}, {1, 0, true, false}, {0, 0, true, false}};

// `lower` is the first row of the lower two tiles, or zero if there are none. They end at the last
// row, and rows that the upper ones have too get the same sums. Tiles are not renamed, so each load
// comes late, to let the last reader of its register finish.
template <Dtype kType>
HALFTILE_INLINE void multiply_beat(Beat beat, Source a, Size lower, Source b) {
  if (beat.new_a) {
    lower ? stream_tile<kA0>(a) : load_tile<kA0>(a);
    if (beat.new_b) load_tile<kB0>(b);
    add_product<kType, kC0, kA0, kB0>();
    if (beat.new_b) load_tile<kB1>(b.at(0, kTileRowBytes));
    add_product<kType, kC1, kA0, kB1>();
    if (!lower) return;
    stream_tile<kA1>(a.at(lower, 0));
    add_product<kType, kC2, kA1, kB0>();
    add_product<kType, kC3, kA1, kB1>();
  } else {
    load_tile<kB0>(b);
    add_product<kType, kC0, kA0, kB0>();
    if (lower) add_product<kType, kC2, kA1, kB0>();
    load_tile<kB1>(b.at(0, kTileRowBytes));
    add_product<kType, kC1, kA0, kB1>();
    if (lower) add_product<kType, kC3, kA1, kB1>();
  }
}

HALFTILE_INLINE void start_sums(Source first, Size lower) {
  if (!first.data) return zero_sums();
  stream_tile<kC0>(first);
  stream_tile<kC1>(first.at(0, kTileRowBytes));
  if (!lower) return;
  stream_tile<kC2>(first.at(lower, 0));
  stream_tile<kC3>(first.at(lower, kTileRowBytes));
}

HALFTILE_INLINE void store_sums(Target to, Size lower) {
  store_tile<kC0>(to);
  store_tile<kC1>(to.at(0, kTileRowBytes));
  if (!lower) return;
  store_tile<kC2>(to.at(lower, 0));
  store_tile<kC3>(to.at(lower, kTileRowBytes));
}

// Asks for the lines of some rows, evenly over a number of turns.
class RowPrefetcher {
 public:
  HALFTILE_INLINE RowPrefetcher(const RowsAhead& rows, Size turns)
      : left_(rows), per_turn_(ceil_div(rows.rows * ceil_div(rows.bytes, kCacheLine), turns)) {}

  HALFTILE_INLINE void take_turn() {
    for (Size i = per_turn_; i > 0 && left_.rows > 0; --i) {
      __builtin_prefetch(reinterpret_cast<const void*>(left_.first + at_), 0, 2);
      if ((at_ += kCacheLine) < left_.bytes) continue;
      at_ = 0;
      left_.first += left_.stride;
      --left_.rows;
    }
  }

 private:
  RowsAhead left_;
  Size per_turn_, at_ = 0;
};

// kTerms is those of an int8 row. For BF16 it says only whether there are several.
template <Dtype kType, int kTerms, Activation kActivation>
void multiply_block(const TileBlock& t) {
  constexpr bool kSplit = kType == Dtype::bfloat16 && kTerms > 1;
  constexpr int kInt8Terms = kType == Dtype::int8 ? kTerms : 0;
  using Finisher = TileFinisher<kActivation, kInt8Terms>;
  alignas(kCacheLine) char sums[kTileSide * kSumsRowBytes], tail[(kSplit ? 3 : 1) * kStepBytes];
  PanelSteps<kType, kSplit> weights(t, tail);
  Finisher finisher(t.epilogue, sums);

  const bool six = weights.splits() && t.terms == 3;
  const Beat* const beats = six ? kSixBeats : weights.splits() ? kThreeBeats : kBeatsOnBf16;
  const int step_beats = !kSplit ? 1 : six ? 6 : 3;
  const Size tile_beats = greater<Size>(weights.count() * step_beats, 1);
  const Size panels = ceil_div(t.cols, kTileSide);
  const Size panel_beats = ceil_div(t.rows, kTileSide) * tile_beats;
  // A tile's first beat has no turn, since the sums before it are still on their way to memory.
  const Size turn = greater(t.turn, ceil_div(lesser(t.rows, kTileSide) / Finisher::kSumsPerRow,
                                             greater<Size>(tile_beats - 1, 1)));
  RowPrefetcher rows_ahead(t.rows_ahead, panels * panel_beats);
  const Size sums_per_beat = t.first_is_far ? ceil_div(sizeof sums, tile_beats) : 0;
  const bool far = t.first_is_far || t.rows_ahead.rows > 0;

  configure_tiles(lesser<Size>(t.rows, kTileRows), kTileWords);
  for (Size panel = 0; panel < panels; ++panel) {
    weights.begin(panel);
    Prefetcher weights_ahead = weights.prefetcher(panel_beats);
    for (Size row = 0, height; row < t.rows; row += height) {
      // No tile gets fewer than 16 rows, which would need a new configuration.
      height =
          t.rows - row <= kTileSide ? t.rows - row : lesser(kTileSide, t.rows - row - kTileRows);
      const Size lower = greater<Size>(height - kTileRows, 0);
      const Source first{t.first.at(row, panel).data, t.first.row_stride};
      Prefetcher sums_ahead(reinterpret_cast<std::uintptr_t>(first.data) + sizeof sums,
                            sums_per_beat);
      start_sums(first, lower);

      Source a{t.a.at(row, 0).data, t.a.row_stride};
      Size rows_due = 0;
      for (Size step = 0; step < weights.count(); ++step, a.data += t.a.group_stride) {
        const Source b{weights.at(step), kWordRowBytes};
#pragma GCC unroll 1
        for (int i = 0; i < step_beats; ++i) {
          const Beat beat = kSplit ? beats[i] : kOneBeat[0];
          multiply_beat<kType>(beat, a.at(0, beat.a * t.a.term_stride), lower,
                               b.at(0, beat.b * kStepBytes));
          if (row == 0) weights.work_ahead(step, i, step_beats);
          weights_ahead.on_reading(kCacheLine);
          if (__builtin_expect(far, 0)) sums_ahead.on_reading(kCacheLine), rows_ahead.take_turn();
          finisher.finish(rows_due);
          rows_due = turn;
        }
      }

      if (!t.epilogue) {
        store_sums({t.sums.at(row, panel).data, t.sums.row_stride}, lower);
        continue;
      }
      store_sums({sums, kSumsRowBytes}, lower);
      if (const Size cols = t.cols - panel * kTileSide; cols < kTileSide) {
        finish_ragged(*t.epilogue, sums, row / Finisher::kSumsPerRow,
                      height / Finisher::kSumsPerRow, panel, cols, kInt8Terms);
        continue;
      }
      finisher.begin(row, height, panel);
      if (tile_beats == 1 || (panel + 1 == panels && row + height == t.rows)) {
        finisher.finish(kTileSide);
      }
    }
  }
}

template <Activation kActivation>
void multiply_activated(const TileBlock& t) {
  using enum Dtype;
  if (t.dtype == int8) {
    (t.terms == 1 ? multiply_block<int8, 1, kActivation> : multiply_block<int8, 2, kActivation>)(t);
  } else {
    (t.terms == 1 ? multiply_block<bfloat16, 1, kActivation>
                  : multiply_block<bfloat16, 3, kActivation>)(t);
  }
}

void multiply_any_block(const TileBlock& t) {
  using enum Activation;
  static constexpr void (*kByActivation[])(const TileBlock&) = {
      multiply_activated<none>,      multiply_activated<relu>, multiply_activated<gelu>,
      multiply_activated<gelu_tanh>, multiply_activated<silu>, multiply_activated<gelu_coarse>};
  enter_tiles();
  kByActivation[static_cast<int>(t.epilogue ? t.epilogue->activation : none)](t);
  leave_tiles();
}

}  // namespace
}  // namespace halftile
