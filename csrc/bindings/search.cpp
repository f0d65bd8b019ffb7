#include <nanobind/ndarray.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "base/float_mode.h"
#include "bindings/kernels.h"
#include "search/dbscan.h"
#include "search/nearest.h"
#include "search/pairwise.h"
#include "search/screen.h"
#include "search/within.h"

namespace halftile::bindings {
namespace {

using SegmentList = std::vector<const Segment*>;
using CountsTuple = std::tuple<Size, Size, Size>;

CountsTuple as_tuple(const Counts& counts) { return {counts.pairs, counts.hits, counts.survivors}; }

MetricType metric_type(int code) {
  require(code >= 0 && code <= static_cast<int>(MetricType::haversine), "a metric");
  return static_cast<MetricType>(code);
}

Matrix rows_of(nb::handle array, Size columns = -1) {
  const Matrix rows = Array(array).matrix();
  require(rows.cols > 0 && (columns < 0 || rows.cols == columns), "rows of the data's width");
  require(rows.has_dense_rows() || rows.rows == 0, "dense rows");
  return rows;
}

const Metric& metric_of(const SegmentList& segments) {
  require(!segments.empty() && !std::ranges::count(segments, nullptr), "segments");
  const Metric& metric = segments[0]->metric;
  for (const Segment* segment : segments) {
    require(segment->metric.type() == metric.type() && segment->rows.cols == metric.row_columns(),
            "segments of one metric and width");
  }
  return metric;
}

Size end_of(const SegmentList& segments) {
  Size end = 0;
  for (const Segment* s : segments) end = std::max(end, s->first_id + s->rows.rows);
  return end;
}

const bool* mask_of(nb::handle mask, Size rows) {
  if (mask.is_none()) return nullptr;
  const Array array(mask);
  require(array.ndim() == 1 && array.shape[0] >= rows, "a mask for every row");
  return array.items<const bool>(array.shape[0]);
}

template <class T>
nb::object to_numpy(Growing<T>&& values) {
  if (values.size() == 0) values.truncate(0);  // NumPy wants an address
  auto* held = new Growing<T>(std::move(values));
  const nb::capsule owner(held, [](void* p) noexcept { delete static_cast<Growing<T>*>(p); });
  return nb::ndarray<nb::numpy, T>(held->begin(), {std::size_t(held->size())}, owner).cast();
}

nb::tuple to_python(Matches&& matches) {
  return nb::make_tuple(to_numpy(std::move(matches.firsts)), to_numpy(std::move(matches.ids)),
                        to_numpy(std::move(matches.values)), as_tuple(matches.counts));
}

NearestRequest nearest_request(const Metric& metric, nb::handle queries, nb::handle values,
                               nb::handle ids, bool resume, Size first_query_id) {
  const Matrix matrix = rows_of(queries, metric.row_columns());
  const Size k = Array(values).matrix().cols;
  require(k > 0, "room for a neighbour");
  return {matrix,
          k,
          Array(values).items<double>(matrix.rows * k),
          Array(ids).items<std::int64_t>(matrix.rows * k),
          resume,
          first_query_id};
}

CountsTuple nearest(const SegmentList& segments, nb::handle queries, nb::handle values,
                    nb::handle ids, bool resume, Size first_query_id, nb::handle mask, int threads,
                    nb::handle progress) {
  auto request = nearest_request(metric_of(segments), queries, values, ids, resume, first_query_id);
  request.mask = mask_of(mask, end_of(segments));
  return as_tuple(
      run(threads, progress, [&](auto& e) { return find_nearest(segments, request, e); }));
}

// `values` and `ids` are for all the data. `others` is None, or some rows before the segment's.
CountsTuple join_with_itself(const Segment& segment, nb::handle others, Size first_other_id,
                             nb::handle values, nb::handle ids, bool finds_self, int threads,
                             nb::handle progress) {
  const Matrix all = Array(values).matrix();
  const auto request_for = [&](const Matrix& rows, Size first_id, Size end) {
    require(all.cols > 0 && first_id >= 0 && first_id + rows.rows <= end, "results for each row");
    return NearestRequest{
        .queries = rows,
        .k = all.cols,
        .values = Array(values).items<double>(all.rows * all.cols) + first_id * all.cols,
        .ids = Array(ids).items<std::int64_t>(all.rows * all.cols) + first_id * all.cols,
        .first_query_id = first_id,
        .finds_self = finds_self};
  };
  require(segment.metric.type() != MetricType::dot && !segment.margins.true_norms(),
          "a distance, and eight bits or more");
  const NearestRequest own = request_for(segment.rows, segment.first_id, all.rows);
  if (others.is_none()) {
    return as_tuple(run(threads, progress, [&](auto& e) { return self_join(segment, own, e); }));
  }
  const NearestRequest earlier =
      request_for(rows_of(others, segment.rows.cols), first_other_id, segment.first_id);
  return as_tuple(
      run(threads, progress, [&](auto& e) { return self_join(segment, own, earlier, e); }));
}

CountsTuple nearest_directly(const Filter& filter, bool filters, int type, nb::handle data,
                             Size first_id, nb::handle data_ids, nb::handle queries,
                             nb::handle values, nb::handle ids, bool resume, Size first_query_id,
                             nb::handle mask, int threads, nb::handle progress) {
  const Matrix rows = rows_of(data);
  const Metric metric(metric_type(type), rows.cols, *usable(filter).routines);
  auto request = nearest_request(metric, queries, values, ids, resume, first_query_id);
  request.mask = mask_of(mask, first_id + rows.rows);
  require(
      !filters || (rows.rows > 0 && (filter.b != Dtype::int8 || rows.cols <= kMaxIntegerColumns)),
      "rows that the filter takes");
  const auto* const own_ids =
      data_ids.is_none() ? nullptr : Array(data_ids).items<const std::int64_t>(rows.rows);
  return as_tuple(run(threads, progress, [&](Executor& executor) {
    return find_nearest_directly(metric, rows, first_id, request, executor, own_ids,
                                 filters ? &filter : nullptr);
  }));
}

nb::tuple within(const SegmentList& segments, nb::handle queries, Size first_query_id,
                 double radius, bool on_sum, nb::handle mask, int threads, nb::handle progress) {
  const Metric& metric = metric_of(segments);
  const Matrix matrix = rows_of(queries, metric.row_columns());
  const bool* const allowed = mask_of(mask, end_of(segments));
  return to_python(run(threads, progress, [&](Executor& executor) {
    return find_within(segments, matrix, first_query_id, {metric, radius, on_sum}, executor,
                       allowed);
  }));
}

nb::tuple pairs(const SegmentList& segments, double radius, int threads, nb::handle progress) {
  const Metric& metric = metric_of(segments);
  return to_python(run(threads, progress, [&](Executor& executor) {
    return find_pairs(segments, {metric, radius, false}, executor);
  }));
}

CountsTuple cluster(const Segment& segment, double eps, Size min_samples, nb::handle weights,
                    nb::handle labels, nb::handle core, nb::handle counts, int threads,
                    nb::handle progress) {
  const Size n = segment.rows.rows;
  require(min_samples >= 1 && segment.first_id == 0, "min_samples of at least 1, and all the rows");
  const DbscanRequest request{eps,
                              min_samples,
                              weights.is_none() ? nullptr : Array(weights).items<const double>(n),
                              Array(labels).items<std::int64_t>(n),
                              Array(core).items<bool>(n),
                              counts.is_none() ? nullptr : Array(counts).items<std::int64_t>(n)};
  return as_tuple(run(threads, progress, [&](auto& e) { return dbscan(segment, request, e); }));
}

// An entry for each of the segment's rows, and then for each of the others.
template <class T>
std::span<T> entries_across(const Segment& segment, const Matrix& others, nb::handle array) {
  require(segment.positions() + others.rows <= std::numeric_limits<int>::max(), "under 2**31 rows");
  const Size n = segment.rows.rows + others.rows;
  return {Array(array).items<T>(n), static_cast<std::size_t>(n)};
}

CountsTuple count_between(const Segment& segment, nb::handle others, double eps, Size min_samples,
                          nb::handle counts, int threads) {
  const Matrix rows = rows_of(others, segment.rows.cols);
  const auto totals = entries_across<std::int64_t>(segment, rows, counts);
  return as_tuple(run(
      threads, [&](auto& e) { return count_across(segment, rows, eps, min_samples, totals, e); }));
}

CountsTuple link_between(const Segment& segment, nb::handle others, double eps, nb::handle groups,
                         nb::handle lowest, int threads) {
  const Matrix rows = rows_of(others, segment.rows.cols);
  const auto members = entries_across<const std::int64_t>(segment, rows, groups);
  const auto [least, most] = std::ranges::minmax(members);
  require(least >= 0 && most < std::ssize(members), "groups that are numbered from 0");
  const std::span firsts(Array(lowest).items<std::int64_t>(most + 1), most + 1);
  return as_tuple(
      run(threads, [&](auto& e) { return link_across(segment, rows, eps, members, firsts, e); }));
}

// The scaler of one distance matrix, whose blocks Python prepares, multiplies and finishes.
struct Pairwise {
  Pairwise(const Filter& filter, int type, const Matrix& rows)
      : metric(metric_type(type), rows.cols, *usable(filter).routines) {
    require(rows.rows > 0 && metric.type() != MetricType::haversine, "rows, and a metric of sums");
    const DefaultFloatMode mode;
    scaler = Scaler::fit(metric, rows, rows.rows, std::identity());
  }

  void prepare(nb::handle block, nb::handle prepared, nb::handle terms, int threads) const {
    const Matrix rows = rows_of(block, metric.row_columns());
    double* const row_terms = Array(terms).items<double>(rows.rows);
    const auto fill = [&](auto* to) {
      run(threads, [&](auto& e) { prepare_rows(metric, scaler, rows, to, row_terms, e); });
    };
    const Array out(prepared);
    out.matrix().dtype == Dtype::float32 ? fill(out.items<float>(rows.rows * rows.cols))
                                         : fill(out.items<double>(rows.rows * rows.cols));
  }

  PairwiseSide side(nb::handle block, nb::handle terms) const {
    const Matrix rows = rows_of(block, metric.row_columns());
    return {rows, Array(terms).items<const double>(rows.rows)};
  }

  Size finish(nb::handle x_rows, nb::handle x_terms, nb::handle y_rows, nb::handle y_terms,
              double closeness, nb::handle products, int threads) const {
    const PairwiseSide x = side(x_rows, x_terms), y = side(y_rows, y_terms);
    const Matrix out = rows_of(products, y.rows.rows);
    require(out.rows == x.rows.rows && (out.dtype == Dtype::float32 || out.dtype == Dtype::float64),
            "a float for each pair");
    char* const data = Array(products).writable();
    const auto body =
        out.dtype == Dtype::float32 ? finish_distances<float> : finish_distances<double>;
    return run(threads, [&](Executor& executor) {
      return body(metric, scaler, x, y, closeness, data, out.row_stride, executor);
    });
  }

  Metric metric;
  Scaler scaler;
};

void build_segment(Segment* self, const Filter& filter, int type, nb::handle data, Size first_id,
                   double margin_width, int threads) {
  const Matrix rows = rows_of(data);
  require(rows.rows > 0 && rows.rows <= Tree::kMaxRows && first_id >= 0, "1 to 2**30 rows");
  require(filter.b != Dtype::int8 || rows.cols <= kMaxIntegerColumns, "fewer columns for int8");
  run(threads, [&](Executor& executor) {
    new (self) Segment(rows, first_id, metric_type(type), usable(filter), executor, margin_width);
  });
}

void fit_projection(Projection* self, const Segment& segment, Size columns,
                    const Multiplier& kernel, int threads) {
  require(segment.metric.type() != MetricType::dot && columns > 0, "a distance, and some columns");
  require(segment.metric.type() != MetricType::haversine, "a metric of sums");
  require(kernel.a == Dtype::float32 && kernel.b == Dtype::float32, "a float32 kernel");
  run(threads, [&](auto& e) { new (self) Projection(segment, columns, usable(kernel), e); });
}

const Projection& fitted_to(const Segment& segment, const Projection& projection) {
  require(projection.from.columns() == segment.rows.cols &&
              projection.from.type() == segment.metric.type(),
          "the segment's own projection");
  return projection;
}

double estimate_share(const Segment& segment, const Projection* projection, nb::handle queries,
                      nb::handle limits) {
  const Matrix rows = rows_of(queries, segment.rows.cols);
  require(rows.rows > 0, "queries");
  const std::span costs(Array(limits).items<const double>(rows.rows), rows.rows);
  if (projection) fitted_to(segment, *projection);
  return run(1, [&](Executor&) { return share_met(segment, projection, rows, costs); });
}

}  // namespace

void bind_search(nb::module_& module) {
  const auto any = nb::arg();
  const auto optional = nb::arg().none();
  nb::exception<BadValue>(module, "BadValue", PyExc_ValueError);
  module.attr("MAX_INTEGER_COLUMNS") = kMaxIntegerColumns;
  module.attr("LARGEST_ANGLES") = std::tuple(sphere::kLargestLatitude, sphere::kLargestLongitude);
  module.attr("MAX_SEGMENT_ROWS") = Tree::kMaxRows;

  bind_kernel(module, "FilterKernel", "filter_kernels", filters())
      .def_prop_ro("b_bits", [](const Filter& filter) { return filter.b_bits; })
      .def_prop_ro("a_levels", [](const Filter& filter) { return filter.a_levels; })
      .def_prop_ro("b_levels", [](const Filter& filter) { return filter.b_levels; });

  nb::class_<Segment>(module, "Segment")
      .def("__init__", build_segment, nb::keep_alive<1, 4>())
      .def_prop_ro("nbytes", &Segment::bytes)
      .def_ro("first_id", &Segment::first_id)
      .def_prop_ro("shape", [](const Segment& s) { return std::tuple(s.rows.rows, s.rows.cols); })
      .def_prop_ro("metric", [](const Segment& s) { return static_cast<int>(s.metric.type()); })
      .def_prop_ro(
          "screen_columns",
          [](const Segment& s) { return s.screen() ? s.screen()->projection.to.columns() : 0; })
      .def("add_screen",
           [](Segment& s, const Projection& projection, double most_marked, int threads) {
             run(threads, [&, &fitted = fitted_to(s, projection)](Executor& e) {
               s.add_screen(fitted, most_marked, e);
             });
           })
      .def(
          "set_ids",
          [](Segment& s, nb::handle ids) {
            s.set_ids(Array(ids).items<const std::int64_t>(s.rows.rows));
          },
          nb::keep_alive<1, 2>())
      .def("concentration",
           [](const Segment& s) { return run(1, [&](Executor&) { return concentration(s); }); })
      .def("share_met", estimate_share, optional, any, any)
      .def_prop_ro(
          "filter", [](const Segment& segment) { return &segment.filter; },
          nb::rv_policy::reference);

  nb::class_<Projection>(module, "Projection").def("__init__", fit_projection);
  module.def("fit_samples", fit_samples);

  nb::class_<Pairwise>(module, "Pairwise")
      .def("__init__", [](Pairwise* self, const Filter& filter, int type,
                          nb::handle rows) { new (self) Pairwise(filter, type, rows_of(rows)); })
      .def("prepare", &Pairwise::prepare)
      .def("finish", &Pairwise::finish);

  module.def("nearest", nearest, any, any, any, any, any, any, optional, any, optional);
  module.def("nearest_directly", nearest_directly, any, any, any, any, any, optional, any, any, any,
             any, any, optional, any, optional);
  module.def("self_join", join_with_itself, any, optional, any, any, any, any, any, optional);
  module.def("within", within, any, any, any, any, any, optional, any, optional);
  module.def("pairs", pairs, any, any, any, optional);
  module.def("dbscan", cluster, any, any, any, optional, any, any, optional, any, optional);
  module.def("count_across", count_between);
  module.def("link_across", link_between);
}

}  // namespace halftile::bindings
