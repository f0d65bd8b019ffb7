// Which back ends this build has, and the products that each takes.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "gemm/gemm.h"

namespace halftile {

// oneDNN refused or failed. The result may be partly written, and the native path can redo it.
struct BackendError : std::runtime_error {
  using runtime_error::runtime_error;
};

// An (N, K) matrix in the layout that oneDNN's primitive prefers.
struct Reordered {
  Dtype dtype;
  Buffer values;
};

// BRGeMM takes no smaller M, N or K, and only multiples of this for K.
inline constexpr Size kBrgemmUnit = 32;

std::string onednn_version();  // empty in a build without it
Size onednn_cache_size();      // the generated kernels and primitives that are kept

// Each gives an empty string if there is no such reason. A back end multiplies in `kernel.b`.
std::string why_not_built(Backend backend);
std::string why_declined(Backend backend, const Multiplier& kernel, Dtype a, Size m, Size n, Size k,
                         int max_isa);
// Asks oneDNN for a small product, which is the one way to learn what it has on this CPU.
std::string why_unsupported(Backend backend, const Multiplier& kernel);

// Whether the primitive can read a packed weight's own panels. If not, it needs `reorder`.
bool primitive_reads(const Panels& panels, const Multiplier& kernel);
Reordered reorder(const Matrix& weight, const Multiplier& kernel, Executor& executor);

void run_on_backend(const Problem& problem, const Multiplier& kernel, const GemmConfig& config,
                    Executor& executor, Zones* zones);

}  // namespace halftile
