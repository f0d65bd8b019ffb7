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
      terms_(rows.rows) {
  const Size written = codes_metric_.padded() * size_of(filter.a);
  executor.run_ranges(rows.rows, kBlock, [&](Size begin, Size end, const Worker&) {
    Rounder rounder(*this);
    for (Size i = begin; i < end; ++i) {
      if (i + 2 < end) prefetch_row(rows, i + 2);
      char* const codes = codes_.data() + i * stride_;
      terms_[i] = rounder.round_row(i, codes);
      std::fill(codes + written, codes + stride_, 0);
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

Size CodedRows::scan(Size first, std::span<double> limits, bool nearest_only,
                     const QuantizedRows& centres, const Worker& worker,
                     std::vector<Near>& found) const {
  const Size count = std::ssize(limits), panels = std::ssize(centres.scales) / filter.nr;
  const Size run = ceil_div(panels, ceil_div(panels * centres.panel_stride, filter.run_bytes));
  FilterQuery queries[kBlock];
  double tested[kBlock];  // the limits that the queries were made for
  std::fill_n(tested, count, NAN);
  Hit hits[kMaxHits];
  Near kept[kMaxHits];
  Size total = 0;
  for (Size begin = 0; begin < panels; begin += run) {
    const Size end = std::min(begin + run, panels);
    worker.checkpoint();
    const Entered entered(filter);
    for (int top = 0; top < count; top += filter.mr) {
      const int height = std::min<Size>(filter.mr, count - top);
      // The kernel fetches the next tile's codes as it reads the panels.
      const auto ahead = reinterpret_cast<std::uintptr_t>(codes_of(first + top + height));
      const Size step = ceil_div(kCacheLine * filter.mr, (end - begin) * filter.nr);
      for (Size panel = begin; panel < end;) {
        for (int i = top; i < top + height; ++i) {
          if (std::exchange(tested[i], limits[i]) == limits[i]) continue;
          queries[i] = margins.filter_query(terms_[first + i], codes_of(first + i), limits[i]);
        }
        const int position = panel * filter.nr;
        const FilterResult result = filter.run({.queries = queries + top,
                                                .rows = height,
                                                .depth = centres.depth,
                                                .b = centres.panel_at(position),
                                                .panel_stride = centres.panel_stride,
                                                .panels = static_cast<int>(end - panel),
                                                .scales = &centres.scales[position],
                                                .errors = &centres.errors[position],
                                                .offsets = &centres.offsets[position],
                                                .ahead = ahead,
                                                .ahead_step = step},
                                               hits);
        // Whether a hit lasts is unpredictable, so there is no branch on it.
        Near* next = kept;
        for (const Hit& hit : std::span(hits, result.hits)) {
          const int row = top + hit.query, centre = position + hit.row;
          const Bounds bounds = margins.bounds(terms_[first + row], hit.product,
                                               centres.errors[centre], centres.squares[centre]);
          *next = {bounds.low, row, centre};
          next += bounds.low <= limits[row];
          if (nearest_only) limits[row] = std::min(limits[row], bounds.high);
        }
        found.insert(found.end(), kept, next);
        total += result.hits;
        panel += result.panels;
      }
    }
  }
  return total;
}

}  // namespace halftile
