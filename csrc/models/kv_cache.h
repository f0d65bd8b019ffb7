// The keys and values of one sequence, in the layout that Attention reads.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "models/attention.h"

namespace halftile {

// A list of blocks, each of which holds kBlock positions of all layers and heads. Caches with a
// common prefix share its blocks, and a shared block is copied before it is written. A cache does
// not know which positions are valid: to forget some, a caller writes over them.
class KvCache {
 public:
  static constexpr Size kBlock = Attention::kBlock;

  explicit KvCache(Size block_bytes) : block_bytes_(block_bytes) {}

  // A cache that shares the blocks of the first positions.
  KvCache prefix(Size positions) const {
    KvCache cache = *this;
    cache.buffers_.resize(std::min(std::ssize(buffers_), ceil_div(positions, kBlock)));
    cache.blocks_.resize(cache.buffers_.size());
    return cache;
  }

  // How many blocks `reserve` would allocate.
  Size missing(Size first, Size end) const {
    Size count = 0;
    for (Size i = first / kBlock; i * kBlock < end; ++i) count += !owns(i);
    return count;
  }

  // Makes the positions [first, end) writable. Those before them must be there already.
  void reserve(Size first, Size end) {
    buffers_.reserve(ceil_div(end, kBlock));
    blocks_.reserve(ceil_div(end, kBlock));
    for (Size i = first / kBlock; i * kBlock < end; ++i) {
      if (owns(i)) continue;
      auto buffer = std::make_shared<Buffer>(block_bytes_);
      if (i * kBlock < first) std::memcpy(buffer->data(), blocks_[i], block_bytes_);
      if (i == std::ssize(blocks_)) buffers_.emplace_back(), blocks_.emplace_back();
      blocks_[i] = buffer->data();
      buffers_[i] = std::move(buffer);
    }
  }

  Size capacity() const { return std::ssize(blocks_) * kBlock; }
  Size block_bytes() const { return block_bytes_; }
  std::span<char* const> blocks() const { return blocks_; }

 private:
  bool owns(Size i) const { return i < std::ssize(buffers_) && buffers_[i].use_count() == 1; }

  Size block_bytes_;
  std::vector<std::shared_ptr<Buffer>> buffers_;
  std::vector<char*> blocks_;
};

}  // namespace halftile
