#include "search/id_table.h"

#include <algorithm>

namespace halftile {
namespace {

// A look-up misses the cache at its bucket, and again at the id of that bucket's row.
constexpr Size kAhead = 12;

}  // namespace

void IdTable::find(Version version, std::span<const std::int64_t> ids, Size offset,
                   std::int64_t* places) {
  hash_up_to(version.rows);
  for (Size i = 0; i < std::ssize(ids); ++i) {
    if (ids_ && i + 2 * kAhead < std::ssize(ids) && places[i + kAhead] < 0) {
      __builtin_prefetch(&buckets_[bucket_of(ids[i + 2 * kAhead])]);
      const std::uint32_t row = buckets_[bucket_of(ids[i + kAhead])];
      if (row != kEmpty) __builtin_prefetch(&ids_[row]);
      if (row < turns_.size()) __builtin_prefetch(&turns_[row]);
    }
    if (places[i] >= 0) continue;
    if (const Size row = row_of(version, ids[i]); row >= 0) places[i] = offset + row;
  }
}

IdTable::Version IdTable::remove(Version version, std::span<const std::int64_t> ids) {
  hash_up_to(version.rows);
  tombstones_.resize(version.tombstones);
  for (const std::int64_t id : ids) {
    const Size row = row_of(version, id);
    if (row < 0) continue;
    turns_.resize(capacity_, kEmpty);
    tombstones_.push_back(row);
    turns_[row] = version.tombstones++;
  }
  return version;
}

Size IdTable::bytes() const {
  return (buckets_.size() + tombstones_.capacity() + turns_.size()) * sizeof(std::uint32_t);
}

void IdTable::hash_up_to(Size rows) {
  if (!ids_) return;
  buckets_.resize(2 * capacity_, kEmpty);
  for (; hashed_ < rows; ++hashed_) {
    if (hashed_ + kAhead < rows) __builtin_prefetch(&buckets_[bucket_of(ids_[hashed_ + kAhead])]);
    Size bucket = bucket_of(ids_[hashed_]);
    while (buckets_[bucket] != kEmpty) bucket = after(bucket);
    buckets_[bucket] = hashed_;
  }
}

// Two rounds of mixing, since ids often step by a power of two or differ only in their high bits.
Size IdTable::bucket_of(std::int64_t id) const {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const std::uint64_t mixed = static_cast<std::uint64_t>(id) * kGoldenRatio;
  return ((mixed ^ mixed >> 32) * kGoldenRatio >> 32) * buckets_.size() >> 32;
}

Size IdTable::row_of(Version version, std::int64_t id) const {
  if (!ids_) return id >= first_id_ && is_present(version, id - first_id_) ? id - first_id_ : -1;
  for (Size bucket = bucket_of(id); buckets_[bucket] != kEmpty; bucket = after(bucket)) {
    const Size row = buckets_[bucket];
    if (ids_[row] == id && is_present(version, row)) return row;
  }
  return -1;
}

bool IdTable::is_present(Version version, Size row) const {
  if (row >= version.rows) return false;
  return version.tombstones == 0 || turns_[row] >= version.tombstones ||
         tombstones_[turns_[row]] != row;
}

}  // namespace halftile
