#include "tile_unit.h"

#include <immintrin.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <initializer_list>

namespace halftile::amx_emulator {
namespace {

void require(bool condition, const char* reason) {
  if (!condition) fault(reason);
}

float even_half(std::uint32_t pair) { return std::bit_cast<float>(pair << 16); }
float odd_half(std::uint32_t pair) { return std::bit_cast<float>(pair & 0xffff0000); }

int byte_of(std::uint32_t word, int index, bool is_signed) {
  const int flip = is_signed ? 128 : 0;
  return (static_cast<int>(word >> 8 * index & 255) ^ flip) - flip;
}

}  // namespace

void TileUnit::load_configuration(const char* from) {
  Configuration wanted;
  static_assert(sizeof wanted == 64);
  std::memcpy(&wanted, from, sizeof wanted);
  require(wanted.palette <= 1, "there is no such palette");
  release();
  if (wanted.palette == 0) return;

  // The hardware takes this as the row at which to resume a load. No program should set it.
  require(wanted.start_row == 0, "the configuration has a start row");
  for (auto byte : wanted.reserved) require(byte == 0, "a reserved byte is set");
  for (int tile = 0; tile < 16; ++tile) {
    const int height = wanted.rows[tile], width = wanted.row_bytes[tile];
    require(tile < kTiles || height + width == 0, "a reserved byte is set");
    require(height <= kRows && width <= 4 * kWords, "a tile is too large");
    require((height == 0) == (width == 0), "a tile has only one of its two sizes");
  }
  configuration_ = wanted;
}

void TileUnit::store_configuration(char* to) const {
  std::memcpy(to, &configuration_, sizeof configuration_);
}

void TileUnit::release() { *this = {}; }

void TileUnit::require_configured(int tile) const {
  require(configuration_.palette == 1, "no tile configuration is loaded");
  require(tile < kTiles && rows(tile) > 0, "the tile is not configured");
}

void TileUnit::require_words(int tile) const {
  require_configured(tile);
  require(configuration_.row_bytes[tile] % 4 == 0, "a tile's rows are not whole words");
}

void TileUnit::require_product(int c, int a, int b) const {
  for (int tile : {c, a, b}) require_words(tile);
  require(c != a && c != b && a != b, "a product names one tile twice");
  require(rows(c) == rows(a) && words(a) == rows(b) && words(c) == words(b),
          "the tiles' shapes do not match");
}

void TileUnit::zero(int tile) {
  require_configured(tile);
  std::memset(data_[tile], 0, sizeof data_[tile]);
}

void TileUnit::load(int tile, const char* from, std::ptrdiff_t stride) {
  require_words(tile);
  for (int r = 0; r < rows(tile); ++r)
    std::memcpy(data_[tile][r], from + r * stride, 4 * words(tile));
}

void TileUnit::store(int tile, char* to, std::ptrdiff_t stride) const {
  require_words(tile);
  for (int r = 0; r < rows(tile); ++r)
    std::memcpy(to + r * stride, data_[tile][r], 4 * words(tile));
}

// The even and the odd elements are summed apart, from zero, then added to each other and to C.
// Whatever the thread's mode, each operation rounds to nearest and takes subnormals for zero.
void TileUnit::multiply_bfloat16(int c, int a, int b) {
  require_product(c, a, b);
  constexpr unsigned kNearestAndFlushing = 0x9fc0;
  _mm_setcsr(kNearestAndFlushing);  // the return from the signal restores the thread's own
  for (int m = 0; m < rows(c); ++m) {
    float even[kWords] = {}, odd[kWords] = {};
    for (int k = 0; k < words(a); ++k) {
      const std::uint32_t left = data_[a][m][k];
#pragma GCC unroll 1  // so that it is vectorised
      for (int n = 0; n < kWords; ++n) {
        even[n] = std::fma(even_half(left), even_half(data_[b][k][n]), even[n]);
        odd[n] = std::fma(odd_half(left), odd_half(data_[b][k][n]), odd[n]);
      }
    }
    for (int n = 0; n < words(c); ++n) {
      std::uint32_t& sum = data_[c][m][n];
      sum = std::bit_cast<std::uint32_t>(std::bit_cast<float>(sum) + (even[n] + odd[n]));
    }
  }
}

void TileUnit::multiply_bytes(int c, int a, bool a_signed, int b, bool b_signed) {
  require_product(c, a, b);
  for (int m = 0; m < rows(c); ++m) {
    std::uint32_t sums[kWords] = {};
    for (int k = 0; k < words(a); ++k) {
      for (int i = 0; i < 4; ++i) {
        const int left = byte_of(data_[a][m][k], i, a_signed);
#pragma GCC unroll 1
        for (int n = 0; n < kWords; ++n) sums[n] += left * byte_of(data_[b][k][n], i, b_signed);
      }
    }
    for (int n = 0; n < words(c); ++n) data_[c][m][n] += sums[n];
  }
}

}  // namespace halftile::amx_emulator
