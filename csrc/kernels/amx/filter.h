// The BF16 and int8 filter kernels for AMX. amx.cpp gives the reasons for their shape.
#pragma once

#include "kernels/amx/filter_stream.h"

namespace halftile {
namespace {

// The queries' codes as rows at one stride, which is all that a tile can load.
class QueryRows {
 public:
  QueryRows(const FilterRun& run, Size steps) : run_(run), steps_(steps) {
    const auto address = [&](int r) { return reinterpret_cast<Size>(run.queries[r].codes); };
    stride_ = address(run.rows > 1) - address(0);
    for (int r = 0; r < run.rows; ++r) evenly_spaced_ &= address(r) == address(0) + r * stride_;
  }

  // Neighbouring queries of a batch are read where they lie.
  HALFTILE_INLINE Source at(Size step) {
    if (evenly_spaced_) return {run_.queries[0].codes + step * kTileRowBytes, stride_};
    if (step / kGatheredSteps != gathered_) gather(step / kGatheredSteps);
    return {codes_[step % kGatheredSteps][0], kTileRowBytes};
  }

 private:
  // 64 KiB of stack. Deeper queries are gathered in parts, and so again for each panel.
  static constexpr Size kGatheredSteps = 32;

  void gather(Size part) {
    const Size first = part * kGatheredSteps, count = lesser(kGatheredSteps, steps_ - first);
    for (int r = 0; r < run_.rows; ++r) {
      const char* const from = run_.queries[r].codes + first * kTileRowBytes;
      for (Size i = 0; i < count; ++i) {
        __builtin_memcpy(codes_[i][r], from + i * kTileRowBytes, kTileRowBytes);
      }
    }
    gathered_ = part;
  }

  const FilterRun& run_;
  const Size steps_;
  Size stride_;
  bool evenly_spaced_ = true;
  Size gathered_ = -1;
  alignas(kCacheLine) char codes_[kGatheredSteps][kMaxFilterRows][kTileRowBytes];
};

// One step along K. The queries stay in L1, and the panels stream past them. The lower tiles start
// at query `lower`, and are left out unless that is positive.
template <Dtype kType>
HALFTILE_INLINE void add_filter_step(Source queries, Size lower, Source panel) {
  load_tile<kA0>(queries);
  stream_tile<kB0>(panel);
  add_codes<kType, kC0, kA0, kB0>();
  stream_tile<kB1>(panel.at(0, kTileRowBytes));
  add_codes<kType, kC1, kA0, kB1>();
  if (lower <= 0) return;
  load_tile<kA1>(queries.at(lower, 0));
  add_codes<kType, kC2, kA1, kB0>();
  add_codes<kType, kC3, kA1, kB1>();
}

template <Dtype kType>
FilterResult filter_on_tiles(const FilterRun& run, Hit* hits) {
  static_assert(kSiftColumns == 2 * kTileWords);
  constexpr Size kWordRow = 4 * kSiftColumns, kStepBytes = kTileWords * kWordRow;
  const Size steps = run.depth * size_of(kType) / kTileRowBytes;
  configure_tiles(lesser(run.rows, kTileRows), kTileWords);
  QueryRows queries(run, steps);

  Sieve sieve;
  sieve.queries = run.queries;
  sieve.reach = 0;
  for (int q = 0; q < run.rows; ++q) sieve.reach = greater(sieve.reach, run.queries[q].reach);
  __builtin_memset(sieve.ruled_out, -1, sizeof sieve.ruled_out);
  const SearchRoutines& routines = widest_search_routines();
  const auto sift = kType == Dtype::int8 ? routines.sift_integers : routines.sift_floats;
  const int sifted_per_step = round_up(ceil_div(kMaxFilterRows, greater<Size>(steps - 1, 1)), 8);

  // The lower tiles end at the last query, so they may repeat some of the upper ones'.
  const Size lower = run.rows - kTileRows;
  const Target sums{reinterpret_cast<char*>(sieve.sums), kWordRow};
  Prefetcher prefetcher(run.ahead + kStepBytes, run.ahead_step);
  // The vector units sift the last panel's sums between the steps of this one.
  const auto multiply = [&](Size panel, int sifted) {
    const Source b{run.b + panel * run.panel_stride, kWordRow};
    zero_sums();
    for (Size i = 0; i < steps; ++i) {
      add_filter_step<kType>(queries.at(i), lower, b.at(i * kTileWords, 0));
      prefetcher.on_reading(kStepBytes);
      if (sifted >= run.rows) continue;
      sift(sieve, sifted, lesser(sifted + sifted_per_step, run.rows));
      sifted += sifted_per_step;
    }
  };

  int panels = 0;
  Hit* next = hits;
  multiply(0, run.rows);
  do {
    store_tile<kC0>(sums);
    store_tile<kC1>(sums.at(0, kTileRowBytes));
    if (lower > 0) {
      store_tile<kC2>(sums.at(lower, 0));
      store_tile<kC3>(sums.at(lower, kTileRowBytes));
    }
    const int first = panels++ * kSiftColumns;
    sieve.scales = run.scales + first;
    sieve.errors = run.errors + first;
    sieve.offsets = run.offsets + first;
    panels < run.panels ? multiply(panels, 0) : sift(sieve, 0, run.rows);
    next = list_sifted<kType>(sieve, 0, first, next);
  } while (panels < run.panels && next - hits < enough_hits(run.rows));
  return {panels, static_cast<int>(next - hits)};
}

template <Dtype kType>
constexpr FilterKernel tile_filter_kernel(const char* name) {
  static_assert(2 * kTileRows <= kMaxFilterRows);
  constexpr int kLevels = kType == Dtype::int8 ? 127 : 0;
  return {.name = name,
          .a = kType,
          .b = kType,
          .b_bits = 8 * size_of(kType),
          .mr = 2 * kTileRows,
          .nr = kSiftColumns,
          .k_step = kTileRowBytes / size_of(kType),
          .a_levels = kLevels,
          .b_levels = kLevels,
          .zero_point = 0,
          .run = filter_on_tiles<kType>,
          .peak = tile_peak<kType>,
          .enter = enter_tiles,
          .leave = leave_tiles,
          .stream = stream_past_panel<kType>,
          .begin_streams = [] { configure_tiles(kTileRows, kTileWords); },
          .run_bytes = 448 << 10};
}

}  // namespace
}  // namespace halftile
