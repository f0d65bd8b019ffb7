// A matmul kernel, from a product and a tile shape.
#pragma once

#include "kernels/simd/compressed_product.h"
#include "kernels/simd/unpacked_product.h"

namespace halftile {
namespace {

enum class Decoding { none, to_memory, in_registers };

template <class Product, int kRows, int kVectors, int kPanels, Decoding kDecoding>
void multiply_panels(const Tile& t, Size first) {
  using Sum = typename Product::Sum;
  constexpr int kWidth = kPanels * kVectors;
  constexpr int kLines = ceil_div(kVectors * kVectorBytes, kCacheLine);
  const Size offset = first * kVectors * kVectorBytes;
  const auto carried = [&](int r, int v) {
    return load<Sum>(t.carry + r * t.carry_stride + offset + v * kVectorBytes);
  };

  const char* a[kRows];
  Sum sums[kRows][kWidth];
  const bool resume = t.carry && !t.restart;
  HALFTILE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    a[r] = t.a + r * t.a_stride;
    HALFTILE_UNROLL
    for (int v = 0; v < kWidth; ++v) sums[r][v] = resume ? carried(r, v) : Sum{};
  }

  // Short tiles stream, and need their lines soon: into L1. Tall ones fetch the next panel: into
  // L2.
  constexpr int kLocality = kRows <= 4 ? 3 : 2;
  const Size panel_stride = t.panel_stride, ahead_step = t.ahead_step,
             ahead_stride = t.ahead_stride;
  std::uintptr_t ahead = t.ahead + first * ahead_stride;
  const char* const b = t.b + first * panel_stride;
  const auto prefetch = [&]() __attribute__((always_inline)) {
    HALFTILE_UNROLL
    for (int line = 0; line < kLines; ++line, ahead += ahead_step) {
      HALFTILE_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + p * ahead_stride), 0, kLocality);
      }
    }
  };
  if constexpr (kDecoding != Decoding::none) {
    // In turns that are short enough for the core to overlap each with the decoding of the next.
    constexpr Size kUnits = kDecoding == Decoding::in_registers ? 1 : 4,
                   kTurn = kUnits * kUnitBytes / (kVectors * kLanes * size_of(Product::kB));
    const Size units = ceil_div(t.depth * kUnits, kTurn);
    const auto advance = [&]() __attribute__((always_inline)) {
      HALFTILE_UNROLL
      for (const char*& row : a) row += kTurn * size_of(Product::kA);
    };
    for (Size unit = 0; unit < units; unit += kUnits, advance()) {
      if constexpr (kDecoding == Decoding::in_registers) {
        // Only a unit that has an escape, or is cut short, goes through memory.
        const Size end =
            lesser(t.depth / kTurn, units_before_escape(*t.compressed, first, kPanels));
        const Bytes table = load_table(t.compressed->table);
        const Source all = t.compressed->units.at(first, 0);
        for (; unit < end; ++unit, advance()) {
          const Source own = all.at(0, unit * compressed_unit_bytes(Product::kB));
          accumulate_unit<kRows, kVectors, kPanels>(sums, a, own, table, prefetch);
        }
        if (unit == units) break;
      }
      char* const values = const_cast<char*>(b) + unit * kUnitBytes;
      for (int p = 0; p < kPanels; ++p) {
        decode_inline<Product::kB>(*t.compressed, first + p, unit, lesser(kUnits, units - unit),
                                   values + p * panel_stride);
      }
      accumulate<Product, kRows, kVectors, kPanels>(
          sums, a, values, panel_stride, lesser(kTurn, t.depth - unit / kUnits * kTurn), prefetch);
    }
  } else {
    accumulate<Product, kRows, kVectors, kPanels>(sums, a, b, panel_stride, t.depth, prefetch);
  }

  if (t.carry && t.restart) {
    HALFTILE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      HALFTILE_UNROLL
      for (int v = 0; v < kWidth; ++v) sums[r][v] += carried(r, v);
    }
  }
  char* const c = t.c + offset;
  const Size c_stride = t.c_stride;
  HALFTILE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    HALFTILE_UNROLL
    for (int v = 0; v < kWidth; ++v) store(c + r * c_stride + v * kVectorBytes, sums[r][v]);
  }
}

// Takes kPanels at a time for as long as it can, and then fewer.
template <class Product, int kRows, int kVectors, int kPanels, int kFewer>
void multiply_groups(const Tile& t, Size p) {
  // Widening beside so many sums leaves no register for decoding, and the sums would spill.
  constexpr bool kCrowded =
      Product::kParts > 1 && 4 * kRows * kVectors * kPanels >= 3 * kVectorRegisters;
  for (; p + kPanels <= t.panels; p += kPanels) {
    if constexpr (DecodesInRegisters<Product, kRows, kVectors>) {
      if (t.compressed && t.compressed->read_once) {
        multiply_panels<Product, kRows, kVectors, kPanels, Decoding::in_registers>(t, p);
        continue;
      }
    }
    if constexpr (kCrowded) {
      const Size units = ceil_div(t.depth * kVectors * kLanes * size_of(Product::kB), kUnitBytes);
      for (Size i = p; t.compressed && i < p + kPanels; ++i) {
        t.compressed->decode(*t.compressed, i, 0, units,
                             const_cast<char*>(t.b) + i * t.panel_stride);
      }
    } else if constexpr (Product::kB != Dtype::float32) {
      if (t.compressed) {
        multiply_panels<Product, kRows, kVectors, kPanels, Decoding::to_memory>(t, p);
        continue;
      }
    }
    multiply_panels<Product, kRows, kVectors, kPanels, Decoding::none>(t, p);
  }
  if constexpr (kPanels > 1) {
    multiply_groups<Product, kRows, kVectors, (kPanels > kFewer ? kFewer : 1), 1>(t, p);
  }
}

template <class Product, int kRows, int kVectors, int kPanels>
void multiply(const Tile& t) {
  if constexpr (kRows > 1) {
    if (t.rows < kRows) return multiply<Product, kRows - 1, kVectors, kPanels>(t);
  }
  // Few rows make too few chains to hide the product's latency, and one stream does not keep
  // memory busy, so they take more panels at once.
  constexpr int kStreams = 8 / (kRows * kVectors);
  multiply_groups<Product, kRows, kVectors, (kStreams > kPanels ? kStreams : kPanels), kPanels>(t,
                                                                                                0);
}

// The tile's columns are those of kPanels panels.
template <class Product, int kRows, int kColumns, int kPanels = 1>
constexpr MatmulKernel matmul_kernel(const char* name) {
  MatmulKernel kernel{.name = name,
                      .a = Product::kA,
                      .b = Product::kB,
                      .mr = kRows,
                      .nr = kColumns / kPanels,
                      .k_step = Product::kDepth,
                      .panels = kPanels,
                      .multiply = multiply<Product, kRows, kColumns / kPanels / kLanes, kPanels>,
                      .peak = peak_loop<Product>};
  if constexpr (Product::kB == Dtype::int8) {
    kernel.a_levels = Product::kLevelsA;
    kernel.b_zero = RemovesZeroPoint<Product> ? 0 : 128;
  } else if constexpr (!IsBlockProduct<Product>) {
    kernel.multiply_unpacked = multiply_unpacked<Product>;
  }
  return kernel;
}

}  // namespace
}  // namespace halftile
