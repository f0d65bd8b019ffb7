// A filter kernel, from a product and a tile shape.
#pragma once

#include "kernels/filter.h"
#include "kernels/simd/product.h"

namespace halftile {
namespace {

// The test of filter.h for one vector of rows. A sign is set where the pair is ruled out.
HALFTILE_INLINE Ints ruled_out(const Probe& probe, Floats product, const float* errors,
                               const float* offsets) {
  const Floats slack =
      multiply_add(splat<Floats>(probe.reach), load<Floats>(errors), -load<Floats>(offsets));
  return multiply_add(splat<Floats>(probe.scale), product, slack) < probe.floor;
}

// Most tiles have no hit, so this is kept out of the kernel's loop.
template <int kVectors>
[[gnu::noinline]] int list_hits(const FilterRun& run, int first, const Floats (*products)[kVectors],
                                Hit* hits, int count) {
  for (int r = 0; r < run.rows; ++r) {
    std::uint64_t out = 0;
    HALFTILE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int at = first + v * kLanes;
      const Ints signs =
          ruled_out(run.probes[r], products[r][v], run.errors + at, run.offsets + at);
      out |= std::uint64_t{sign_bits(signs)} << v * kLanes;
    }
    for (auto in = ~out & ~std::uint64_t{0} >> (64 - kVectors * kLanes); in; in &= in - 1) {
      const int lane = __builtin_ctzll(in);
      hits[count++] = {r, first + lane, products[r][lane / kLanes][lane % kLanes]};
    }
  }
  return count;
}

template <class Product, int kRows, int kVectors>
[[gnu::noinline]] FilterResult filter_rows(const FilterRun& run, Hit* hits) {
  using Sum = typename Product::Sum;
  constexpr bool kInteger = Product::kB == Dtype::int8;
  constexpr int kLines =
      ceil_div(kVectors * kLanes * Product::kDepth * size_of(Product::kB), kCacheLine);

  const char* a[kRows];
  HALFTILE_UNROLL
  for (int r = 0; r < kRows; ++r) a[r] = run.probes[r].codes;
  const Size ahead_step = run.ahead_step;
  std::uintptr_t ahead = run.ahead;
  const auto prefetch = [&] {
    HALFTILE_UNROLL
    for (int line = 0; line < kLines; ++line, ahead += ahead_step) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    }
  };

  FilterResult result{0, 0};
  while (result.panels < run.panels && result.hits < kEnoughHits) {
    const int first = result.panels * kVectors * kLanes;
    // Read anew for each panel: hoisted out of the loop, these would crowd the sums' registers.
    const auto* probes =
        reinterpret_cast<const Probe*>(opaque(reinterpret_cast<const char*>(run.probes)));
    Sum sums[kRows][kVectors];
    HALFTILE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      HALFTILE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (kInteger) {
          sums[r][v] = splat<Sum>(probes[r].bias);
        } else {
          sums[r][v] = Sum{};
        }
      }
    }
    accumulate<Product, kRows, kVectors, 1>(sums, a, run.b + result.panels++ * run.panel_stride, 0,
                                            run.depth, prefetch);

    Floats products[kRows][kVectors];
    Ints all_out = ~Ints{};
    HALFTILE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      HALFTILE_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const int at = first + v * kLanes;
        Floats product = convert<Floats>(sums[r][v]);
        if constexpr (kInteger) product *= load<Floats>(run.scales + at);
        all_out &= ruled_out(probes[r], product, run.errors + at, run.offsets + at);
        products[r][v] = product;
      }
    }
    if (sign_bits(~all_out)) result.hits = list_hits(run, first, products, hits, result.hits);
  }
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
                      .mr = kRows,
                      .nr = kColumns,
                      .k_step = Product::kDepth,
                      .a_levels = 0,
                      .b_levels = 0,
                      .run = filter<Product, kRows, kColumns / kLanes>,
                      .peak = peak_loop<Product>};
  if constexpr (Product::kB == Dtype::int8) {
    kernel.a_levels = Product::kLevelsA;
    kernel.b_levels = Product::kLevelsB;
  }
  return kernel;
}

}  // namespace
}  // namespace halftile
