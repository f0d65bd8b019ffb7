// The ways in which a product can be run. On the native back end, all give the same bits.
#pragma once

#include <string>
#include <vector>

#include "gemm/settings.h"
#include "kernels/kernel.h"

namespace halftile {

// Which operand stays in L1 while the other passes over it from L2.
enum class Order { panels_outer, rows_outer };

// What each thread has to itself. `any` leaves it to the shape.
enum class Split { any, rows, columns };

struct GemmConfig {
  Size mc;  // the most rows, columns and depth in a task's slice
  Size nc;
  Size kc;
  Order order = Order::panels_outer;
  Split split = Split::any;
  Backend backend = Backend::native;

  // How many bytes ahead to prefetch weights that a single tile of rows streams through.
  Size distance = 2048;
  // How much other work a kernel does at a time. A vector kernel decodes this many words of each
  // compressed column, a multiple of 32. A tile unit finishes at least this many rows.
  Size turn = 32;

  bool operator==(const GemmConfig&) const = default;
  std::string name() const;
};

// How a right operand lies: packed, or plain and dense along one of its axes.
enum class Form { packed, along_k, along_n };

// Bytes in one core's data caches. These modest ones serve until the system's are set.
struct Caches {
  Size l1 = 32 << 10;
  Size l2 = 512 << 10;
};
inline Caches caches;

inline bool loads_tiles(const MatmulKernel& kernel) { return kernel.tiles; }

// The configs worth a trial during real calls, the default first.
std::vector<GemmConfig> likely_configs(Backend backend, const MatmulKernel& kernel, Form form,
                                       Size m, Size n, Size k, int bf16_terms = 1);

// A grid around a default, for when there is time to spare.
std::vector<GemmConfig> configs_around(const GemmConfig& usual, Size m, Size k);

}  // namespace halftile
