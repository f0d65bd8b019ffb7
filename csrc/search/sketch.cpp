#include "search/sketch.h"

#include <cstring>
#include <numeric>
#include <random>

namespace halftile {
namespace {

constexpr Size kBlock = 32;  // columns
constexpr Size kBlocks = 4;
constexpr Size kSamples = 64;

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

}  // namespace

Sketcher::Sketcher(const Metric& metric, const Matrix& rows, const Scaler& scaler)
    : blocks_(widest_blocks(metric, rows, scaler)),
      metric_(metric.type(), blocks_.empty() ? rows.cols : kBlocks * kBlock, metric.routines()),
      scaler_(scaler),
      signs_(metric_.padded()) {
  std::mt19937 random;
  for (float& sign : signs_) sign = random() & 1 ? 1.f : -1.f;
  if (blocks_.empty()) return;
  const Size stride = metric_.columns() * size_of(rows.dtype);
  std::vector<char> sample(kSamples * stride);
  for (Size i = 0; i < kSamples; ++i) {
    gather(rows, sample_at(i, kSamples, rows.rows), &sample[i * stride]);
  }
  const Matrix narrow = dense(sample, rows.dtype, metric_.columns());
  scaler_ = Scaler::fit(metric_, narrow, kSamples, std::identity());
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

void Sketcher::sketch(const Matrix& rows, Size begin, Size end,
                      const std::function<void(Size, const Sketch&)>& take) const {
  // Outliers are pulled in, so that no key overflows and every comparison has an answer.
  constexpr float kFarthest = 0x1p32f;
  Points points(metric_, 1);
  AlignedVector<float> z(metric_.padded());
  std::vector<char> gathered(blocks_.size() * kBlock * size_of(rows.dtype));
  const Matrix narrow = dense(gathered, rows.dtype, metric_.columns());
  for (Size i = begin; i < end; ++i) {
    if (blocks_.empty()) {
      if (i + 4 < end) prefetch_row(rows, i + 4);
      metric_.read(rows, i, points[0]);
    } else {
      gather(rows, i, gathered.data());
      metric_.read(narrow, 0, points[0]);
    }
    if (scaler_.shift(metric_, points[0], z.data()) > kFarthest) {
      for (float& value : z) value = std::clamp(value, -kFarthest, kFarthest);
    }
    Sketch sketch;
    metric_.routines().fold(z.data(), signs_.data(), metric_.padded(), sketch.data());
    take(i, sketch);
  }
}

}  // namespace halftile
