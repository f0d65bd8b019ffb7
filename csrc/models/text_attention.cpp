#include "models/text_attention.h"

#include <cmath>
#include <cstring>

#include "gemm/config.h"

namespace halftile {
namespace {

// Some rows of a thread's scratch.
struct Rows : Target {
  Rows(Size count, Size row_bytes) : Target{nullptr, round_up(row_bytes, kCacheLine)}, rows(count) {
    if (stride > 256) stride |= kCacheLine;  // or they would fall into a few cache sets
  }

  Size rows;
};

void place(std::initializer_list<Rows*> parts, Buffer& scratch) {
  Size bytes = 0;
  for (const Rows* part : parts) bytes += part->rows * part->stride;
  char* next = scratch.reserve(bytes);
  for (Rows* part : parts) part->data = std::exchange(next, next + part->rows * part->stride);
}

}  // namespace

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
  const Size height = kernel_.mr, strips = ceil_div(length, height);

  Rows keys(key_panels, nr * head_bytes), values(value_panels_, nr * depth * item);
  Rows scores(height, 4 * std::max(padded, key_panels * nr)), weights(height, padded * item);
  Rows sums(height, 4 * value_panels_ * nr), inverses(1, 4 * height);
  place({&keys, &values, &scores, &weights, &sums, &inverses}, scratch);
  float* const inverse_sums = reinterpret_cast<float*>(inverses.data);

  const auto multiply = [&](Size rows, auto a, Size k, Target b, Size panels, Target c) {
    kernel_.multiply({static_cast<int>(rows), static_cast<int>(panels), k, a.data, a.stride, b.data,
                      b.stride, nullptr, 0, false, c.data, c.stride});
  };
  const auto part = [&](Size which, Size head) {
    return Source{qkv.data + (which * heads_ + head) * head_bytes, qkv.row_stride};
  };
  const float scale = 1 / std::sqrt(static_cast<float>(head_size_));
  const Entered entered(kernel_);
  for (Size head = first; head < end; ++head) {
    kernel_.routines->pack_transposing({part(1, head).data, qkv.row_stride, key_panels,
                                        head_bytes / 4, kernel_.nr, keys.data, keys.stride});
    pack_values(part(2, head), length, depth, values);

    for (Size strip = 0, row = 0, rows; strip < strips; ++strip, row += rows) {
      rows = ceil_div(length - row, strips - strip);
      const char* const added = bias.data ? bias.at(head, -4 * row).data : nullptr;
      multiply(rows, part(0, head).at(row, 0), head_size_, keys, key_panels, scores);
      routines_.softmax_rows({rows, length, scores, scale, reinterpret_cast<const float*>(added),
                              weights, kernel_.a, inverse_sums});
      multiply(rows, weights, depth, values, value_panels_, sums);
      routines_.scale_rows({rows,
                            head_size_,
                            {sums.data, sums.stride},
                            inverse_sums,
                            out.at(row, head * head_bytes),
                            kernel_.a});
    }
  }
}

}  // namespace halftile
