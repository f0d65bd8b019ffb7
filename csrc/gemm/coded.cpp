#include "gemm/coded.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>

namespace halftile {
namespace {

// Each escape costs a mispredicted branch. Past this share, they take back what the bytes gain.
constexpr double kMostEscapes = 0.002;

constexpr Size kMostPanelValues = (1 << 24) - kCodedUnit;  // that an escape can address

// The commonest high bytes, in runs spread over all the values.
std::array<std::uint8_t, kCodes> choose_table(const char* from, Size values) {
  constexpr Size kRuns = 509, kRun = 128;
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(from);
  Size counts[256] = {};
  for (Size run = 0; run < kRuns; ++run) {
    const Size first = values * run / kRuns,
               last = std::min(first + kRun, values * (run + 1) / kRuns);
    for (Size i = first; i < last; ++i) ++counts[bytes[2 * i + 1]];
  }
  std::uint8_t order[256];
  std::iota(order, order + 256, 0);
  std::ranges::sort(order, std::greater(), [&](std::uint8_t high) { return counts[high]; });
  std::array<std::uint8_t, kCodes> table;
  std::copy_n(order, kCodes, table.begin());
  return table;
}

}  // namespace

std::optional<CodedPanels> CodedPanels::encode(const char* from, Size panels, Size values,
                                               const MatmulRoutines& routines, Executor& executor) {
  if (panels * values == 0 || values > kMostPanelValues) return {};
  CodedPanels coded;
  coded.routines_ = &routines;
  coded.table_ = choose_table(from, panels * values);
  coded.stride_ = ceil_div(values, kCodedUnit) * kCodedUnitBytes;
  coded.buffer_ = Buffer::lasting(panels * coded.stride_);
  bool listed[256] = {};
  for (std::uint8_t high : coded.table_) listed[high] = true;

  std::vector<std::vector<Escape>> escapes(panels);
  const auto encode_panel = [&](Size p) {
    char* to = coded.buffer_.data() + p * coded.stride_;
    char last[2 * kCodedUnit] = {};
    for (Size first = 0; first < values; first += kCodedUnit, to += kCodedUnitBytes) {
      const Size count = std::min(kCodedUnit, values - first);
      const char* unit = from + 2 * (p * values + first);
      if (count < kCodedUnit) unit = static_cast<char*>(std::memcpy(last, unit, 2 * count));
      if (routines.encode(unit, coded.table_.data(), to)) continue;
      for (Size i = 0; i < count; ++i) {
        const std::uint8_t high = unit[2 * i + 1];
        if (!listed[high]) escapes[p].push_back((first + i) << 8 | high);
      }
    }
  };
  std::atomic<Size> allowance = static_cast<Size>(std::min(kMostEscapes * panels * values, 1e9));
  executor.run_ranges(panels, (128 << 10) / values, [&](Size begin, Size end, const Worker&) {
    for (Size p = begin; p < end && allowance >= 0; ++p) {
      encode_panel(p);
      allowance -= std::ssize(escapes[p]);
    }
  });
  if (allowance < 0) return {};

  for (const std::vector<Escape>& own : escapes) {
    coded.first_escapes_.push_back(coded.escapes_.size());
    coded.escapes_.insert(coded.escapes_.end(), own.begin(), own.end());
    coded.escapes_.push_back(kNoEscape);
  }
  coded.first_escapes_.push_back(coded.escapes_.size());
  coded.escapes_.shrink_to_fit();
  return coded;
}

Size CodedPanels::bytes() const {
  return buffer_.size() + sizeof(Escape) * (escapes_.size() + first_escapes_.size());
}

CodedPanels::Reader::Reader(const CodedPanels& coded, Size panel, Size panels, Size first)
    : coded_(coded), panel_(panel), panels_(panels), next_(first) {
  for (Size p = 0; p < panels; ++p) {
    const Escape* const begin = coded.escapes_.data() + coded.first_escapes_[panel + p];
    const Escape* const end = coded.escapes_.data() + coded.first_escapes_[panel + p + 1];
    escapes_[p] =
        first == 0 ? begin : std::lower_bound(begin, end, static_cast<Escape>(first << 8));
  }
}

void CodedPanels::Reader::read(Size count, char* to, Size to_stride, const char* ahead) {
  coded_.routines_->decode({.from = coded_.at(panel_, next_),
                            .from_stride = coded_.stride_,
                            .to = to,
                            .to_stride = to_stride,
                            .panels = panels_,
                            .units = ceil_div(count, kCodedUnit),
                            .table = coded_.table_.data(),
                            .ahead = ahead});
  for (Size p = 0; p < panels_; ++p) {
    for (const Escape*& escape = escapes_[p]; *escape >> 8 < next_ + count; ++escape) {
      to[p * to_stride + 2 * ((*escape >> 8) - next_) + 1] = static_cast<char>(*escape);
    }
  }
  next_ += count;
}

}  // namespace halftile
