// MatmulRoutines at this file's vector width.
#pragma once

#include "kernels/routines.h"
#include "kernels/simd/compression.h"
#include "kernels/simd/epilogue.h"
#include "kernels/simd/quantization.h"
#include "kernels/simd/transpose.h"

namespace halftile {
namespace {

void widen_row(const char* from, char* to, Size count) {
  for_each_vector(count, [&](Size i, auto lanes) {
    store_part(to + 4 * i, widen(load_part<Halves>(from + 2 * i, 2 * lanes)), 4 * lanes);
  });
}

void narrow_row(const char* from, char* to, Size count) {
  for (; count >= 2 * kLanes; count -= 2 * kLanes, from += 2 * kVectorBytes, to += kVectorBytes) {
    store(to, narrow(load<Floats>(from), load<Floats>(from + kVectorBytes)));
  }
  for_each_vector(count, [&](Size i, auto lanes) {
    store_part(to + 2 * i, narrow(load_part<Floats>(from + 4 * i, 4 * lanes)), 2 * lanes);
  });
}

void pack_transposing(const PanelCopy& copy) {
  const auto [source, stride, panels, words, nr, target, panel_stride] = copy;
  for (Size n = 0; n < panels * nr; n += kLanes) {
    const char* from = source + n * stride;
    char* to = target + n / nr * panel_stride + n % nr * 4;
    Size w = 0;
    for (; w + 4 <= words; w += 4) {
      // Rows are often too short for the hardware to follow, so ask for the next ones.
      HALFTILE_UNROLL
      for (int i = 0; i < kLanes / 4; ++i) {
        __builtin_prefetch(from + (kLanes + w / 4 % 4 + 4 * i) * stride + 4 * w, 0, 2);
      }
      transpose_quads(from + 4 * w, stride, to + 4 * w * nr, 4 * nr);
    }
    for (; w < words; ++w) {
      for (int i = 0; i < kLanes; ++i) {
        store(to + 4 * (w * nr + i), load<std::uint32_t>(from + i * stride + 4 * w));
      }
    }
  }
}

// For a source in which each of a word's kPerWord elements comes from a row of its own.
template <int kPerWord>
void pack_interleaving(const PanelCopy& copy) {
  const auto [source, stride, panels, words, nr, target, panel_stride] = copy;
  constexpr Size kWordsAtOnce = 4;  // so that each visit to a panel writes several cache lines
  for (Size first = 0; first < words; first += kWordsAtOnce) {
    const Size last = lesser(first + kWordsAtOnce, words);
    for (Size p = 0; p < panels; ++p) {
      for (Size w = first; w < last; ++w) {
        const char* from = source + w * kPerWord * stride + p * nr * 4 / kPerWord;
        char* to = target + p * panel_stride + w * nr * 4;
        for (int i = 0; i < nr; i += kLanes) {
          const char* at = from + i * 4 / kPerWord;
          __builtin_prefetch(at + 2 * kWordsAtOnce * kPerWord * stride, 0, 2);
          if constexpr (kPerWord == 1) {
            store(to + 4 * i, load<Words>(at));
          } else {
            __builtin_prefetch(at + (2 * kWordsAtOnce * kPerWord + 1) * stride, 0, 2);
            store(to + 4 * i, zero_extend(load<Halves>(at)) | zero_extend(load<Halves>(at + stride))
                                                                  << 16);
          }
        }
      }
    }
  }
}

// One stream leaves a core's miss buffers half empty, so this reads several.
std::uint32_t read_streams(const char* from, Size bytes) {
  constexpr int kStreams = 4;
  const Size length = bytes / (kStreams * kCacheLine) * kCacheLine;
  Words seen{};
  for (Size i = 0; i < length; i += kCacheLine) {
    HALFTILE_UNROLL
    for (int s = 0; s < kStreams; ++s) {
      __builtin_prefetch(from + s * length + i + 1024, 0, 3);
      seen |= load<Words>(from + s * length + i);
    }
  }
  return seen[0];
}

constexpr MatmulRoutines kMatmulRoutines = {
    .widen = widen_row,
    .narrow = narrow_row,
    .pack_transposing = pack_transposing,
    .pack_float32 = pack_interleaving<1>,
    .pack_bfloat16 = pack_interleaving<2>,
    .encode = encode_unit,
    .decode_bfloat12 = decode_units<Dtype::bfloat16>,
    .decode_int4 = decode_units<Dtype::int8>,
    .rotate = rotate_blocks,
    .quantize = quantize_row,
    .finish = finish,
    .read = read_streams,
};

}  // namespace
}  // namespace halftile
