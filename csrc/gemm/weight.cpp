#include "gemm/weight.h"

#include <bit>

#include "gemm/backends.h"
#include "gemm/convert.h"
#include "gemm/policy.h"
#include "gemm/quantize.h"

namespace halftile {
namespace {

constexpr Size kLeastCompressedBytes = 128 << 10;

// The kernel whose layout a weight is packed in. Rounding is left to the calls that ask for it.
const Multiplier& kernel_for(Format format, const Settings& settings) {
  const Dtype dtype = traits(format).dtype;
  return *choose_kernel(dtype, dtype, true, {.max_isa = settings.max_isa}).kernel;
}

Panels pack(const Matrix& values, Format format, const Multiplier& kernel, Executor& executor) {
  const WeightFormat& wanted = traits(format);
  if (wanted.encode && wanted.dtype == kernel.b) {
    if (auto compressed = Panels::compress(values, format, kernel, executor))
      return std::move(*compressed);
  }
  return Panels(values, kernel, executor);
}

}  // namespace

Format lossless_format(Dtype dtype, Size rows, Size cols, const Settings& settings) {
  // The portable kernels have no byte shuffle to decode with, and oneDNN reads plain values.
  const bool compress = dtype == Dtype::bfloat16 && 2 * rows * cols >= kLeastCompressedBytes &&
                        settings.tuning != Tuning::off && settings.backend <= Backend::native &&
                        kernel_for(Format::bfloat16, settings).level > 0;
  return compress ? Format::bfloat12 : plain_format(dtype);
}

// Narrow vectors run out of arithmetic sooner.
Size few_rows(const Settings& settings) {
  return kernel_for(Format::bfloat16, settings).nr > 16 ? 6 : 2;
}

PackedWeight::PackedWeight(const Matrix& weight, Format format, const Settings& settings,
                           Executor& executor)
    : cols_(weight.cols) {
  const Multiplier& kernel = kernel_for(format, settings);
  const auto quantize = traits(format).quantize;
  if (!quantize) {
    first_.panels = pack(weight, format, kernel, executor);
    return;
  }
  if (cols_ > kMostQuantizedDepth) {
    throw std::invalid_argument("a quantized weight may have at most " +
                                std::to_string(kMostQuantizedDepth) +
                                " columns, and this one has " + std::to_string(cols_));
  }
  const Size depth = round_up(cols_, kRotationBlock);
  const Buffer bytes(weight.rows * depth);
  scales_.resize(weight.rows);
  executor.run_ranges(weight.rows, (64 << 10) / (depth + 1), [&](Size n, Size end, const Worker&) {
    for (std::vector<float> row(depth); n < end; ++n) {
      const float largest = rotate_row(weight.block(n, 0, 1, cols_), row.data(), *kernel.routines);
      scales_[n] = quantize(row.data(), largest, depth, bytes.data() + n * depth, *kernel.routines);
    }
  });
  first_.panels =
      pack({bytes.data(), Dtype::int8, weight.rows, depth, depth, 1}, format, kernel, executor);
}

PackedWeight::PackedWeight(const Matrix& bytes, Size cols, std::span<const float> scales,
                           Format format, const Settings& settings, Executor& executor)
    : cols_(cols), scales_(scales.begin(), scales.end()) {
  first_.panels = pack(bytes, format, kernel_for(format, settings), executor);
}

PackedWeight::~PackedWeight() {
  for (Copy* copy = first_.next; copy;) delete std::exchange(copy, copy->next.load());
}

Size PackedWeight::bytes() const {
  Size total = scales_.size() * sizeof(float);
  for (const Copy* copy = &first_; copy; copy = copy->next) {
    total += copy->panels ? copy->panels->bytes() : copy->reordered->values.size();
  }
  return total;
}

void PackedWeight::read_rows(Size first, Size count, float* to) const {
  const Panels& own = panels();
  const MatmulRoutines& routines = own.routines();
  Buffer stored, decoded;
  const Matrix values =
      own.unpacked_rows(stored.reserve(count * own.cols() * size_of(own.layout().dtype)), count);
  own.unpack_rows(first, count, stored.data(), decoded);
  if (values.dtype != Dtype::int8) {
    return copy_rows(values, Dtype::float32, reinterpret_cast<char*>(to), cols_ * sizeof(float),
                     routines);
  }
  std::vector<float> row(own.cols());
  for (Size n = 0; n < count; ++n) {
    const auto* const bytes = reinterpret_cast<const std::uint8_t*>(values.row(n));
    for (Size k = 0; k < own.cols(); ++k) row[k] = bytes[k] - 128;
    routines.rotate(reinterpret_cast<char*>(row.data()), row.data(),
                    own.cols());  // its own inverse
    const float scale = scales_[first + n] / kRotationGain;
    for (Size k = 0; k < cols_; ++k) to[n * cols_ + k] = row[k] * scale;
  }
}

Magnitudes PackedWeight::magnitudes(const TileRoutines& routines) const {
  if (magnitudes_ == 0) {
    constexpr Size kRows = 64;
    Magnitudes seen;
    const Buffer values(kRows * cols_ * sizeof(float));
    for (Size first = 0; first < rows(); first += kRows) {
      const Size count = std::min(kRows, rows() - first);
      read_rows(first, count, values.data<float>());
      routines.measure(values.data(), count * cols_, seen);
    }
    magnitudes_ = std::bit_cast<std::uint64_t>(seen);
  }
  return std::bit_cast<Magnitudes>(magnitudes_.load());
}

// Threads may race to make a layout. They make the same one, and the loser drops its own.
template <class Suits, class Fill>
const PackedWeight::Copy& PackedWeight::find_or_add(const Suits& suits, const Fill& fill,
                                                    Executor& executor) const {
  std::unique_ptr<Copy> made;
  for (const Copy* copy = &first_;; copy = copy->next) {
    if (suits(*copy)) return *copy;
    if (copy->next) continue;
    if (!made) {
      const Panels& own = panels();
      const Buffer values(own.rows() * own.cols() * size_of(own.layout().dtype));
      own.unpack(values.data(), executor);
      made = std::make_unique<Copy>();
      fill(*made, own.unpacked_rows(values.data(), own.rows()));
    }
    if (Copy* none = nullptr; copy->next.compare_exchange_strong(none, made.get()))
      return *made.release();
  }
}

const Panels& PackedWeight::panels(const Multiplier& kernel, Executor& executor) const {
  const auto suits = [&](const Copy& copy) {
    return copy.panels && copy.panels->layout() == Layout::of(kernel);
  };
  const auto fill = [&](Copy& copy, const Matrix& values) {
    copy.panels = pack(values, format(), kernel, executor);
  };
  return *find_or_add(suits, fill, executor).panels;
}

const Reordered& PackedWeight::reordered(const Multiplier& kernel, Executor& executor) const {
  const auto suits = [&](const Copy& copy) {
    return copy.reordered && copy.reordered->dtype == kernel.b;
  };
  const auto fill = [&](Copy& copy, const Matrix& values) {
    copy.reordered = std::make_unique<Reordered>(reorder(values, kernel, executor));
  };
  return *find_or_add(suits, fill, executor).reordered;
}

}  // namespace halftile
