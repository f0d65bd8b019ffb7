#include "search/means.h"

#include <numeric>

namespace halftile {
namespace {

// A cluster's changes are summed in pieces of this many rows, which threads share.
constexpr Size kPiece = 1024;

// A cluster is summed afresh once this many times what it holds has passed through its sums, which
// keeps their error near that of fresh ones. An outlier that leaves sets it off at once.
constexpr double kMostTurnover = 8;

Size row_of(Size change) { return change < 0 ? ~change : change; }

}  // namespace

Means::Means(const Matrix& rows, const double* weights, Size k, const SearchRoutines& routines)
    : rows(rows),
      k(k),
      weights_(weights),
      metric_(MetricType::sqeuclidean, rows.cols, routines),
      stride_(round_up(rows.cols + kTotals, kSumLanes)),
      clusters_(k),
      sums_(k * stride_),
      summed_(rows.rows) {}

void Means::list_changes(const std::int32_t* labels) {
  for (Size i = 0; i < k; ++i) {
    Cluster& cluster = clusters_[i];
    cluster.afresh |= cluster.origin < 0 || labels[cluster.origin] != i;
  }
  const auto for_changes = [&](const auto& visit) {
    for (Size row = 0; row < rows.rows; ++row) {
      const int from = summed_[row], to = labels[row];
      if ((from == to && !clusters_[to].afresh) || weights_[row] == 0) continue;
      visit(to, row);
      if (from != to && !clusters_[from].afresh) visit(from, ~row);
    }
  };
  starts_.assign(k + 2, 0);
  for_changes([&](int cluster, Size) { ++starts_[cluster + 2]; });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  changes_.resize(starts_.back());
  for_changes([&](int cluster, Size change) { changes_[starts_[cluster + 1]++] = change; });
  std::copy_n(labels, rows.rows, summed_.begin());
}

void Means::add_piece(Size cluster, Size begin, double* sums) const {
  const RowRoutines& routines = metric_.routines().rows[static_cast<int>(rows.dtype)];
  Points points(metric_, 1);
  metric_.read(rows, clusters_[cluster].origin, points[0]);
  double* const totals = sums + rows.cols;
  const std::span piece(&changes_[begin], std::min(kPiece, starts_[cluster + 1] - begin));
  for_fetched(rows, piece, row_of, [&](Size change) {
    const Size row = row_of(change);
    const double weight = change < 0 ? -weights_[row] : weights_[row];
    const double bulk = weight * metric_.cost(points[0], rows, row, points.spare());
    routines.add_difference(rows.row(row), points[0].exact, weight, rows.cols, sums);
    totals[kMass] += weight, totals[kMassMoved] += std::abs(weight);
    totals[kBulk] += bulk, totals[kBulkMoved] += std::abs(bulk);
  });
}

void Means::add_changes(Executor& executor) {
  struct Piece {
    Size cluster, begin;
    Size spare;  // where it is summed, or -1 for a first piece, which goes straight to its cluster
  };
  std::vector<Piece> pieces;
  Size spares = 0;
  for (Size i = 0; i < k; ++i) {
    if (std::exchange(clusters_[i].afresh, false)) {
      std::fill_n(sums_of(i), stride_, 0);
      clusters_[i].origin = starts_[i] < starts_[i + 1] ? changes_[starts_[i]] : -1;
    }
    for (Size at = starts_[i]; at < starts_[i + 1]; at += kPiece)
      pieces.push_back({i, at, at == starts_[i] ? -1 : spares++});
  }
  AlignedVector<double> spare(spares * stride_);
  executor.run(pieces.size(), [&](Size i, const Worker&) {
    const Piece& piece = pieces[i];
    add_piece(piece.cluster, piece.begin,
              piece.spare < 0 ? sums_of(piece.cluster) : &spare[piece.spare * stride_]);
  });
  for (const Piece& piece : pieces) {
    for (Size j = 0; piece.spare >= 0 && j < stride_; ++j)
      sums_of(piece.cluster)[j] += spare[piece.spare * stride_ + j];
  }
}

bool Means::has_cancelled(Size cluster) {
  const double* const totals = sums_of(cluster) + rows.cols;
  return !(totals[kMassMoved] <= kMostTurnover * totals[kMass] &&
           totals[kBulkMoved] <= kMostTurnover * totals[kBulk]);
}

template <class Float>
void Means::update(const std::int32_t* labels, Float* centres, double* masses, Executor& executor) {
  list_changes(labels);
  add_changes(executor);
  std::vector<Size> changed;
  bool again = false;
  for (Size i = 0; i < k; ++i) {
    if (starts_[i] == starts_[i + 1]) continue;
    changed.push_back(i);
    again |= clusters_[i].afresh = has_cancelled(i);
  }
  if (again) list_changes(labels), add_changes(executor);

  const Size d = rows.cols;
  for (Size i = 0; i < k; ++i) masses[i] = sums_of(i)[d + kMass];
  executor.run_ranges(changed.size(), 64, [&](Size begin, Size end, const Worker&) {
    Points origin(metric_, 1);
    for (const Size i : std::span(changed).subspan(begin, end - begin)) {
      if (!(masses[i] > 0)) continue;
      metric_.read(rows, clusters_[i].origin, origin[0]);
      const double *const from = origin[0].exact, *const sums = sums_of(i), mass = masses[i];
      for (Size j = 0; j < d; ++j) centres[i * d + j] = from[j] + sums[j] / mass;
    }
  });
}

template void Means::update(const std::int32_t*, float*, double*, Executor&);
template void Means::update(const std::int32_t*, double*, double*, Executor&);

}  // namespace halftile
