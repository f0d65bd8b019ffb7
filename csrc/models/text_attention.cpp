#include "models/text_attention.h"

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

TextAttention::TextAttention(const Multiplier& kernel, const AttentionBlock& block)
    : kernel_(kernel),
      routines_(model_routines(*kernel.routines)),
      block_(block),
      strips_(kernel, block.head_size, block.query_scale, block.soft_cap.value_or(0)),
      value_panels_(strips_.value_panels()) {}

Seen TextAttention::keys_seen(Size query, Size length) const {
  const Size window = block_.window.value_or(length);
  return {std::max<Size>(query + 1 - window, 0),
          block_.mask == Mask::causal ? query + 1 : std::min(query + window, length)};
}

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

void TextAttention::attend(const Matrix& qkv, Range queries, Range heads, Target out,
                           Scratch& scratch) const {
  const Size length = qkv.rows, nr = kernel_.nr, item = size_of(kernel_.a);
  const Size head_size = block_.head_size, head_bytes = head_size * item;
  const Size key_panels = ceil_div(length, nr), padded = round_up(length, kPositionUnit);
  const Size depth = loads_tiles(kernel_) ? padded : round_up(length, kernel_.k_step);
  const Size height = kernel_.mr, strips = ceil_div(queries.end - queries.first, height);

  Rows keys(key_panels, nr * head_bytes), values(value_panels_, nr * depth * item);
  Rows sums(height, 4 * value_panels_ * nr);
  place({&keys, &values, &sums}, scratch.panels);
  Seen seen[StripAttention::kMostRows];
  SoftmaxTotals totals[StripAttention::kMostRows];

  const auto head_at = [&](Size column, Size head) {
    return Source{qkv.data + column * item + head * head_bytes, qkv.row_stride};
  };

  const auto bias_of = [&](Size head, Size row) -> const float* {
    const LookupTable* const table = block_.relative_bias.get();
    if (!table) return nullptr;
    return reinterpret_cast<const float*>(table->row(head)) + table->cols / 2 - row;
  };

  const Entered entered(kernel_);
  for (Size head = heads.first; head < heads.end; ++head) {
    if (head == heads.first || head % block_.gqa_group() == 0) {
      const Size kv_head = head / block_.gqa_group();
      kernel_.routines->pack_transposing({head_at(block_.keys_column(), kv_head).data,
                                          qkv.row_stride, key_panels, head_bytes / 4, kernel_.nr,
                                          keys.data, keys.stride});
      pack_values(head_at(block_.values_column(), kv_head), length, depth, values);
    }
    for (Size strip = 0, row = queries.first, rows; strip < strips; ++strip, row += rows) {
      rows = ceil_div(queries.end - row, strips - strip);
      for (Size r = 0; r < rows; ++r) seen[r] = keys_seen(row + r, length);
      strips_.attend({.queries = head_at(0, head).at(row, 0),
                      .seen = std::span(seen, rows),
                      .keys = {keys.data, keys.stride},
                      .values = {values.data, values.stride},
                      .bias = bias_of(head, row)},
                     sums, {reinterpret_cast<char*>(totals), sizeof *totals}, scratch.strip);
      routines_.divide_rows({rows,
                             head_size,
                             {sums.data, sums.stride},
                             totals,
                             out.at(row - queries.first, head * head_bytes),
                             kernel_.a});
    }
  }
}

}  // namespace halftile
