// Four bits a weight, for copies that only propose. A rotated row is close to normal, so its codes
// pick among the 16 levels that suit that distribution best (Lloyd and Max's), which err by about a
// tenth of its norm. The kernel decodes them to bytes, and goes on as for int8.
#include <algorithm>
#include <cmath>

#include "gemm/formats/format.h"
#include "gemm/quantize.h"

namespace halftile {
namespace {

constexpr int kLevels[kTableSize] = {-127, -96, -75, -58, -44, -31, -18, -6,
                                     6,    18,  31,  44,  58,  75,  96,  127};
constexpr double kLevelsPerDeviation = 127 / 2.7326;

// The code of the nearest level, for each byte with 128 added.
constexpr auto kCodes = [] {
  std::array<std::uint8_t, 256> codes{};
  for (int byte = 0, code = 0; byte < 256; codes[byte++] = code) {
    code += code + 1 < kTableSize && 2 * (byte - 128) > kLevels[code] + kLevels[code + 1];
  }
  return codes;
}();

constexpr auto kNearest = [] {
  std::array<std::int8_t, 256> levels{};
  for (int byte = 0; byte < 256; ++byte) levels[byte] = kLevels[kCodes[byte]];
  return levels;
}();

// By way of int8, since sums of bytes need no care for their order.
float quantize(float* row, float largest, Size count, char* to, const MatmulRoutines& routines) {
  const Steps fine(largest, 127);
  routines.quantize(row, fine.factor, false, to, count);
  auto* const bytes = reinterpret_cast<std::int8_t*>(to);
  std::int32_t squares = 0, products = 0;
  for (Size i = 0; i < count; ++i) squares += bytes[i] * bytes[i];

  const int factor = squares > 0 ? 256 * kLevelsPerDeviation / std::sqrt(1.0 * squares / count) : 0;
  for (Size i = 0; i < count; ++i) {
    const int level = kNearest[std::clamp((bytes[i] * factor + 128) >> 8, -128, 127) + 128];
    products += bytes[i] * level;
    bytes[i] = level ^ 0x80;
  }
  return fine.scale *
         (squares > 0 ? 1.0 * squares / products : 0);  // so that the row is not shrunk
}

Table levels(const Matrix&, bool, const MatmulRoutines&) {
  Table table;
  std::ranges::transform(kLevels, table.begin(), [](int level) { return level + 128; });
  return table;
}

void encode(const char* panel, Size bytes, const Table&, char* to, std::vector<Escape>&,
            const MatmulRoutines&) {
  const auto* from = reinterpret_cast<const std::uint8_t*>(panel);
  for (Size line = 0; line < bytes; line += 2 * kCacheLine) {
    for (Size i = line; i < line + kCacheLine; ++i)
      *to++ = kCodes[from[i]] | kCodes[from[i + kCacheLine]] << 4;
  }
}

}  // namespace

extern constexpr WeightFormat kInt4 = {.name = "int4",
                                       .dtype = Dtype::int8,
                                       .quantize = quantize,
                                       .choose_table = levels,
                                       .encode = encode,
                                       .decode = &MatmulRoutines::decode_int4};

}  // namespace halftile
