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
      value_panels_(ceil_div(block.head_size, kernel.nr)) {}

TextAttention::Range TextAttention::keys_seen(Size query, Size length) const {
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
                           Buffer& scratch) const {
  const Size length = qkv.rows, nr = kernel_.nr, item = size_of(kernel_.a);
  const Size head_size = block_.head_size, head_bytes = head_size * item;
  const Size key_panels = ceil_div(length, nr), padded = round_up(length, kPositionUnit);
  const Size depth = loads_tiles(kernel_) ? padded : round_up(length, kernel_.k_step);
  const Size height = kernel_.mr, strips = ceil_div(queries.end - queries.first, height);

  Rows keys(key_panels, nr * head_bytes), values(value_panels_, nr * depth * item);
  Rows scores(height, 4 * std::max(padded, key_panels * nr)), weights(height, padded * item);
  Rows sums(height, 4 * value_panels_ * nr), inverses(1, 4 * height);
  place({&keys, &values, &scores, &weights, &sums, &inverses}, scratch);
  float* const inverse_sums = reinterpret_cast<float*>(inverses.data);

  const auto multiply = [&](Size rows, auto a, Size k, Target b, Size panels, Target c) {
    kernel_.multiply({static_cast<int>(rows), static_cast<int>(panels), k, a.data, a.stride, b.data,
                      b.stride, nullptr, 0, false, c.data, c.stride});
  };
  const auto head_at = [&](Size column, Size head) {
    return Source{qkv.data + column * item + head * head_bytes, qkv.row_stride};
  };

  // From `scores` to `weights` and `inverse_sums`, for queries from `row` on and keys from `low`
  // on.
  const bool sees_all = block_.mask == Mask::bidirectional && !block_.soft_cap &&
                        block_.window.value_or(length) >= length;
  const auto softmax = [&](Size head, Size row, Size rows, Size low, Size high) {
    if (sees_all) {
      const float* bias = nullptr;
      if (const LookupTable* const table = block_.relative_bias.get()) {
        bias = reinterpret_cast<const float*>(table->row(head)) + table->cols / 2 - row;
      }
      return routines_.softmax_rows(
          {rows, length, scores, block_.query_scale, bias, weights, kernel_.a, inverse_sums});
    }
    for (Size r = 0; r < rows; ++r) {
      const Range seen = keys_seen(row + r, length);
      const Softmax one{.scores = reinterpret_cast<float*>(scores.at(r, 0).data),
                        .count = round_up(high - low, kPositionUnit),
                        .first = seen.first - low,
                        .end = seen.end - low,
                        .scale = block_.query_scale,
                        .soft_cap = block_.soft_cap.value_or(0),
                        .bias = nullptr,
                        .weights = weights.at(r, 0).data,
                        .dtype = kernel_.a};
      inverse_sums[r] = 1 / routines_.softmax(one).sum;
    }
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
      // The keys that any of these queries sees, from the start of a panel and of a position unit.
      Size low = 0, high = length;
      if (!sees_all) {
        low = keys_seen(row, length).first;
        low -= low % std::max(nr, kPositionUnit);
        high = keys_seen(row + rows - 1, length).end;
      }
      multiply(rows, head_at(0, head).at(row, 0), head_size, keys.at(low / nr, 0),
               ceil_div(high - low, nr), scores);
      softmax(head, row, rows, low, high);
      multiply(rows, weights, std::min(round_up(high, kPositionUnit), depth) - low,
               values.at(0, low * nr * item), value_panels_, sums);
      routines_.scale_rows({rows,
                            head_size,
                            {sums.data, sums.stride},
                            inverse_sums,
                            out.at(row - queries.first, head * head_bytes),
                            kernel_.a});
    }
  }
}

}  // namespace halftile
