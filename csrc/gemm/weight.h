// A weight matrix that is packed once and then shared. Its values never change.
#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "gemm/problem.h"
#include "gemm/settings.h"

namespace halftile {

// The fastest format that loses nothing, for products of a few rows: bfloat12 for BF16 of 128 KiB
// or more, if the settings' kernels can decode it.
Format lossless_format(Dtype dtype, Size rows, Size cols, const Settings& settings);

// The most rows at which that compression pays.
Size few_rows(const Settings& settings);

class PackedWeight {
 public:
  // `weight` is (N, K), in float32 or BF16. One that bfloat12 does not suit is kept as bfloat16.
  PackedWeight(const Matrix& weight, Format format, const Settings& settings, Executor& executor);

  // A quantized one again, from what `unpack` and `scales` gave.
  PackedWeight(const Matrix& bytes, Size cols, std::span<const float> scales, Format format,
               const Settings& settings, Executor& executor);

  ~PackedWeight();

  Format format() const { return panels().format(); }
  Size rows() const { return panels().rows(); }
  Size cols() const { return cols_; }
  Size bytes() const;  // of all its layouts
  std::span<const float> scales() const { return scales_; }

  // What goes in Problem::b.
  Weights operand() const { return {{nullptr, panels().layout().dtype, rows(), cols_}, this}; }

  // The values that a row stands for. Those of a quantized one are what its bytes approximate to.
  void read_rows(Size first, Size count, float* to) const;
  void read_row(Size row, float* to) const { read_rows(row, 1, to); }

  // Of its values, found at the first call. Not for a quantized one.
  Magnitudes magnitudes(const TileRoutines& routines) const;

  // The layout that it was packed in. A call that needs another, under another `max_isa`,
  // `precision` or `backend`, adds that one for good.
  const Panels& panels() const { return *first_.panels; }
  const Panels& panels(const Multiplier& kernel, Executor& executor) const;
  const Reordered& reordered(const Multiplier& kernel, Executor& executor) const;

 private:
  // A list that only grows, so that readers need no lock.
  struct Copy {
    std::optional<Panels> panels;
    std::unique_ptr<Reordered> reordered;
    mutable std::atomic<Copy*> next = nullptr;
  };

  template <class Suits, class Fill>
  const Copy& find_or_add(const Suits& suits, const Fill& fill, Executor& executor) const;

  Size cols_;
  std::vector<float> scales_;  // of each row, if quantized
  Copy first_;
  mutable std::atomic<std::uint64_t> magnitudes_ = 0;  // its bits, or zero until they are known
};

}  // namespace halftile
