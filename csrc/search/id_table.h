// Finds the row that has an id, among some rows that can be appended to and removed from.
//
// The table only ever grows, and a `Version` says how much of it counts. So a search that began
// before a change goes on seeing the rows as they were, and a change that is abandoned halfway
// leaves nothing that the next one does not overwrite. Calls must not overlap.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/types.h"

namespace halftile {

class IdTable {
 public:
  struct Version {
    Size rows;        // the first so many exist
    Size tombstones;  // and the first so many of `tombstones()` have been removed
  };

  // Borrows `ids`, which are read only up to a version's rows. Without them, row i has the id
  // `first_id + i`. An id may recur only after its earlier row was removed.
  IdTable(const std::int64_t* ids, Size first_id, Size capacity)
      : ids_(ids), first_id_(first_id), capacity_(capacity) {}

  // For each id that is present, writes `offset` plus its row. Skips those found already, whose
  // places are not negative.
  void find(Version version, std::span<const std::int64_t> ids, Size offset, std::int64_t* places);

  // Removes the rows of those ids that are present, from the latest version. Returns the next.
  Version remove(Version version, std::span<const std::int64_t> ids);

  // The removed rows, which keep their numbers, in the order of their removal.
  std::span<const std::uint32_t> tombstones() const { return tombstones_; }

  Size capacity() const { return capacity_; }
  Size bytes() const;

 private:
  static constexpr std::uint32_t kEmpty = UINT32_MAX;

  void hash_up_to(Size rows);
  Size bucket_of(std::int64_t id) const;
  Size after(Size bucket) const { return bucket + 1 == std::ssize(buckets_) ? 0 : bucket + 1; }
  Size row_of(Version version, std::int64_t id) const;  // or -1
  bool is_present(Version version, Size row) const;

  const std::int64_t* ids_;
  Size first_id_;
  Size capacity_;

  // These are made on first use, since many indexes are only ever searched.
  std::vector<std::uint32_t> buckets_;  // rows, by linear probing
  Size hashed_ = 0;
  std::vector<std::uint32_t> tombstones_;
  std::vector<std::uint32_t> turns_;  // by row: its place in `tombstones_`, if that has it there
};

}  // namespace halftile
