// A filter kernel's run, with the hits that it must give. All values are small integers or powers
// of two, so the kernel's float32 arithmetic is exact and the hits are known to the last pair.
#pragma once

#include <doctest.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <tuple>
#include <utility>

#include "kernels/registry.h"
#include "support/guarded.h"
#include "support/reference.h"

namespace halftile::test {

using Found = std::tuple<int, int, float>;  // row, query, product

template <class T>
T* items(const Guarded& memory) {
  return reinterpret_cast<T*>(memory.data());
}

inline int levels(int integer_levels) { return integer_levels ? integer_levels : 15; }

inline void write_code(char* to, Dtype dtype, int code) {
  dtype == Dtype::int8 ? store<std::uint8_t>(to, code) : write_item(to, dtype, code);
}

// Calls body(columns) for each of a chunk kernel's 16-bit sums, in the order of their biases.
template <class Body>
void for_short_sums(int chunk, Size depth, const Body& body) {
  for (Size first = 0; chunk && first < depth; first += chunk) {
    for (const int half : {0, 1}) {
      std::vector<Size> columns;
      for (Size k = first; k < std::min(depth, first + chunk); ++k) {
        if (k / 2 % 2 == half) columns.push_back(k);
      }
      body(columns);
    }
  }
}

// Codes from sign(k), which shrink if they are too long for a chunk.
template <class Sign>
std::vector<int> codes_from(const Sign& sign, Size depth, int integer_levels, int chunk) {
  std::vector<int> codes(depth);
  for (Size k = 0; k < depth; ++k) codes[k] = std::lround(sign(k) * levels(integer_levels));
  for_short_sums(chunk, depth, [&](const std::vector<Size>& columns) {
    double square = 0;
    for (const Size k : columns) square += codes[k] * codes[k];
    for (const Size k : columns) codes[k] *= std::min(1.0, kChunkNorm / std::sqrt(square));
  });
  return codes;
}

// One run, with every array exactly as large as the contract says.
class Trial {
 public:
  // sign(i, k) says where code k of query or row i lies, from -1 to 1.
  template <class Sign>
  Trial(const FilterKernel& kernel, int queries, int panels, Size depth, Edge edge,
        const Sign& sign)
      : kernel_(kernel),
        count_(queries),
        rows_(panels * kernel.nr),
        depth_(depth),
        stride_(depth * kernel.b_bits / 8 * kernel.nr + kCacheLine),
        b_(panels * stride_ - kCacheLine, edge),
        queries_(queries * sizeof(FilterQuery), edge),
        scales_(rows_ * sizeof(float), edge),
        errors_(rows_ * sizeof(float), edge),
        offsets_(rows_ * sizeof(float), edge),
        hits_(kMaxHits * sizeof(Hit), edge) {
    const bool integer = kernel.b == Dtype::int8;
    const int zero_point = kernel.zero_point;
    const Size item = size_of(kernel.b), per_word = 4 / item;
    std::vector<std::vector<int>> a;
    for (int q = 0; q < count_; ++q) {
      a.push_back(
          codes_from([&](Size k) { return sign(q, k); }, depth, kernel.a_levels, kernel.chunk));
      char* const codes = a_.emplace_back(query_bytes(), edge).data();
      int sum = 0;
      for (Size k = 0; k < depth; ++k) {
        sum += a[q][k];
        write_code(codes + k * size_of(kernel.a), kernel.a, a[q][k]);
      }
      Size bias = chunk_biases_at(depth);
      for_short_sums(kernel.chunk, depth, [&](const std::vector<Size>& columns) {
        int part = 0;
        for (const Size k : columns) part += a[q][k];
        store<std::uint16_t>(codes + std::exchange(bias, bias + 2), -zero_point * part);
      });
      query(q) = {codes, -zero_point * sum, q % 2 ? 0.5f : 1.f, q + 1.f, -HUGE_VALF};
    }
    for (int row = 0; row < rows_; ++row) {
      auto b =
          codes_from([&](Size k) { return sign(row, k); }, depth, kernel.b_levels, kernel.chunk);
      for (Size k = 0; k < depth; ++k) {
        const Size word = k / (32 / kernel.b_bits) * kernel.nr + row % kernel.nr;
        char* const to = b_.data() + row / kernel.nr * stride_ + 4 * word + k % per_word * item;
        if (kernel.b_bits == 4) {
          const int stored = (b[k] + zero_point) / 2;
          b[k] = 2 * stored - zero_point;
          *to = k % 8 < 4 ? stored : *to | stored << 4;
        } else {
          write_code(to, kernel.b, b[k] + zero_point);
        }
      }
      const float scale = items<float>(scales_)[row] = std::ldexp(1.f, row % 3 - 1);
      items<float>(errors_)[row] = row % 7 * 5;
      offset(row) = row % 5 * 30 - 60;
      for (int q = 0; q < count_; ++q) {
        std::int64_t sum = 0;
        for (Size k = 0; k < depth; ++k) sum += a[q][k] * b[k];
        products_.push_back(static_cast<float>(sum) * (integer ? scale : 1));
      }
    }
  }

  FilterQuery& query(int q) const { return items<FilterQuery>(queries_)[q]; }
  float& offset(int row) const { return items<float>(offsets_)[row]; }

  // Moves the queries' codes to one array, `step` rows apart, or out of order for a step of 0.
  void rearrange(int step) {
    const Size bytes = query_bytes(), gap = std::max(std::abs(step), 1);
    char* const all = a_.emplace_back(((count_ - 1) * gap + 1) * bytes, Edge::back).data();
    for (int q = 0; q < count_; ++q) {
      const Size place = step > 0 ? q : step < 0 ? count_ - 1 - q : (q + 1) % count_;
      char* const codes = all + place * gap * bytes;
      std::copy_n(query(q).codes, bytes, codes);
      query(q).codes = codes;
    }
  }

  // The left side of the test.
  double score(int q, int row) const {
    return double{query(q).scale} * products_[row * count_ + q] +
           double{query(q).reach} * items<float>(errors_)[row] - offset(row);
  }

  // Gives each query about `hits` hits, the last of them exactly on its floor.
  void set_floors(int hits) const {
    for (int q = 0; q < count_; ++q) {
      std::vector<double> scores;
      for (int row = 0; row < rows_; ++row) scores.push_back(score(q, row));
      std::ranges::sort(scores, std::greater());
      query(q).floor = hits ? scores[std::min(hits, rows_) - 1] : scores[0] + 1;
    }
  }

  void require_hits() const {
    const Entered entered(kernel_);
    const FilterResult result = kernel_.run(arguments(), items<Hit>(hits_));
    std::vector<Found> expected;
    int row = 0;
    for (; row < rows_ && (row % kernel_.nr || std::ssize(expected) < enough_hits(count_)); ++row) {
      for (int q = 0; q < count_; ++q) expect(q, row, expected);
    }
    REQUIRE(result.panels == row / kernel_.nr);
    REQUIRE(found(result.hits) == expected);
  }

  // For one panel, and queries that are evenly spaced.
  void require_streamed_hits() const {
    const Entered entered(kernel_);
    kernel_.begin_streams();
    const StreamResult result = kernel_.stream(arguments(), items<Hit>(hits_));
    std::vector<Found> expected;
    int q = 0;
    for (; q < count_ && (q % kernel_.mr || std::ssize(expected) < enough_hits(kernel_.mr)); ++q) {
      for (int row = 0; row < rows_; ++row) expect(q, row, expected);
    }
    REQUIRE(result.queries == q);
    std::ranges::sort(expected);
    REQUIRE(found(result.hits) == expected);
  }

 private:
  // The prefetch address is unmapped, as the contract allows.
  FilterRun arguments() const {
    return {.queries = &query(0),
            .rows = count_,
            .depth = depth_,
            .b = b_.data(),
            .panel_stride = stride_,
            .panels = rows_ / kernel_.nr,
            .scales = items<float>(scales_),
            .errors = items<float>(errors_),
            .offsets = items<float>(offsets_),
            .ahead = 8,
            .ahead_step = kCacheLine};
  }

  void expect(int q, int row, std::vector<Found>& hits) const {
    if (!(score(q, row) < query(q).floor)) hits.emplace_back(row, q, products_[row * count_ + q]);
  }

  std::vector<Found> found(int count) const {
    std::vector<Found> all;
    for (const Hit& hit : std::span(items<Hit>(hits_), count))
      all.emplace_back(hit.row, hit.query, hit.product);
    std::ranges::sort(all);
    return all;
  }

  Size query_bytes() const {
    return kernel_.chunk ? chunk_biases_at(depth_) + 4 * ceil_div(depth_, kernel_.chunk)
                         : depth_ * size_of(kernel_.a);
  }

  const FilterKernel& kernel_;
  int count_;
  int rows_;
  Size depth_;
  Size stride_;
  std::deque<Guarded> a_;
  Guarded b_, queries_, scales_, errors_, offsets_, hits_;
  std::vector<float> products_;  // by row, then by query
};

}  // namespace halftile::test
