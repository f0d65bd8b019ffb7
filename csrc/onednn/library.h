// What both back ends need of oneDNN: its types, its errors, and a cache of what it generates.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>

#include "onednn/onednn.h"

namespace halftile {

inline dnnl::memory::data_type onednn_type(Dtype dtype) {
  return dtype == Dtype::bfloat16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

// Runs `body`, and turns oneDNN's errors and a lack of memory into a BackendError.
void reporting_failure(const std::function<void()>& body);

// Held while oneDNN generates anything. It is also held across a fork, so that a child finds
// neither our caches nor oneDNN's own half-changed.
std::mutex& generation_mutex();

// The entries of all the caches together, under that mutex.
inline Size cached_entries = 0;

// Keeps the values that were used last. They are oneDNN's shared handles, so one that is dropped
// lives for as long as a call still runs it.
template <class Key, class Value>
class GeneratedCache {
 public:
  explicit GeneratedCache(Size capacity) : capacity_(capacity) {}

  Value get(const Key& key, Value (*generate)(const Key&)) {
    const std::lock_guard lock(generation_mutex());
    auto found = entries_.find(key);
    if (found == entries_.end()) {
      Value value = generate(key);
      const Size before = std::ssize(entries_);
      if (before >= capacity_) {
        const auto last_use = [](const auto& entry) { return entry.second.last_use; };
        entries_.erase(std::ranges::min_element(entries_, {}, last_use));
      }
      found = entries_.emplace(key, Entry{std::move(value), 0}).first;
      cached_entries += std::ssize(entries_) - before;
    }
    found->second.last_use = ++uses_;
    return found->second.value;
  }

 private:
  struct Entry {
    Value value;
    std::uint64_t last_use;
  };

  Size capacity_;
  std::uint64_t uses_ = 0;
  std::map<Key, Entry> entries_;
};

}  // namespace halftile
