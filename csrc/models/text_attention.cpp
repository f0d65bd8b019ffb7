#include "models/text_attention.h"

#include <cmath>
#include <cstring>

#include "gemm/config.h"

namespace halftile {

TextAttention::TextAttention(const Multiplier& kernel, Size heads, Size head_size)
    : kernel_(kernel),
      routines_(model_routines(*kernel.routines)),
      heads_(heads),
      head_size_(head_size),
      value_panels_(ceil_div(head_size, kernel.nr)) {}

// The positions from `length` to `depth` have no weight, but their values must be finite, which
// another text's might not be.
void TextAttention::pack_values(Source values, Size length, Size depth, Target panels) const {
  const Size per_word = 4 / size_of(kernel_.b), word_row = 4 * kernel_.nr;
  const auto pack =
      per_word == 1 ? kernel_.routines->pack_float32 : kernel_.routines->pack_bfloat16;
  Size words = length / per_word;
  pack({values.data, values.stride, value_panels_, words, kernel_.nr, panels.data, panels.stride});
  if (length % per_word) {
    pack({values.at(length - 1, 0).data, 0, value_panels_, 1, kernel_.nr,
          panels.data + words++ * word_row, panels.stride});
  }
  for (Size p = 0; p < value_panels_; ++p) {
    std::memset(panels.at(p, words * word_row).data, 0, (depth / per_word - words) * word_row);
  }
}

void TextAttention::attend(const Matrix& qkv, Size first, Size end, Source bias, Target out,
                           Buffer& scratch) const {
  const Size length = qkv.rows, nr = kernel_.nr, item = size_of(kernel_.a);
  const Size head_bytes = head_size_ * item, key_panels = ceil_div(length, nr);
  const Size padded = round_up(length, kPositionUnit);
  const Size depth = loads_tiles(kernel_) ? padded : round_up(length, kernel_.k_step);
  const Size strips = ceil_div(length, kernel_.mr);

  Size bytes = 0;
  const auto lay_out = [&](Size rows, Size row_bytes) {
    const Size stride = round_up(row_bytes, kCacheLine) | kCacheLine;
    return std::pair(std::exchange(bytes, bytes + rows * stride), stride);
  };
  const std::pair<Size, Size> places[] = {
      lay_out(key_panels, nr * head_bytes), lay_out(value_panels_, nr * depth * item),
      lay_out(kernel_.mr, 4 * std::max(padded, key_panels * nr)),
      lay_out(kernel_.mr, 4 * value_panels_ * nr), lay_out(kernel_.mr, sizeof(SoftmaxTotals))};
  char* const memory = scratch.reserve(bytes);
  const auto place = [&](int i) { return Target{memory + places[i].first, places[i].second}; };
  const Target keys = place(0), values = place(1), scores = place(2), sums = place(3),
               totals = place(4);

  const auto multiply = [&](Size rows, Source a, Size k, Target b, Size panels, Target c) {
    kernel_.multiply({static_cast<int>(rows), static_cast<int>(panels), k, a.data, a.stride, b.data,
                      b.stride, nullptr, 0, false, c.data, c.stride});
  };
  const float scale = 1 / std::sqrt(static_cast<float>(head_size_));
  const Entered entered(kernel_);
  for (Size head = first; head < end; ++head) {
    const Source queries = Source{qkv.data, qkv.row_stride}.at(0, head * head_bytes);
    kernel_.routines->pack_transposing({queries.data + heads_ * head_bytes, queries.stride,
                                        key_panels, head_bytes / 4, kernel_.nr, keys.data,
                                        keys.stride});
    pack_values(queries.at(0, 2 * heads_ * head_bytes), length, depth, values);

    for (Size strip = 0, row = 0, rows; strip < strips; ++strip, row += rows) {
      rows = ceil_div(length - row, strips - strip);
      multiply(rows, queries.at(row, 0), head_size_, keys, key_panels, scores);
      for (Size r = 0; r < rows; ++r) {
        char* const own = scores.at(r, 0).data;
        const char* const added = bias.data ? bias.at(head, -4 * (row + r)).data : nullptr;
        store(totals.at(r, 0).data,
              routines_.softmax({reinterpret_cast<float*>(own), padded, 0, length, scale, 0,
                                 reinterpret_cast<const float*>(added), own, kernel_.a}));
      }
      multiply(rows, {scores.data, scores.stride}, depth, values, value_panels_, sums);
      for (Size r = 0; r < rows; ++r) {
        routines_.merge({sums.at(r, 0).data, totals.at(r, 0).data, 0, 1, head_size_,
                         out.at(row + r, head * head_bytes).data, kernel_.a});
      }
    }
  }
}

}  // namespace halftile
