// A filter kernel, from a product and a tile shape.
#pragma once

#include "kernels/filter.h"
#include "kernels/simd/product.h"

namespace halftile {
namespace {

// One query against one panel. Hits come at random, so a branch on them would be mispredicted.
// Every strip is written, and the next overwrites it unless it has a hit.
template <int kVectors>
struct Strip {
  Floats products[kVectors];
  std::uint64_t hits;  // a bit for each row
  std::int32_t query;
  std::int32_t first;
};

// The test of filter.h, with a bit for each pair that it rules out.
HALFTILE_INLINE std::uint64_t ruled_out(const FilterQuery& query, Floats product,
                                        const float* errors, const float* offsets) {
  const Floats slack =
      multiply_add(splat<Floats>(query.reach), load<Floats>(errors), -load<Floats>(offsets));
  return less_bits(multiply_add(splat<Floats>(query.scale), product, slack),
                   splat<Floats>(query.floor));
}

template <int kVectors>
HALFTILE_INLINE void list_hits(const Strip<kVectors>* strip, Hit* hits, int count) {
  std::uint64_t listed = 0;
  for (int i = 0; i < count; ++i) {
    const std::uint64_t left = strip->hits & ~listed;
    const int lane = __builtin_ctzll(left);
    const char* products = reinterpret_cast<const char*>(strip->products);
    hits[i] = {strip->query, strip->first + lane, load<float>(products + 4 * lane)};
    const std::uint64_t more = (left & (left - 1)) != 0;
    listed = (left ^ (left - 1)) & -more;
    strip += 1 - more;
  }
}

template <class Product, int kRows, int kVectors>
[[gnu::noinline]] FilterResult filter_rows(const FilterRun& run, Hit* hits) {
  using Sum = typename Product::Sum;
  constexpr bool kInteger = Product::kB == Dtype::int8;
  constexpr int kLines =
      ceil_div(kVectors * kLanes * Product::kDepth * kRightBits<Product> / 8, kCacheLine);

  const char* a[kRows];
  HALFTILE_UNROLL
  for (int r = 0; r < kRows; ++r) a[r] = run.queries[r].codes;
  const Size ahead_step = run.ahead_step;
  std::uintptr_t ahead = run.ahead;
  const auto prefetch = [&] {
    HALFTILE_UNROLL
    for (int line = 0; line < kLines; ++line, ahead += ahead_step) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    }
  };

  constexpr std::uint64_t kAllRows = ~std::uint64_t{0} >> (64 - kVectors * kLanes);
  Strip<kVectors> strips[enough_hits(kRows) + kRows];
  Strip<kVectors>* strip = strips;
  FilterResult result{0, 0};
  while (result.panels < run.panels && result.hits < enough_hits(kRows)) {
    const int first = result.panels * kVectors * kLanes;
    // Read anew for each panel: hoisted out of the loop, these would crowd the sums' registers.
    const auto* queries =
        reinterpret_cast<const FilterQuery*>(opaque(reinterpret_cast<const char*>(run.queries)));
    Sum sums[kRows][kVectors];
    HALFTILE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      HALFTILE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kInteger && !RemovesZeroPoint<Product> && !HasChunks<Product>) {
          sums[r][v] = splat<Sum>(queries[r].bias);
        } else {
          sums[r][v] = Sum{};
        }
      }
    }
    accumulate<Product, kRows, kVectors, 1>(sums, a, run.b + result.panels++ * run.panel_stride, 0,
                                            run.depth, prefetch);

    // A store whose address waits on a test holds up those behind it. So where the sums lie in
    // memory, and leave registers free, all the tests come first.
    constexpr int kGroup = HasChunks<Product> ? kRows : 1;
    HALFTILE_UNROLL
    for (int top = 0; top < kRows; top += kGroup) {
      Floats products[kGroup][kVectors];
      std::uint64_t in[kGroup];
      HALFTILE_UNROLL
      for (int r = 0; r < kGroup; ++r) {
        in[r] = kAllRows;
        HALFTILE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const int at = first + v * kLanes;
          Floats& product = products[r][v] = convert<Floats>(sums[top + r][v]);
          if constexpr (kInteger) product *= load<Floats>(run.scales + at);
          in[r] ^= ruled_out(queries[top + r], product, run.errors + at, run.offsets + at)
                   << v * kLanes;
        }
      }
      HALFTILE_UNROLL
      for (int r = 0; r < kGroup; ++r) {
        HALFTILE_UNROLL
        for (int v = 0; v < kVectors; ++v) strip->products[v] = products[r][v];
        strip->hits = in[r];
        strip->query = top + r;
        strip->first = first;
        strip += in[r] != 0;
        result.hits += __builtin_popcountll(in[r]);
      }
    }
  }
  list_hits(strips, hits, result.hits);
  return result;
}

template <class Product, int kRows, int kVectors>
FilterResult filter(const FilterRun& run, Hit* hits) {
  if constexpr (kRows > 1) {
    if (run.rows < kRows) return filter<Product, kRows - 1, kVectors>(run, hits);
  }
  return filter_rows<Product, kRows, kVectors>(run, hits);
}

template <class Product, int kRows, int kColumns>
constexpr FilterKernel filter_kernel(const char* name) {
  static_assert(kRows <= kMaxFilterRows && kColumns <= kMaxFilterColumns);
  FilterKernel kernel{.name = name,
                      .a = Product::kA,
                      .b = Product::kB,
                      .b_bits = kRightBits<Product>,
                      .mr = kRows,
                      .nr = kColumns,
                      .k_step = Product::kDepth,
                      .a_levels = 0,
                      .b_levels = 0,
                      .zero_point = 0,
                      .run = filter<Product, kRows, kColumns / kLanes>,
                      .peak = peak_loop<Product>};
  if constexpr (Product::kB == Dtype::int8) {
    kernel.a_levels = Product::kLevelsA;
    kernel.b_levels = Product::kLevelsB;
    kernel.zero_point = Product::kLevelsB + (kernel.b_bits == 8);
  }
  if constexpr (HasChunks<Product>) {
    kernel.chunk = Product::kChunk;
    kernel.peak = peak_loop<typename Product::Step>;
  }
  return kernel;
}

}  // namespace
}  // namespace halftile
