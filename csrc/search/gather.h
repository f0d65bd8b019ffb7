// Copies chosen rows. Most of the time goes to cache misses and page faults, which threads overlap.
#pragma once

#include <cstring>
#include <span>

#include "base/executor.h"
#include "search/metric.h"

namespace halftile {

// Row picks[i] becomes row places[i] of `to`, whose rows have no gaps. `rows` has dense rows.
inline void gather_rows(const Matrix& rows, std::span<const std::int64_t> picks, char* to,
                        std::span<const std::int64_t> places, Executor& executor) {
  constexpr Size kTaskBytes = 256 << 10;
  const Size bytes = rows.cols * size_of(rows.dtype);
  executor.run_ranges(picks.size(), kTaskBytes / bytes, [&](Size begin, Size end, const Worker&) {
    Size i = begin;
    for_fetched(rows, picks.subspan(begin, end - begin), std::identity(),
                [&](Size row) { std::memcpy(to + places[i++] * bytes, rows.row(row), bytes); });
  });
}

}  // namespace halftile
