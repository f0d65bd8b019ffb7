// The contract of a filter kernel: a tile product fused with the test that rules pairs out, so that
// the products are never written. Panels are laid out as kernel.h says. search/margins.h derives
// the test's terms.
//
// With p the product of a query's codes and a row's, a pair is a hit unless, in float32,
//
//     query.scale * (p * scales[row]) + query.reach * errors[row] - offsets[row] < query.floor
//
// Floating-point codes have no scale, and the kernel takes scales[row] to be 1. They are finite.
// No reach or error is negative.
//
// An integer kernel may have a `chunk`. It then keeps two 16-bit sums for that many columns at a
// time: one over the first two columns of each four, and one over the last two. In every query and
// row, the codes that go into one sum have a norm of at most kChunkNorm. So by Cauchy and Schwarz
// the sum fits when it is complete, however it wraps around before that. Only a padding row's may
// not, and its infinite offset rules it out.
#pragma once

#include "kernels/kernel.h"

namespace halftile {

inline constexpr int kMaxFilterRows = 32;
inline constexpr int kMaxFilterColumns = 64;

// Beyond this depth, integer sums could overflow.
inline constexpr Size kMaxIntegerColumns = 32768;

inline constexpr int kChunkNorm = 181;

// With chunks, a query has two 16-bit biases for each, from this byte of its codes on.
[[gnu::always_inline]] constexpr Size chunk_biases_at(Size depth) { return round_up(depth, 16); }

// A run stops after the panel that brings it to this many hits, so that its caller can tighten the
// floors. The buffer needs room for one more tile.
[[gnu::always_inline]] constexpr int enough_hits(int queries) { return 24 + 8 * queries; }
inline constexpr int kMaxHits = enough_hits(kMaxFilterRows) + kMaxFilterRows * kMaxFilterColumns;

// A query, as the kernel sees it.
struct FilterQuery {
  const char* codes;
  std::int32_t bias;  // where integer sums start: it cancels the rows' zero point; not with chunks
  float scale;
  float reach;
  float floor;
};

struct Hit {
  std::int32_t query;
  std::int32_t row;  // from the start of the run
  float product;     // p * scales[row]
};

struct FilterRun {
  const FilterQuery* queries;
  int rows;  // queries, 1 to mr
  Size depth;

  const char* b;
  Size panel_stride;
  int panels;
  const float* scales;
  const float* errors;
  const float* offsets;

  std::uintptr_t ahead;  // as in Tile
  Size ahead_step;
};

struct FilterResult {
  int panels;  // how many are done; at least one
  int hits;
};

struct StreamResult {
  int queries;  // how many are done; at least a tile
  int hits;
};

using QueryStream = StreamResult (*)(const FilterRun& run, Hit* hits);

struct FilterKernel {
  const char* name;
  Dtype a;  // the queries' codes
  Dtype b;  // the rows' codes
  int b_bits;
  int mr;
  int nr;
  int k_step;

  // Integer codes lie within plus and minus these. A row's are stored with `zero_point` added.
  // With four bits they are odd, and are stored as NibbleProduct in simd/byte_products.h says.
  int a_levels;
  int b_levels;
  int zero_point;
  int chunk = 0;  // a multiple of 16

  FilterResult (*run)(const FilterRun& run, Hit* hits);
  PeakLoop peak;

  // As in MatmulKernel. Nothing but halftile's own code runs on the thread between the two.
  void (*enter)() = nullptr;
  void (*leave)() = nullptr;

  // Optional: the same test with the loops turned round. One panel stays in L1 while the queries
  // stream past it, and those belong to this thread, whereas every thread reads the panels. `rows`
  // is any multiple of mr, and the queries' codes are evenly spaced. It stops after the tile that
  // brings it to enough_hits(mr). `ahead` is one panel to fetch. Call `begin_streams` after
  // `enter` or `run`.
  QueryStream stream = nullptr;
  void (*begin_streams)() = nullptr;

  // How many bytes of panels should stay in L2 while a batch's tiles pass over them.
  Size run_bytes = 128 << 10;
};

}  // namespace halftile
