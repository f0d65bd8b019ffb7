#include "search/coded_rows.h"

#include <string_view>
#include <unordered_set>

namespace halftile {
namespace {

std::string_view bytes_of(const Matrix& rows, Size i) {
  return {rows.row(i), static_cast<std::size_t>(rows.cols * size_of(rows.dtype))};
}

}  // namespace

CodedRows::CodedRows(const Matrix& rows, const Filter& filter, Executor& executor)
    : rows(rows),
      filter(filter),
      metric(MetricType::sqeuclidean, rows.cols, *filter.routines),
      margins(metric, filter, 1),
      scaler_(Scaler::fit(metric, rows, rows.rows, std::identity())),
      stride_(std::max(round_up(rows.cols, filter.k_step), metric.padded()) * size_of(filter.a)),
      codes_(rows.rows * stride_),
      terms_(rows.rows) {
  const Size written = metric.padded() * size_of(filter.a);
  executor.run_ranges(rows.rows, kBlock, [&](Size begin, Size end, const Worker&) {
    Points points(metric, 1);
    AlignedVector<float> z(metric.padded());
    for (Size i = begin; i < end; ++i) {
      if (i + 2 < end) prefetch_row(rows, i + 2);
      char* const codes = codes_.data() + i * stride_;
      metric.read(rows, i, points[0]);
      terms_[i] = margins.round_query(points[0], scaler_, z.data(), codes);
      std::fill(codes + written, codes + stride_, 0);
    }
  });
}

QuantizedRows CodedRows::code(const Matrix& centres, Executor& executor) const {
  QuantizedRows coded(filter, metric, round_up(centres.rows, filter.nr));
  std::vector<std::size_t> hashes(centres.rows);
  executor.run_ranges(centres.rows, 2 * filter.nr, [&](int begin, int end, const Worker&) {
    Points points(metric, 1);
    AlignedVector<float> z(metric.padded());
    coded.fill({.begin = begin, .end = end}, [&](Size centre, char* codes) {
      hashes[centre] = std::hash<std::string_view>()(bytes_of(centres, centre));
      metric.read(centres, centre, points[0]);
      return margins.round_row(z.data(), scaler_.shift(metric, points[0], z.data()), 0, codes);
    });
  });

  // No bound can tell equal centres apart, so every row would measure them all.
  const auto hash = [&](Size i) { return hashes[i]; };
  const auto equal = [&](Size i, Size j) { return bytes_of(centres, i) == bytes_of(centres, j); };
  std::unordered_set<Size, decltype(hash), decltype(equal)> seen(centres.rows, hash, equal);
  for (Size i = 0; i < centres.rows; ++i) {
    if (!seen.insert(i).second) coded.offsets[i] = HUGE_VALF;
  }
  return coded;
}

}  // namespace halftile
