#include "bindings/kernels.h"
#include "search/hierarchy.h"
#include "search/kmeans.h"
#include "search/means.h"

namespace halftile::bindings {
namespace {

Size length_of(Array array) {
  require(array.ndim() == 1, "one axis");
  return array.shape[0];
}

auto link(const Segment& segment, Array costs, Array neighbours, Size min_samples, double alpha,
          Array linkage, int threads, nb::handle progress) {
  const Size n = segment.rows.rows, k = costs.matrix().cols;
  require(!segment.tree.is_flat(), "a segment with boxes");
  require(k > 0 && min_samples > 0 && min_samples <= k + 1 && alpha > 0, "enough neighbours");
  const SpanningTreeRequest request{k, costs.items<double>(n * k),
                                    neighbours.items<std::int64_t>(n * k), min_samples, alpha};
  require(std::all_of(request.neighbours, request.neighbours + n * k,
                      [&](Size row) { return row >= 0 && row < n; }),
          "neighbours among the rows");
  ClusterMerge* const merges = linkage.items<ClusterMerge>(n - 1);
  return run(threads, progress, [&](Executor& executor) {
    return single_linkage(segment, request, merges, executor);
  });
}

void condense(CondensedTree* self, Array linkage, const Selection& selection) {
  const Size n = length_of(linkage) + 1;
  require(n > 1 && selection.min_cluster_size > 1, "two rows, and clusters of two");
  const std::span merges(linkage.items<const ClusterMerge>(n - 1), n - 1);
  for (Size made = n; const ClusterMerge& merge : merges) {
    const auto [low, high] = std::minmax(merge.left, merge.right);
    require(low >= 0 && high < made++, "merges of earlier nodes");
  }
  run(1, [&](Executor&) { new (self) CondensedTree(merges, selection); });
}

void label_points(const CondensedTree& tree, Array rows, Array distances, Array labels,
                  Array probabilities) {
  const Size n = length_of(rows);
  const std::span attached(rows.items<const std::int64_t>(n), n);
  require(std::ranges::all_of(attached, [&](Size row) { return row >= 0 && row < tree.rows(); }),
          "rows of the tree");
  const double* const gaps = distances.items<const double>(n);
  auto* const numbers = labels.items<std::int64_t>(n);
  double* const strengths = probabilities.items<double>(n);
  run(1, [&](Executor&) {
    for (Size i = 0; i < n; ++i) {
      const auto [label, probability] = tree.membership(attached[i], gaps[i]);
      numbers[i] = label, strengths[i] = probability;
    }
  });
}

Matrix dense_rows(Array array, Size columns = -1) {
  const Matrix rows = array.matrix();
  require(rows.rows > 0 && rows.cols > 0 && rows.has_dense_rows(), "some dense rows");
  require(columns < 0 || rows.cols == columns, "centres of the rows' width");
  return rows;
}

std::int32_t* labels_of(Array array, const Matrix& rows, const Matrix& centres) {
  const std::span labels(array.items<std::int32_t>(rows.rows), rows.rows);
  std::uint32_t highest = 0;
  for (const std::uint32_t label : labels) highest = std::max(highest, label);
  require(highest < centres.rows, "labels that name centres");
  return labels.data();
}

void code_rows(CodedRows* self, const Filter& filter, bool split, Array data, int threads) {
  const Matrix rows = dense_rows(data);
  require(filter.b != Dtype::int8 || rows.cols <= kMaxIntegerColumns, "fewer columns for int8");
  require(!split || filter.a == Dtype::bfloat16, "a BF16 filter to split for");
  run(threads,
      [&](Executor& executor) { new (self) CodedRows(rows, usable(filter), split, executor); });
}

auto seed(const CodedRows& coded, Array weights, Array draws, Array rows, int threads,
          nb::handle progress) {
  const Size k = length_of(rows), trials = draws.matrix().cols;
  const std::span chosen(rows.items<std::int64_t>(k), k);
  require(k > 0 && trials > 0 && chosen[0] >= 0 && chosen[0] < coded.rows.rows, "a first row");
  const double* const by_row = weights.items<const double>(coded.rows.rows);
  const double* const uniform = draws.items<const double>((k - 1) * trials);
  return run(threads, progress, [&](Executor& executor) {
    return choose_seeds(coded, by_row, uniform, trials, chosen, executor);
  });
}

auto assign_rows(const CodedRows& coded, Array centres, Array shifts, Array labels, Array bounds,
                 int threads, nb::handle progress) {
  const Matrix to = dense_rows(centres, coded.rows.cols);
  const double* const moved = shifts.items<const double>(to.rows);
  std::int32_t* const nearest = labels_of(labels, coded.rows, to);
  double* const limits = bounds.items<double>(coded.rows.rows);
  return run(threads, progress, [&](Executor& executor) {
    return assign(coded, to, moved, nearest, limits, executor);
  });
}

void costs_of(const Filter& filter, Array data, Array centres, Array labels, Array costs,
              int threads) {
  const Matrix rows = dense_rows(data), to = dense_rows(centres, rows.cols);
  const std::int32_t* const named = labels_of(labels, rows, to);
  double* const out = costs.items<double>(rows.rows);
  const SearchRoutines& routines = *usable(filter).routines;
  run(threads, [&](auto& e) { measure_costs(rows, to, named, routines, out, e); });
}

void start_means(Means* self, const Filter& filter, Array data, Array weights, Size k) {
  const Matrix rows = dense_rows(data);
  require(k > 0, "a cluster");
  new (self) Means(rows, weights.items<const double>(rows.rows), k, *usable(filter).routines);
}

void update_means(Means& means, Array labels, Array centres, Array masses, int threads) {
  const Matrix to = dense_rows(centres, means.rows.cols);
  require(to.rows == means.k, "a centre for each cluster");
  const std::int32_t* const named = labels_of(labels, means.rows, to);
  double* const weighed = masses.items<double>(means.k);
  const auto fill = [&](auto* out) {
    run(threads, [&](Executor& executor) { means.update(named, out, weighed, executor); });
  };
  to.dtype == Dtype::float32 ? fill(centres.items<float>(to.rows * to.cols))
                             : fill(centres.items<double>(to.rows * to.cols));
}

}  // namespace

void bind_cluster(nb::module_& module) {
  using namespace nb::literals;
  module.def("single_linkage", link, "segment"_a, "costs"_a, "neighbors"_a, nb::kw_only(),
             "min_samples"_a, "alpha"_a, "merges"_a, "threads"_a, "progress"_a.none());
  nb::enum_<SelectionMethod>(module, "SelectionMethod")
      .value("eom", SelectionMethod::excess_of_mass)
      .value("leaf", SelectionMethod::leaves);
  nb::class_<Selection>(module, "Selection")
      .def(nb::init<Size, Size, SelectionMethod, bool, double>(), nb::kw_only(),
           "min_cluster_size"_a, "max_cluster_size"_a, "method"_a, "allow_single_cluster"_a,
           "epsilon"_a);
  nb::class_<CondensedTree>(module, "CondensedTree")
      .def("__init__", condense, "merges"_a, "selection"_a)
      .def("label", label_points, "rows"_a, "distances"_a, "labels"_a, "probabilities"_a);

  nb::class_<CodedRows>(module, "CodedRows")
      .def("__init__", code_rows, "filter"_a, "split"_a, "rows"_a, "threads"_a,
           nb::keep_alive<1, 4>())
      .def("choose_seeds", seed, "weights"_a, "draws"_a, "chosen"_a, "threads"_a,
           "progress"_a.none())
      .def("assign", assign_rows, "centres"_a, "shifts"_a, "labels"_a, "bounds"_a, "threads"_a,
           "progress"_a.none());
  module.def("measure_costs", costs_of, "filter"_a, "rows"_a, "centres"_a, "labels"_a, "costs"_a,
             "threads"_a);
  nb::class_<Means>(module, "Means")
      .def("__init__", start_means, "filter"_a, "rows"_a, "weights"_a, "k"_a,
           nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>())
      .def("update", update_means, "labels"_a, "centres"_a, "masses"_a, "threads"_a);
}

}  // namespace halftile::bindings
