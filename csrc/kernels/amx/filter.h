// The BF16 and int8 filter kernels for AMX. amx.cpp gives the reasons for their shape.
#pragma once

#include "kernels/amx/tiles.h"
#include "kernels/filter.h"
#include "kernels/search_routines.h"

namespace halftile {
namespace {

// The queries' codes as rows at one stride, which is all that a tile can load.
//
// A depth that is no whole number of steps ends with a step that reaches back over the one before.
// Its queries have zeros there, and codes are finite, so the panel needs neither padding nor a
// copy.
class QueryRows {
 public:
  QueryRows(const FilterRun& run, Size bytes, Size step_bytes)
      : run_(run), steps_(bytes / step_bytes), step_bytes_(step_bytes) {
    const auto address = [&](int r) { return reinterpret_cast<Size>(run.queries[r].codes); };
    const Size tail = bytes % step_bytes;
    stride_ = address(run.rows > 1) - address(0);
    for (int r = 0; r < run.rows; ++r) {
      evenly_spaced_ &= address(r) == address(0) + r * stride_;
      if (tail == 0) continue;
      __builtin_memcpy(tail_[r], run.queries[r].codes + bytes - kTileRowBytes, kTileRowBytes);
      __builtin_memset(tail_[r], 0, kTileRowBytes - tail);
    }
  }

  Size steps() const { return steps_; }
  Source tail() const { return {tail_[0], kTileRowBytes}; }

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
      if (step_bytes_ < kTileRowBytes) {
        __builtin_memcpy(codes_[0][r], from, step_bytes_);
        continue;
      }
      for (Size i = 0; i < count; ++i) {
        __builtin_memcpy(codes_[i][r], from + i * kTileRowBytes, kTileRowBytes);
      }
    }
    gathered_ = part;
  }

  const FilterRun& run_;
  const Size steps_;
  const Size step_bytes_;
  Size stride_;
  bool evenly_spaced_ = true;
  Size gathered_ = -1;
  alignas(kCacheLine) char tail_[kMaxFilterRows][kTileRowBytes];
  alignas(kCacheLine) char codes_[kGatheredSteps][kMaxFilterRows][kTileRowBytes];
};

template <Dtype kType>
FilterResult filter_on_tiles(const FilterRun& run, Hit* hits) {
  static_assert(kSiftColumns == 2 * kTileWords);
  constexpr Size kWordRow = 4 * kSiftColumns;
  // Fewer than 16 words make one step, on shallower tiles.
  const Size words = run.depth * size_of(kType) / 4, step_words = lesser<Size>(words, kTileWords);
  configure_tiles(lesser(run.rows, kTileRows), step_words);
  QueryRows queries(run, 4 * words, 4 * step_words);

  // The lower tiles end at the last query, so they may repeat some of the upper ones'.
  const Size lower = run.rows - kTileRows;
  Prefetcher prefetcher(run.ahead + step_words * kWordRow, run.ahead_step);
  const auto step = [&](Source a, Source b) {
    prefetcher.on_reading(step_words * kWordRow);
    if (lower > 0) return add_square<kType>(a, lower, b);
    load_tile<kA0>(a);
    add_pair<kType, kC0, kC1>(b);
  };
  const auto multiply = [&](Size panel) {
    const Source b{run.b + panel * run.panel_stride, kWordRow};
    zero_sums();
    for (Size i = 0; i < queries.steps(); ++i) step(queries.at(i), b.at(i * kTileWords, 0));
    if (words % step_words) step(queries.tail(), b.at(words - kTileWords, 0));
  };

  const SearchRoutines& routines = widest_search_routines();
  const auto sift = kType == Dtype::int8 ? routines.sift_integers : routines.sift_floats;
  alignas(kCacheLine) char stored[kMaxFilterRows * kWordRow];
  const Target sums{stored, kWordRow};
  FilterResult result{0, 0};
  multiply(0);
  do {
    store_tile<kC0>(sums);
    store_tile<kC1>(sums.at(0, kTileRowBytes));
    if (lower > 0) {
      store_tile<kC2>(sums.at(lower, 0));
      store_tile<kC3>(sums.at(lower, kTileRowBytes));
    }
    const int first = result.panels++ * kSiftColumns;
    // The tile unit works on the next panel while the vector units test this one.
    if (result.panels < run.panels) multiply(result.panels);
    result.hits += sift(run, stored, first, hits + result.hits);
  } while (result.panels < run.panels && result.hits < kEnoughHits);
  return result;
}

template <Dtype kType>
constexpr FilterKernel tile_filter_kernel(const char* name) {
  static_assert(2 * kTileRows <= kMaxFilterRows);
  constexpr int kLevels = kType == Dtype::int8 ? 127 : 0;
  return {.name = name,
          .a = kType,
          .b = kType,
          .mr = 2 * kTileRows,
          .nr = kSiftColumns,
          .k_step = 4 / size_of(kType),
          .a_levels = kLevels,
          .b_levels = kLevels,
          .run = filter_on_tiles<kType>,
          .peak = tile_peak<kType>,
          .leave = release_tiles};
}

}  // namespace
}  // namespace halftile
