#include "search/coded_rows.h"

#include <bit>
#include <string_view>
#include <unordered_set>

namespace halftile {
namespace {

std::string_view bytes_of(const Matrix& rows, Size i) {
  return {rows.row(i), static_cast<std::size_t>(rows.cols * size_of(rows.dtype))};
}

// Split codes have the margins of float32 ones, widened. A value v is h + l within 2^-16 |v|, and
// the kernel sums hh' + hl' + lh'. So a product of rows is off by 3.02 * 2^-16 of their norms'
// product, and by the rounding of a sum that is three times as long.
Margins margins_for(const Metric& metric, FilterKernel kernel, bool split) {
  if (split) kernel.a = kernel.b = Dtype::float32;
  return {metric, kernel, split ? 2.5 + 270.0 / (metric.columns() + 8) : 1};
}

}  // namespace

// One thread's scratch for rounding.
class CodedRows::Rounder {
 public:
  explicit Rounder(const CodedRows& coded)
      : coded_(coded), width_(coded.metric.padded()), points_(coded.metric, 1), z_(2 * width_) {}

  QueryTerms round_row(Size i, char* codes) {
    coded_.metric.read(coded_.rows, i, points_[0]);
    const QueryTerms terms =
        coded_.margins.round_query(points_[0], coded_.scaler_, z_.data(), whole(codes));
    if (coded_.split_) split(codes, 1, 2);
    return terms;
  }

  RowTerms round_centre(const Matrix& centres, Size i, char* codes) {
    coded_.metric.read(centres, i, points_[0]);
    const float largest = coded_.scaler_.shift(coded_.metric, points_[0], z_.data());
    const RowTerms terms = coded_.margins.round_row(z_.data(), largest, 0, whole(codes));
    if (coded_.split_) split(codes, 2, 1);
    return terms;
  }

 private:
  char* whole(char* codes) { return coded_.split_ ? reinterpret_cast<char*>(&z_[width_]) : codes; }

  // Of the three parts of the codes, the first and `again` get the high parts, and `low` the rest.
  void split(char* codes, Size again, Size low) {
    const Size bytes = width_ * size_of(Dtype::bfloat16);
    const auto round = [&](Size part) {
      coded_.metric.routines().round(z_.data(), 0, width_, {Dtype::bfloat16, 0, 0},
                                     codes + part * bytes);
    };
    round(0);
    std::copy_n(codes, bytes, codes + again * bytes);
    float* __restrict const z = z_.data();
    for (Size j = 0, count = width_; j < count; ++j)
      z[j] -= std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(codes + 2 * j)} << 16);
    round(low);
  }

  const CodedRows& coded_;
  Size width_;
  Points points_;
  AlignedVector<float> z_;
};

CodedRows::CodedRows(const Matrix& rows, const Filter& filter, bool split, Executor& executor)
    : rows(rows),
      filter(filter),
      metric(MetricType::sqeuclidean, rows.cols, *filter.routines),
      margins(margins_for(metric, filter, split)),
      split_(split),
      codes_metric_(metric.type(), split ? 3 * metric.padded() : rows.cols, *filter.routines),
      scaler_(Scaler::fit(metric, rows, rows.rows, std::identity())),
      stride_(QuantizedRows(filter, codes_metric_, 0).room * size_of(filter.a)),
      codes_(rows.rows * stride_),
      terms_(rows.rows * sizeof(QueryTerms)) {
  const Size written = codes_metric_.padded() * size_of(filter.a);
  executor.run_ranges(rows.rows, kBlock, [&](Size begin, Size end, const Worker&) {
    Rounder rounder(*this);
    for (Size i = begin; i < end; ++i) {
      if (i + 2 < end) prefetch_row(rows, i + 2);
      char* const codes = codes_.data() + i * stride_;
      std::fill(codes + written, codes + stride_, 0);
      terms_of(i) = rounder.round_row(i, codes);
    }
  });
}

QuantizedRows CodedRows::code(const Matrix& centres, Executor& executor) const {
  QuantizedRows coded(filter, codes_metric_, round_up(centres.rows, filter.nr));
  std::vector<std::size_t> hashes(centres.rows);
  executor.run_ranges(centres.rows, 2 * filter.nr, [&](int begin, int end, const Worker&) {
    Rounder rounder(*this);
    coded.fill({.begin = begin, .end = end}, [&](Size centre, char* codes) {
      hashes[centre] = std::hash<std::string_view>()(bytes_of(centres, centre));
      return rounder.round_centre(centres, centre, codes);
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

// One block's way through the centres.
class CodedRows::Scan {
 public:
  Scan(const CodedRows& coded, Size first, std::span<double> limits, bool nearest_only,
       const QuantizedRows& centres, std::vector<Near>& found)
      : coded_(coded),
        terms_(&coded.terms_of(first)),
        first_(first),
        limits_(limits),
        nearest_only_(nearest_only),
        centres_(centres),
        found_(found) {
    std::fill_n(tested_, limits.size(), NAN);
  }

  // Takes each tile of rows over panels [begin, end). Returns how many hits there were.
  Size run(Size begin, Size end) {
    const Filter& filter = coded_.filter;
    const Entered entered(filter);
    Size total = 0;
    for (int top = 0; top < std::ssize(limits_); top += filter.mr) {
      const int height = std::min<Size>(filter.mr, std::ssize(limits_) - top);
      // The kernel fetches the next tile's codes as it reads the panels.
      const auto ahead = reinterpret_cast<std::uintptr_t>(coded_.codes_of(first_ + top + height));
      const Size step = ceil_div(kCacheLine * filter.mr, (end - begin) * filter.nr);
      for (Size panel = begin; panel < end;) {
        update_queries(top, height);
        const int position = panel * filter.nr;
        FilterRun run = centres_.run(std::span(queries_ + top, height), position, end - panel);
        run.ahead = ahead + (panel - begin) * centres_.panel_stride / kCacheLine * step;
        run.ahead_step = step;
        const FilterResult result = filter.run(run, hits_);
        std::span hits(hits_, result.hits);
        if (nearest_only_ && result.hits > 4 * height) hits = thin(hits, top, height, position);
        take(hits, top, position);
        total += result.hits;
        panel += result.panels;
      }
    }
    return total;
  }

 private:
  void update_queries(int top, int height) {
    for (int i = top; i < top + height; ++i) {
      if (std::exchange(tested_[i], limits_[i]) == limits_[i]) continue;
      queries_[i] = coded_.margins.filter_query(terms_[i], coded_.codes_of(first_ + i), limits_[i]);
    }
  }

  Bounds bounds(int row, int centre, float product) const {
    return coded_.margins.bounds(terms_[row], product, centres_.errors[centre],
                                 centres_.squares[centre]);
  }

  // Bounds are dear, so a crowd of hits first meets the kernel's test again, with each row's limit
  // lowered by its likeliest centre.
  std::span<Hit> thin(std::span<Hit> hits, int top, int height, int position) {
    const float *const errors = &centres_.errors[position], *const offsets =
                                                                &centres_.offsets[position];
    // The bits of a rough cost, which is seldom negative, and then the hit's number.
    std::uint64_t likeliest[kMaxFilterRows];
    float squares[kMaxFilterRows], scales[kMaxFilterRows];
    for (int q = 0; q < height; ++q) {
      likeliest[q] = UINT64_MAX;
      squares[q] = terms_[top + q].square, scales[q] = 2 * terms_[top + q].scale;
    }
    for (std::size_t i = 0; i < hits.size(); ++i) {
      const auto [q, centre, product] = hits[i];
      const float cost = squares[q] + centres_.squares[position + centre] - scales[q] * product;
      likeliest[q] = std::min(
          likeliest[q], std::uint64_t{std::bit_cast<std::uint32_t>(std::abs(cost))} << 32 | i);
    }
    for (int q = 0; q < height; ++q) {
      if (likeliest[q] == UINT64_MAX) continue;
      const Hit& hit = hits[likeliest[q] & UINT32_MAX];
      const double high = bounds(top + q, position + hit.row, hit.product).high;
      limits_[top + q] = std::min(limits_[top + q], high);
    }
    update_queries(top, height);
    Size kept = 0;
    for (const Hit hit : hits) {
      const FilterQuery& query = queries_[top + hit.query];
      const float slack = query.reach * errors[hit.row] - offsets[hit.row];
      hits[kept] = hit;
      kept += !(query.scale * hit.product + slack < query.floor);
    }
    return hits.first(kept);
  }

  // Whether a hit lasts is unpredictable, so there is no branch on it.
  void take(std::span<const Hit> hits, int top, int position) {
    Near* next = kept_;
    for (const Hit& hit : hits) {
      const int row = top + hit.query, centre = position + hit.row;
      const auto [low, high] = bounds(row, centre, hit.product);
      *next = {low, row, centre};
      next += low <= limits_[row];
      if (nearest_only_) limits_[row] = std::min(limits_[row], high);
    }
    found_.insert(found_.end(), kept_, next);
  }

  const CodedRows& coded_;
  const QueryTerms* terms_;
  Size first_;
  std::span<double> limits_;
  bool nearest_only_;
  const QuantizedRows& centres_;
  std::vector<Near>& found_;
  FilterQuery queries_[kBlock];
  double tested_[kBlock];  // the limits that the queries were made for
  Hit hits_[kMaxHits];
  Near kept_[kMaxHits];
};

Size CodedRows::scan(Size first, std::span<double> limits, bool nearest_only,
                     const QuantizedRows& centres, const Worker& worker,
                     std::vector<Near>& found) const {
  const Size panels = std::ssize(centres.scales) / filter.nr;
  const Size run = ceil_div(panels, ceil_div(panels * centres.panel_stride, filter.run_bytes));
  Scan scan(*this, first, limits, nearest_only, centres, found);
  Size hits = 0;
  for (Size begin = 0; begin < panels; begin += run) {
    worker.checkpoint();
    hits += scan.run(begin, std::min(begin + run, panels));
  }
  return hits;
}

}  // namespace halftile
