#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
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

using namespace nb::literals;

using SegmentList = std::vector<const Segment*>;
using OptionalArray = std::optional<Array>;

Matrix rows_of(const Array& array, Size columns = -1) {
  const Matrix rows = array.matrix();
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

// Null for None.
template <class T>
T* items_of(const OptionalArray& array, Size count) {
  return array ? array->items<T>(count) : nullptr;
}

const bool* mask_of(const OptionalArray& mask, Size rows) {
  if (!mask) return nullptr;
  require(mask->ndim() == 1 && mask->shape[0] >= rows, "a mask for every row");
  return mask->items<const bool>(mask->shape[0]);
}

// A NearestRequest, with the mask whose length only the search can check.
struct BoundRequest {
  BoundRequest(Array queries, Array distances, Array ids, bool resume, Size first_query_id,
               bool finds_self, OptionalArray mask, double caution)
      : request{.queries = rows_of(queries),
                .k = distances.matrix().cols,
                .values = distances.items<double>(rows_of(queries).rows * distances.matrix().cols),
                .ids = ids.items<std::int64_t>(rows_of(queries).rows * distances.matrix().cols),
                .resume = resume,
                .first_query_id = first_query_id,
                .finds_self = finds_self,
                .caution = caution},
        mask(mask),
        held(nb::make_tuple(queries, distances, ids, mask)) {
    require(request.k > 0, "room for a neighbour");
  }

  // For a search of the rows whose numbers are below `end`.
  NearestRequest of(const Metric& metric, Size end) const {
    require(request.queries.cols == metric.row_columns(), "queries of the data's width");
    NearestRequest whole = request;
    whole.mask = mask_of(mask, end);
    return whole;
  }

  NearestRequest request;
  OptionalArray mask;
  nb::object held;
};

template <class T>
using Column = nb::ndarray<nb::numpy, T>;

template <class T>
Column<T> to_numpy(Growing<T>&& values) {
  if (values.size() == 0) values.truncate(0);  // NumPy wants an address
  auto* held = new Growing<T>(std::move(values));
  const nb::capsule owner(held, [](void* p) noexcept { delete static_cast<Growing<T>*>(p); });
  return {held->begin(), {std::size_t(held->size())}, owner};
}

struct BoundMatches {
  BoundMatches(Matches&& matches)
      : firsts(to_numpy(std::move(matches.firsts))),
        ids(to_numpy(std::move(matches.ids))),
        distances(to_numpy(std::move(matches.values))),
        counts(matches.counts) {}

  Column<std::int64_t> firsts, ids;
  Column<double> distances;
  Counts counts;
};

Counts nearest(const SegmentList& segments, const BoundRequest& bound, int threads,
               nb::handle progress) {
  const NearestRequest request = bound.of(metric_of(segments), end_of(segments));
  return run(threads, progress, [&](auto& e) { return find_nearest(segments, request, e); });
}

Counts join_with_itself(const Filter& filter, MetricType type, const BoundRequest& bound,
                        Size piece_rows, OptionalArray ids, double margin_width, int threads,
                        nb::handle progress) {
  const Matrix& rows = bound.request.queries;
  const Metric metric(type, rows.cols, *usable(filter).routines);
  const JoinRequest request{bound.of(metric, 0), piece_rows,
                            items_of<const std::int64_t>(ids, rows.rows), margin_width};
  require(
      type != MetricType::dot && request.first_query_id == 0 && !request.mask && !request.resume,
      "a distance, and the data as its own queries");
  require(piece_rows > 0 && rows.rows > 0 && rows.rows <= Tree::kMaxRows &&
              (filter.b != Dtype::int8 || rows.cols <= kMaxIntegerColumns),
          "rows that the filter takes");
  return run(threads, progress, [&](auto& e) { return self_join(metric, filter, request, e); });
}

Counts nearest_directly(const Filter& filter, MetricType type, Array data,
                        const BoundRequest& bound, Size first_id, OptionalArray ids, bool filtered,
                        int threads, nb::handle progress) {
  const Matrix rows = rows_of(data);
  const Metric metric(type, rows.cols, *usable(filter).routines);
  const NearestRequest request = bound.of(metric, first_id + rows.rows);
  require(
      !filtered || (rows.rows > 0 && (filter.b != Dtype::int8 || rows.cols <= kMaxIntegerColumns)),
      "rows that the filter takes");
  const auto* const own_ids = items_of<const std::int64_t>(ids, rows.rows);
  return run(threads, progress, [&](Executor& executor) {
    return find_nearest_directly(metric, rows, first_id, request, executor, own_ids,
                                 filtered ? &filter : nullptr);
  });
}

BoundMatches within(const SegmentList& segments, Array queries, double radius, Size first_query_id,
                    bool on_sum, OptionalArray mask, int threads, nb::handle progress) {
  const Metric& metric = metric_of(segments);
  const Matrix matrix = rows_of(queries, metric.row_columns());
  const bool* const allowed = mask_of(mask, end_of(segments));
  return run(threads, progress, [&](Executor& executor) {
    return find_within(segments, matrix, first_query_id, {metric, radius, on_sum}, executor,
                       allowed);
  });
}

BoundMatches pairs(const SegmentList& segments, double radius, int threads, nb::handle progress) {
  const Radius exact(metric_of(segments), radius, false);
  return run(threads, progress, [&](auto& e) { return find_pairs(segments, exact, e); });
}

Counts cluster(const Segment& segment, double eps, Size min_samples, Array labels, Array core,
               OptionalArray weights, OptionalArray counts, int threads, nb::handle progress) {
  const Size n = segment.rows.rows;
  require(min_samples >= 1 && segment.first_id == 0, "min_samples of at least 1, and all the rows");
  const DbscanRequest request{eps,
                              min_samples,
                              items_of<const double>(weights, n),
                              labels.items<std::int64_t>(n),
                              core.items<bool>(n),
                              items_of<std::int64_t>(counts, n)};
  return run(threads, progress, [&](auto& e) { return dbscan(segment, request, e); });
}

// An entry for each of the segment's rows, and then for each of the others.
template <class T>
std::span<T> entries_across(const Segment& segment, const Matrix& others, Array array) {
  require(segment.positions() + others.rows <= std::numeric_limits<int>::max(), "under 2**31 rows");
  const Size n = segment.rows.rows + others.rows;
  return {array.items<T>(n), static_cast<std::size_t>(n)};
}

Counts count_between(const Segment& segment, Array others, double eps, Size min_samples,
                     Array counts, int threads) {
  const Matrix rows = rows_of(others, segment.rows.cols);
  const auto totals = entries_across<std::int64_t>(segment, rows, counts);
  return run(threads,
             [&](auto& e) { return count_across(segment, rows, eps, min_samples, totals, e); });
}

Counts link_between(const Segment& segment, Array others, double eps, Array groups, Array lowest,
                    int threads) {
  const Matrix rows = rows_of(others, segment.rows.cols);
  const auto members = entries_across<const std::int64_t>(segment, rows, groups);
  const auto [least, most] = std::ranges::minmax(members);
  require(least >= 0 && most < std::ssize(members), "groups that are numbered from 0");
  const std::span firsts(lowest.items<std::int64_t>(most + 1), most + 1);
  return run(threads, [&](auto& e) { return link_across(segment, rows, eps, members, firsts, e); });
}

// The scaler of one distance matrix, whose blocks Python prepares, multiplies and finishes.
struct Pairwise {
  Pairwise(const Filter& filter, MetricType type, const Matrix& rows)
      : metric(type, rows.cols, *usable(filter).routines) {
    require(rows.rows > 0 && metric.type() != MetricType::haversine, "rows, and a metric of sums");
    const DefaultFloatMode mode;
    scaler = Scaler::fit(metric, rows, rows.rows, std::identity());
  }

  void prepare(Array block, Array prepared, Array terms, int threads) const {
    const Matrix rows = rows_of(block, metric.row_columns());
    double* const row_terms = terms.items<double>(rows.rows);
    const auto fill = [&](auto* to) {
      run(threads, [&](auto& e) { prepare_rows(metric, scaler, rows, to, row_terms, e); });
    };
    prepared.matrix().dtype == Dtype::float32 ? fill(prepared.items<float>(rows.rows * rows.cols))
                                              : fill(prepared.items<double>(rows.rows * rows.cols));
  }

  PairwiseSide side(Array block, Array terms) const {
    const Matrix rows = rows_of(block, metric.row_columns());
    return {rows, terms.items<const double>(rows.rows)};
  }

  Size finish(Array x_rows, Array x_terms, Array y_rows, Array y_terms, double closeness,
              Array products, int threads) const {
    const PairwiseSide x = side(x_rows, x_terms), y = side(y_rows, y_terms);
    const Matrix out = rows_of(products, y.rows.rows);
    require(out.rows == x.rows.rows && (out.dtype == Dtype::float32 || out.dtype == Dtype::float64),
            "a float for each pair");
    char* const data = products.writable();
    const auto body =
        out.dtype == Dtype::float32 ? finish_distances<float> : finish_distances<double>;
    return run(threads, [&](Executor& executor) {
      return body(metric, scaler, x, y, closeness, data, out.row_stride, executor);
    });
  }

  Metric metric;
  Scaler scaler;
};

void build_segment(Segment* self, const Filter& filter, MetricType type, Array data, Size first_id,
                   SegmentLayout layout, double margin_width, OptionalArray copy_from,
                   int threads) {
  const Matrix rows = rows_of(data), source = copy_from ? rows_of(*copy_from, rows.cols) : rows;
  require(rows.rows > 0 && rows.rows <= Tree::kMaxRows && first_id >= 0, "1 to 2**30 rows");
  require(filter.b != Dtype::int8 || rows.cols <= kMaxIntegerColumns, "fewer columns for int8");
  require(!copy_from || (data.writable() && source.rows == rows.rows && source.dtype == rows.dtype),
          "a copy of the same shape and type");
  const SegmentOptions options{first_id, layout, margin_width, copy_from ? &source : nullptr};
  run(threads, [&](auto& e) { new (self) Segment(rows, type, usable(filter), e, options); });
}

Survey survey_rows(const Filter& filter, MetricType type, Array data, Array queries) {
  const Matrix rows = rows_of(data), asked = rows_of(queries, rows.cols);
  require(rows.rows > 0 && type != MetricType::haversine, "rows, and a metric of sums");
  const Metric metric(type, rows.cols, *usable(filter).routines);
  return run(1, [&](Executor&) { return survey(metric, rows, asked); });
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

double estimate_share(const Segment& segment, const Projection* projection, Array queries,
                      Array limits) {
  const Matrix rows = rows_of(queries, segment.rows.cols);
  require(rows.rows > 0, "queries");
  const std::span costs(limits.items<const double>(rows.rows), rows.rows);
  if (projection) fitted_to(segment, *projection);
  return run(1, [&](Executor&) { return share_met(segment, projection, rows, costs); });
}

void bind_records(nb::module_& module) {
  nb::enum_<MetricType>(module, "Metric", nb::is_arithmetic())
      .value("euclidean", MetricType::euclidean)
      .value("sqeuclidean", MetricType::sqeuclidean)
      .value("cosine", MetricType::cosine)
      .value("dot", MetricType::dot)
      .value("haversine", MetricType::haversine);
  nb::enum_<SegmentLayout>(module, "SegmentLayout")
      .value("tree", SegmentLayout::tree)
      .value("flat", SegmentLayout::flat);

  nb::class_<Counts>(module, "Counts")
      .def(nb::init<Size, Size, Size>(), nb::kw_only(), "pairs"_a, "hits"_a, "survivors"_a)
      .def_ro("pairs", &Counts::pairs)
      .def_ro("hits", &Counts::hits)
      .def_ro("survivors", &Counts::survivors)
      .def_ro("repeated", &Counts::repeated);
  nb::class_<Survey>(module, "Survey")
      .def(nb::init<double, double>(), nb::kw_only(), "directions"_a, "close_share"_a)
      .def_ro("directions", &Survey::directions)
      .def_ro("close_share", &Survey::close_share);
  nb::class_<BoundRequest>(module, "NearestRequest")
      .def(nb::init<Array, Array, Array, bool, Size, bool, OptionalArray, double>(), "queries"_a,
           "distances"_a, "ids"_a, nb::kw_only(), "resume"_a = false, "first_query_id"_a = -1,
           "finds_self"_a = false, "mask"_a = nb::none(), "caution"_a.sig("...") = kInfinity);
  const auto shared = nb::rv_policy::reference;  // each array has an owner of its own
  nb::class_<BoundMatches>(module, "Matches")
      .def_ro("firsts", &BoundMatches::firsts, shared)
      .def_ro("ids", &BoundMatches::ids, shared)
      .def_ro("distances", &BoundMatches::distances, shared)
      .def_ro("counts", &BoundMatches::counts);
}

void bind_segment(nb::module_& module) {
  nb::class_<Projection>(module, "Projection")
      .def("__init__", fit_projection, "segment"_a, "columns"_a, "kernel"_a, "threads"_a);
  nb::class_<Segment>(module, "Segment")
      .def("__init__", build_segment, "filter"_a, "metric"_a, "rows"_a, nb::kw_only(), "first_id"_a,
           "layout"_a, "margin_width"_a, "copy_from"_a.none(), "threads"_a, nb::keep_alive<1, 4>())
      .def_prop_ro("nbytes", &Segment::bytes)
      .def_ro("first_id", &Segment::first_id)
      .def_prop_ro("shape", [](const Segment& s) { return std::tuple(s.rows.rows, s.rows.cols); })
      .def_prop_ro("metric", [](const Segment& s) { return s.metric.type(); })
      .def_prop_ro("is_flat", [](const Segment& s) { return s.tree.is_flat(); })
      .def_prop_ro(
          "screen_columns",
          [](const Segment& s) { return s.screen() ? s.screen()->projection.to.columns() : 0; })
      .def_prop_ro(
          "filter", [](const Segment& s) { return &s.filter; }, nb::rv_policy::reference)
      .def(
          "add_screen",
          [](Segment& s, const Projection& projection, double most_marked, int threads) {
            run(threads, [&, &fitted = fitted_to(s, projection)](Executor& e) {
              s.add_screen(fitted, most_marked, e);
            });
          },
          "projection"_a, "most_marked"_a, "threads"_a)
      .def(
          "set_ids",
          [](Segment& s, Array ids) { s.set_ids(ids.items<const std::int64_t>(s.rows.rows)); },
          "ids"_a, nb::keep_alive<1, 2>())
      .def("share_met", estimate_share, "projection"_a.none(), "queries"_a, "limits"_a);
  module.def("survey", survey_rows, "filter"_a, "metric"_a, "rows"_a, "queries"_a);
  module.def("fit_samples", fit_samples, "columns"_a, "from_columns"_a);
}

}  // namespace

void bind_search(nb::module_& module) {
  nb::exception<BadValue>(module, "BadValue", PyExc_ValueError);
  module.attr("MAX_INTEGER_COLUMNS") = kMaxIntegerColumns;
  module.attr("LARGEST_ANGLES") = std::tuple(sphere::kLargestLatitude, sphere::kLargestLongitude);
  module.attr("MAX_SEGMENT_ROWS") = Tree::kMaxRows;

  bind_kernel(module, "FilterKernel", "filter_kernels", filters())
      .def_prop_ro("b_bits", [](const Filter& filter) { return filter.b_bits; })
      .def_prop_ro("a_levels", [](const Filter& filter) { return filter.a_levels; })
      .def_prop_ro("b_levels", [](const Filter& filter) { return filter.b_levels; });
  bind_records(module);
  bind_segment(module);

  nb::class_<Pairwise>(module, "Pairwise")
      .def(
          "__init__",
          [](Pairwise* self, const Filter& filter, MetricType type, Array rows) {
            new (self) Pairwise(filter, type, rows_of(rows));
          },
          "filter"_a, "metric"_a, "rows"_a)
      .def("prepare", &Pairwise::prepare, "rows"_a, "prepared"_a, "terms"_a, "threads"_a)
      .def("finish", &Pairwise::finish, "x_rows"_a, "x_terms"_a, "y_rows"_a, "y_terms"_a,
           "closeness"_a, "products"_a, "threads"_a);

  const auto none = nb::none();
  module.def("nearest", nearest, "segments"_a, "request"_a, nb::kw_only(), "threads"_a,
             "progress"_a = none);
  module.def("nearest_directly", nearest_directly, "filter"_a, "metric"_a, "rows"_a, "request"_a,
             nb::kw_only(), "first_id"_a, "ids"_a = none, "filtered"_a = false, "threads"_a,
             "progress"_a = none);
  module.def("self_join", join_with_itself, "filter"_a, "metric"_a, "request"_a, nb::kw_only(),
             "piece_rows"_a, "ids"_a.none(), "margin_width"_a, "threads"_a, "progress"_a = none);
  module.def("within", within, "segments"_a, "queries"_a, "radius"_a, nb::kw_only(),
             "first_query_id"_a = -1, "on_sum"_a = false, "mask"_a = none, "threads"_a,
             "progress"_a = none);
  module.def("pairs", pairs, "segments"_a, "radius"_a, nb::kw_only(), "threads"_a,
             "progress"_a = none);
  module.def("dbscan", cluster, "segment"_a, "eps"_a, "min_samples"_a, nb::kw_only(), "labels"_a,
             "core"_a, "weights"_a = none, "counts"_a = none, "threads"_a, "progress"_a = none);
  module.def("count_across", count_between, "segment"_a, "others"_a, "eps"_a, "min_samples"_a,
             "counts"_a, "threads"_a);
  module.def("link_across", link_between, "segment"_a, "others"_a, "eps"_a, "groups"_a, "lowest"_a,
             "threads"_a);
}

}  // namespace halftile::bindings
