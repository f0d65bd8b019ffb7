// FilterKernel::stream for AMX. Its test is inlined, so it is compiled for each vector width.
//
// Lines that two cores both stream from L2 come 40% slower than a core's own, while sharing the
// operand that stays in L1 costs only 5%. So the rows stay, and the thread's own queries stream.
#pragma once

#include "kernels/amx/tiles.h"
#include "kernels/filter.h"
#include "kernels/simd/sift.h"

namespace halftile {
namespace {

// C += A B. Bytes are signed on both sides, so that the sums need no bias.
template <Dtype kType, Tmm kC, Tmm kA, Tmm kB>
HALFTILE_INLINE void add_codes() {
  if constexpr (kType == Dtype::int8) {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(+kC), "i"(+kA), "i"(+kB));
  } else {
    add_product<kType, kC, kA, kB>();
  }
}

// Gives the pairs that a sieve has left the test of filter.h, and lists those that pass.
template <Dtype kType>
HALFTILE_INLINE Hit* list_sifted(Sieve& sieve, int first_query, int first_row, Hit* hit) {
  std::uint32_t active = 0;
  HALFTILE_UNROLL
  for (int q = 0; q < kMaxFilterRows; q += kLanes) {
    active |= less_bits(Floats{}, convert<Floats>(-(load<Ints>(sieve.ruled_out[q]) != -1))) << q;
  }
  // Each round takes one pair from each query that has any, so no step waits for the one before.
  while (active) {
    std::uint32_t still_active = 0;
    for (; active; active &= active - 1) {
      const int q = __builtin_ctz(active);
      const auto out = load<std::uint32_t>(sieve.ruled_out[q]), rest = out | (out + 1);
      const int row = __builtin_ctz(~out);
      store(sieve.ruled_out[q], rest);
      still_active |= std::uint32_t{rest != ~0u} << q;

      const FilterQuery& query = sieve.queries[q];
      const std::int32_t sum = sieve.sums[q][row];
      const float product = kType == Dtype::int8 ? sum * sieve.scales[row] : as<float>(sum);
      const float slack = __builtin_fmaf(query.reach, sieve.errors[row], -sieve.offsets[row]);
      *hit = {first_query + q, first_row + row, product};
      hit += !(__builtin_fmaf(query.scale, product, slack) < query.floor);
    }
    active = still_active;
  }
  return hit;
}

template <Dtype kType>
StreamResult stream_past_panel(const FilterRun& run, Hit* hits) {
  constexpr int kTile = 2 * kTileRows;
  constexpr Size kWordRow = 4 * kSiftColumns, kStepBytes = kTileWords * kWordRow;
  static_assert(kTile == kMaxFilterRows);
  const Size steps = run.depth * size_of(kType) / kTileRowBytes;
  const Source queries{run.queries[0].codes, run.queries[1].codes - run.queries[0].codes};
  const Source panel{run.b, kWordRow};
  // The first step has no share, since the sums before it are still on their way to memory.
  const Size first_sifting = steps > 1;
  const int sifted_per_step = round_up(ceil_div(kTile, steps - first_sifting), 4);

  Sieve sieve;
  sieve.scales = run.scales, sieve.errors = run.errors, sieve.offsets = run.offsets;
  const Target sums{reinterpret_cast<char*>(sieve.sums), kWordRow};
  Prefetcher prefetcher(run.ahead, ceil_div(kCacheLine * kTile, run.rows));
  // The vector units sift the last tile's sums between the steps of this one.
  const auto multiply = [&](int top, int sifted) __attribute__((always_inline)) {
    zero_sums();
    for (Size i = 0; i < steps; ++i) {
      stream_tile<kA0>(queries.at(top, i * kTileRowBytes));
      load_tile<kB0>(panel.at(i * kTileWords, 0));
      add_codes<kType, kC0, kA0, kB0>();
      load_tile<kB1>(panel.at(i * kTileWords, kTileRowBytes));
      add_codes<kType, kC1, kA0, kB1>();
      stream_tile<kA1>(queries.at(top + kTileRows, i * kTileRowBytes));
      add_codes<kType, kC2, kA1, kB0>();
      add_codes<kType, kC3, kA1, kB1>();
      prefetcher.on_reading(kStepBytes);
      if (i < first_sifting || sifted >= kTile) continue;
      sift<kType == Dtype::int8, true>(sieve, sifted, lesser(sifted + sifted_per_step, kTile));
      sifted += sifted_per_step;
    }
  };

  int done = 0;
  Hit* next = hits;
  multiply(0, kTile);
  do {
    store_tile<kC0>(sums);
    store_tile<kC1>(sums.at(0, kTileRowBytes));
    store_tile<kC2>(sums.at(kTileRows, 0));
    store_tile<kC3>(sums.at(kTileRows, kTileRowBytes));
    const int top = done;
    sieve.queries = run.queries + top;
    done += kTile;
    done < run.rows ? multiply(done, 0) : sift<kType == Dtype::int8, true>(sieve, 0, kTile);
    next = list_sifted<kType>(sieve, top, 0, next);
  } while (done < run.rows && next - hits < enough_hits(kTile));
  return {done, static_cast<int>(next - hits)};
}

}  // namespace
}  // namespace halftile
