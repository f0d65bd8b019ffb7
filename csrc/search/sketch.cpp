#include "search/sketch.h"

#include <cfloat>
#include <cstring>
#include <numeric>
#include <random>
#include <span>

namespace halftile {
namespace {

constexpr Size kBlock = 32;  // columns
constexpr Size kBlocks = 4;
constexpr Size kSamples = 64;
constexpr Size kFewestFittedRows = 16384;  // with fewer, a fit is too much of the building

std::vector<Size> widest_blocks(const Metric& metric, const Matrix& rows, const Scaler& scaler) {
  if (rows.cols < 2 * kBlocks * kBlock) return {};
  std::vector<double> spreads(ceil_div(rows.cols, kBlock));
  Points points(metric, 1);
  AlignedVector<float> z(metric.padded());
  for (Size i = 0; i < kSamples; ++i) {
    metric.read(rows, sample_at(i, kSamples, rows.rows), points[0]);
    scaler.shift(metric, points[0], z.data());
    for (Size j = 0; j < rows.cols; ++j) spreads[j / kBlock] += double{z[j]} * z[j];
  }
  std::vector<Size> blocks(spreads.size());
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::stable_sort(blocks, std::greater(), [&](Size block) { return spreads[block]; });
  blocks.resize(kBlocks);
  for (Size& block : blocks) block = std::min(block * kBlock, rows.cols - kBlock);
  return blocks;
}

Matrix dense(const std::vector<char>& bytes, Dtype dtype, Size columns) {
  const Size item = size_of(dtype), stride = columns * item;
  return {bytes.data(), dtype, std::ssize(bytes) / stride, columns, stride, item};
}

void add_scaled(Sketch& sum, float scale, const Sketch& values) {
  using Four [[gnu::vector_size(16)]] = float;
  for (int k = 0; k < kSumLanes; k += 4)
    store(&sum[k], load<Four>(&sum[k]) + scale * load<Four>(&values[k]));
}

// By Gram and Schmidt. A direction that adds nothing to those before it becomes zero.
void orthonormalise(std::span<Sketch> basis) {
  for (int i = 0; i < kSumLanes; ++i) {
    Sketch shares{};
    for (const Sketch& column : basis) add_scaled(shares, column[i], column);
    const float inverse = shares[i] > 1e-12f ? 1 / std::sqrt(shares[i]) : 0;
    std::fill_n(shares.begin(), i + 1, 0.f);
    for (Sketch& column : basis) {
      const float unit = column[i] * inverse;
      add_scaled(column, -unit * inverse, shares);
      column[i] = unit;
    }
  }
}

}  // namespace

// One thread's scratch for the columns that are read.
class Sketcher::Reader {
 public:
  Reader(const Sketcher& sketcher, const Matrix& rows)
      : sketcher_(sketcher),
        rows_(rows),
        points_(sketcher.metric_, 1),
        z_(sketcher.metric_.padded()),
        gathered_(sketcher.blocks_.size() * kBlock * size_of(rows.dtype)),
        narrow_(dense(gathered_, rows.dtype, sketcher.metric_.columns())) {}

  // Those of row i, shifted. Outliers are pulled in, so that no key overflows and every comparison
  // has an answer.
  std::span<const float> read(Size i) {
    constexpr float kFarthest = 0x1p32f;
    const Metric& metric = sketcher_.metric_;
    if (gathered_.empty()) {
      if (i + 4 < rows_.rows) prefetch_row(rows_, i + 4);
      metric.read(rows_, i, points_[0]);
    } else {
      sketcher_.gather(rows_, i, gathered_.data());
      metric.read(narrow_, 0, points_[0]);
    }
    if (sketcher_.scaler_.shift(metric, points_[0], z_.data()) > kFarthest) {
      for (float& value : z_) value = std::clamp(value, -kFarthest, kFarthest);
    }
    return z_;
  }

 private:
  const Sketcher& sketcher_;
  const Matrix& rows_;
  Points points_;
  AlignedVector<float> z_;
  std::vector<char> gathered_;
  Matrix narrow_;
};

Sketcher::Sketcher(const Metric& metric, const Matrix& rows, const Scaler& scaler)
    : blocks_(widest_blocks(metric, rows, scaler)),
      metric_(metric.type(), blocks_.empty() ? rows.cols : kBlocks * kBlock, metric.routines()),
      scaler_(scaler),
      signs_(metric_.padded()) {
  std::mt19937 random;
  for (float& sign : signs_) sign = random() & 1 ? 1.f : -1.f;
  if (!blocks_.empty()) {
    const Size stride = metric_.columns() * size_of(rows.dtype);
    std::vector<char> sample(kSamples * stride);
    for (Size i = 0; i < kSamples; ++i) {
      gather(rows, sample_at(i, kSamples, rows.rows), &sample[i * stride]);
    }
    const Matrix narrow = dense(sample, rows.dtype, metric_.columns());
    scaler_ = Scaler::fit(metric_, narrow, kSamples, std::identity());
  }
  if (metric_.columns() > kSumLanes && rows.rows >= kFewestFittedRows) fit_basis(rows);
}

// Two rounds of subspace iteration, from the random sketch.
void Sketcher::fit_basis(const Matrix& rows) {
  constexpr Size kFitted = 384;
  Reader reader(*this, rows);
  for (int round = 0; round < 2; ++round) {
    AlignedVector<Sketch> next(metric_.padded());
    for (Size i = 0; i < kFitted; ++i) {
      const std::span<const float> z = reader.read(sample_at(i, kFitted, rows.rows));
      // Each row counts as if its length were 1, so that an outlier counts for no more.
      const float square = std::transform_reduce(z.begin(), z.end(), z.begin(), FLT_MIN);
      Sketch pull = project(z.data());
      for (float& value : pull) value /= square;
      for (Size j = 0; j < std::ssize(z); ++j) add_scaled(next[j], z[j], pull);
    }
    orthonormalise(next);
    basis_ = std::move(next);
  }
  // Within a cluster, rows may differ only in directions that are negligible between clusters.
  for (Size j = 0; j < metric_.columns(); ++j) basis_[j][j % kSumLanes] += signs_[j] / 32;
}

void Sketcher::gather(const Matrix& rows, Size i, char* to) const {
  const Size item = size_of(rows.dtype), bytes = kBlock * item;
  const Size ahead = (std::min(i + 6, rows.rows - 1) - i) * rows.row_stride;
  for (const Size block : blocks_) {
    const char* const from = rows.row(i) + block * item;
    for (Size at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(from + ahead + at, 0, 2);
    __builtin_prefetch(from + ahead + bytes - 1, 0, 2);
    to = std::copy_n(from, bytes, to);
  }
}

Sketch Sketcher::project(const float* z) const {
  Sketch sketch;
  if (basis_.empty()) {
    metric_.routines().fold(z, signs_.data(), metric_.padded(), sketch.data());
  } else {
    metric_.routines().project(z, basis_[0].data(), metric_.padded(), sketch.data());
  }
  return sketch;
}

void Sketcher::sketch(const Matrix& rows, Size begin, Size end,
                      const std::function<void(Size, const Sketch&)>& take) const {
  Reader reader(*this, rows);
  for (Size i = begin; i < end; ++i) take(i, project(reader.read(i).data()));
}

}  // namespace halftile
