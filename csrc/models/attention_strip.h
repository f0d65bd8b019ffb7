// The heart of attention, with a cache and without: a strip of queries, as many as a kernel's tile
// has rows, against one head's keys and values in that kernel's panels.
#pragma once

#include <span>

#include "base/buffer.h"
#include "kernels/model_routines.h"
#include "kernels/registry.h"

namespace halftile {

class StripAttention {
 public:
  static constexpr Size kMostRows = 32;  // in any kernel's tile

  // Positions count from the start of the panels. A key is a column of its panel. Values lie along
  // K, and are finite up to the end of the last step of the kernel that a query reaches into.
  struct Operands {
    Source queries;        // in the kernel's `a`, padded with zeros to its `k_step`
    std::span<Seen> seen;  // of each query; overwritten
    Source keys, values;
    const float* bias = nullptr;  // as in SoftmaxRows
    bool from_memory = false;     // whether the panels are likely to be in no cache
  };

  // A `soft_cap` of zero is none.
  StripAttention(const Multiplier& kernel, Size head_size, float scale, float soft_cap);

  Size depth() const { return depth_; }
  Size value_panels() const { return value_panels_; }

  // Writes each query's float32 sums of weighted values, for whole panels, and its SoftmaxTotals.
  // Both mean nothing for a query that sees no position. The caller has entered the kernel.
  void attend(const Operands& operands, Target sums, Target totals, Buffer& scratch) const;

 private:
  void in_three_steps(const AttentionStrip& strip, const float* bias, Buffer& scratch) const;
  void on_tiles(const AttentionStrip& strip, Buffer& scratch) const;

  const Multiplier& kernel_;
  const ModelRoutines& routines_;
  Size depth_;  // the head size, padded for the kernel
  Size value_panels_;
  float scale_;
  float soft_cap_;
};

}  // namespace halftile
