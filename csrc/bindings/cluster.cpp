#include <nanobind/stl/tuple.h>

#include "bindings/kernels.h"
#include "search/hierarchy.h"
#include "search/kmeans.h"
#include "search/means.h"

namespace halftile::bindings {
namespace {

auto as_tuple(const Counts& c) { return std::tuple(c.pairs, c.hits, c.survivors); }

Size length_of(nb::handle object) {
  const Array array(object);
  require(array.ndim() == 1, "one axis");
  return array.shape[0];
}

auto link(const Segment& segment, nb::handle costs, nb::handle neighbours, Size min_samples,
          double alpha, nb::handle linkage, int threads, nb::handle progress) {
  const Size n = segment.rows.rows, k = Array(costs).matrix().cols;
  require(k > 0 && min_samples > 0 && min_samples <= k + 1 && alpha > 0, "enough neighbours");
  const SpanningTreeRequest request{k, Array(costs).items<double>(n * k),
                                    Array(neighbours).items<std::int64_t>(n * k), min_samples,
                                    alpha};
  require(std::all_of(request.neighbours, request.neighbours + n * k,
                      [&](Size row) { return row >= 0 && row < n; }),
          "neighbours among the rows");
  Merge* const merges = Array(linkage).items<Merge>(n - 1);
  return as_tuple(run(threads, progress, [&](Executor& executor) {
    const SpanningTree tree = spanning_tree(segment, request, executor);
    single_linkage(tree.edges, merges);
    return tree.counts;
  }));
}

// `linkage` is as `link` made it.
void select(nb::handle linkage, Size min_cluster_size, Size max_cluster_size, bool leaves,
            bool allow_single_cluster, double epsilon, nb::handle labels,
            nb::handle probabilities) {
  const Size n = length_of(labels);
  require(n > 1 && min_cluster_size > 1, "two rows, and clusters of two");
  const std::span merges(Array(linkage).items<const Merge>(n - 1), n - 1);
  const Selection selection{min_cluster_size, max_cluster_size, leaves, allow_single_cluster,
                            epsilon};
  auto* const numbers = Array(labels).items<std::int64_t>(n);
  double* const strengths = Array(probabilities).items<double>(n);
  run(1, [&](Executor&) { select_clusters(merges, selection, numbers, strengths); });
}

Matrix dense_rows(nb::handle array, Size columns = -1) {
  const Matrix rows = Array(array).matrix();
  require(rows.rows > 0 && rows.cols > 0 && rows.has_dense_rows(), "some dense rows");
  require(columns < 0 || rows.cols == columns, "centres of the rows' width");
  return rows;
}

std::int32_t* labels_of(nb::handle array, const Matrix& rows, const Matrix& centres) {
  const std::span labels(Array(array).items<std::int32_t>(rows.rows), rows.rows);
  std::uint32_t highest = 0;
  for (const std::uint32_t label : labels) highest = std::max(highest, label);
  require(highest < centres.rows, "labels that name centres");
  return labels.data();
}

void code_rows(CodedRows* self, const Filter& filter, bool split, nb::handle data, int threads) {
  const Matrix rows = dense_rows(data);
  require(filter.b != Dtype::int8 || rows.cols <= kMaxIntegerColumns, "fewer columns for int8");
  require(!split || filter.a == Dtype::bfloat16, "a BF16 filter to split for");
  run(threads,
      [&](Executor& executor) { new (self) CodedRows(rows, usable(filter), split, executor); });
}

auto seed(const CodedRows& coded, nb::handle weights, nb::handle draws, nb::handle rows,
          int threads, nb::handle progress) {
  const Size k = length_of(rows), trials = Array(draws).matrix().cols;
  const std::span chosen(Array(rows).items<std::int64_t>(k), k);
  require(k > 0 && trials > 0 && chosen[0] >= 0 && chosen[0] < coded.rows.rows, "a first row");
  const double* const by_row = Array(weights).items<const double>(coded.rows.rows);
  const double* const uniform = Array(draws).items<const double>((k - 1) * trials);
  return as_tuple(run(threads, progress, [&](Executor& executor) {
    return choose_seeds(coded, by_row, uniform, trials, chosen, executor);
  }));
}

auto assign_rows(const CodedRows& coded, nb::handle centres, nb::handle shifts, nb::handle labels,
                 nb::handle bounds, int threads, nb::handle progress) {
  const Matrix to = dense_rows(centres, coded.rows.cols);
  const double* const moved = Array(shifts).items<const double>(to.rows);
  std::int32_t* const nearest = labels_of(labels, coded.rows, to);
  double* const limits = Array(bounds).items<double>(coded.rows.rows);
  return as_tuple(run(threads, progress, [&](Executor& executor) {
    return assign(coded, to, moved, nearest, limits, executor);
  }));
}

void costs_of(const Filter& filter, nb::handle data, nb::handle centres, nb::handle labels,
              nb::handle costs, int threads) {
  const Matrix rows = dense_rows(data), to = dense_rows(centres, rows.cols);
  const std::int32_t* const named = labels_of(labels, rows, to);
  double* const out = Array(costs).items<double>(rows.rows);
  const SearchRoutines& routines = *usable(filter).routines;
  run(threads, [&](auto& e) { measure_costs(rows, to, named, routines, out, e); });
}

void start_means(Means* self, const Filter& filter, nb::handle data, nb::handle weights, Size k) {
  const Matrix rows = dense_rows(data);
  require(k > 0, "a cluster");
  new (self)
      Means(rows, Array(weights).items<const double>(rows.rows), k, *usable(filter).routines);
}

void update_means(Means& means, nb::handle labels, nb::handle centres, nb::handle masses,
                  int threads) {
  const Matrix to = dense_rows(centres, means.rows.cols);
  require(to.rows == means.k, "a centre for each cluster");
  const std::int32_t* const named = labels_of(labels, means.rows, to);
  double* const weighed = Array(masses).items<double>(means.k);
  const auto fill = [&](auto* out) {
    run(threads, [&](Executor& executor) { means.update(named, out, weighed, executor); });
  };
  to.dtype == Dtype::float32 ? fill(Array(centres).items<float>(to.rows * to.cols))
                             : fill(Array(centres).items<double>(to.rows * to.cols));
}

}  // namespace

void bind_cluster(nb::module_& module) {
  const auto any = nb::arg();
  const auto optional = nb::arg().none();
  module.def("single_linkage", link, any, any, any, any, any, any, any, optional);
  module.def("select_clusters", select);

  nb::class_<CodedRows>(module, "CodedRows")
      .def("__init__", code_rows, nb::keep_alive<1, 4>())
      .def("choose_seeds", seed, any, any, any, any, optional)
      .def("assign", assign_rows, any, any, any, any, any, optional);
  module.def("measure_costs", costs_of);
  nb::class_<Means>(module, "Means")
      .def("__init__", start_means, nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>())
      .def("update", update_means);
}

}  // namespace halftile::bindings
