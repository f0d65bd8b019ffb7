// Four bits a weight, for copies that only propose. A rotated row is close to normal, so its codes
// pick among the 16 levels that suit that distribution best (Lloyd and Max's), which err by about a
// tenth of its norm. The kernel decodes them to bytes, and goes on as for int8.
#include <algorithm>
#include <cmath>

#include "gemm/formats/format.h"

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

// By way of int8, whose histogram gives the deviation and the scale.
float quantize(float* row, float largest, Size count, char* to, const MatmulRoutines& routines) {
  const float fine_scale = kInt8.quantize(row, largest, count, to, routines);
  auto* const bytes = reinterpret_cast<std::uint8_t*>(to);
  int counts[256] = {};
  for (Size i = 0; i < count; ++i) ++counts[bytes[i]];
  double squares = 0, products = 0;
  for (int byte = 0; byte < 256; ++byte)
    squares += 1.0 * counts[byte] * (byte - 128) * (byte - 128);

  const double factor = squares > 0 ? kLevelsPerDeviation / std::sqrt(squares / count) : 0;
  std::uint8_t nearest[256];
  for (int byte = 0; byte < 256; ++byte) {
    const int level =
        kLevels[kCodes[static_cast<int>(std::clamp((byte - 128) * factor + 128.5, 0.0, 255.0))]];
    nearest[byte] = level + 128;
    products += 1.0 * counts[byte] * (byte - 128) * level;
  }
  for (Size i = 0; i < count; ++i) bytes[i] = nearest[bytes[i]];
  return fine_scale * (squares > 0 ? squares / products : 0);  // so that the row is not shrunk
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
