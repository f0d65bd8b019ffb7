// BF16 in three quarters of its bytes, with nothing lost.
//
// With few rows, a product goes as fast as its weights can be read. Trained weights use few
// exponents, so a value's high byte is kept as a 4-bit code into a table, and its low byte as it
// is. The rare high bytes that the table misses are listed apart.
#include <algorithm>
#include <numeric>

#include "gemm/convert.h"
#include "gemm/formats/format.h"

namespace halftile {
namespace {

// The commonest high bytes, in runs spread over all the values.
Table commonest_high_bytes(const Matrix& values, bool padded, const MatmulRoutines& routines) {
  constexpr Size kRuns = 509, kRun = 128;
  Size counts[256] = {padded ? kRuns * kRun : 0};
  for (Size run = 0; run < kRuns; ++run) {
    const Size first = values.rows * values.cols * run / kRuns, col = first % values.cols;
    const Matrix part =
        values.block(first / values.cols, col, 1, std::min(kRun, values.cols - col));
    std::uint16_t sample[kRun];
    copy_rows(part, Dtype::bfloat16, reinterpret_cast<char*>(sample), 0, routines);
    for (Size i = 0; i < part.cols; ++i) ++counts[sample[i] >> 8];
  }
  std::uint8_t order[256];
  std::iota(order, order + 256, 0);
  std::ranges::sort(order, std::greater(), [&](std::uint8_t high) { return counts[high]; });
  Table table;
  std::copy_n(order, kTableSize, table.begin());
  return table;
}

void encode(const char* panel, Size bytes, const Table& table, char* to,
            std::vector<Escape>& escapes, const MatmulRoutines& routines) {
  bool listed[256] = {};
  for (const std::uint8_t high : table) listed[high] = true;
  for (Size first = 0; first < bytes;
       first += kUnitBytes, to += compressed_unit_bytes(Dtype::bfloat16)) {
    if (routines.encode(panel + first, table.data(), to)) continue;
    for (Size i = first; i < std::min(first + kUnitBytes, bytes); i += 2) {
      const std::uint8_t high = panel[i + 1];
      if (!listed[high]) escapes.push_back(i / 2 << 8 | high);
    }
  }
}

}  // namespace

extern constexpr WeightFormat kBfloat12 = {.name = "bfloat12",
                                           .dtype = Dtype::bfloat16,
                                           .choose_table = commonest_high_bytes,
                                           .encode = encode,
                                           .decode = &MatmulRoutines::decode_bfloat12};

}  // namespace halftile
