// SearchRoutines at this file's vector width.
#pragma once

#include "kernels/search_routines.h"
#include "kernels/simd/exact.h"
#include "kernels/simd/matmul_routines.h"
#include "kernels/simd/sift.h"

namespace halftile {
namespace {

void extend_box(const double* __restrict x, Size count, double* __restrict box) {
  for (Size i = 0; i < count; ++i) box[i] = lesser(box[i], x[i]);
  for (Size i = 0; i < count; ++i) box[count + i] = greater(box[count + i], x[i]);
}

void scale_row(double* x, Size count, double factor) {
  for (Size i = 0; i < count; ++i) x[i] *= factor;
}

float shift_row(const double* x, const double* centre, double scale, Size count, float* z) {
  Floats largest{};
  for (Size i = 0; i < count; i += kLanes) {
    const auto half = [&](Size at) {
      return (load<Doubles>(x + at) - load<Doubles>(centre + at)) * scale;
    };
    const Floats narrow = to_floats(half(i), half(i + kDoubleLanes));
    store(z + i, narrow);
    largest = greater(largest, magnitude(narrow));
  }
  return largest_of(largest);
}

// The largest norm of the values that go into one of a chunk's sums.
float largest_chunk_norm(const float* z, Size count, int chunk) {
  float largest = 0;
  for (Size i = 0; i < count;) {
    Floats squares{};
    for (const Size end = lesser(count, i + chunk); i < end; i += kLanes) {
      squares = multiply_add(load<Floats>(z + i), load<Floats>(z + i), squares);
    }
    Vector<float, 4> sums{};
    for (int j = 0; j < kLanes / 4; ++j)
      sums += load<Vector<float, 4>>(reinterpret_cast<const float*>(&squares) + 4 * j);
    largest = greater(largest, greater(sums[0] + sums[1], sums[2] + sums[3]));
  }
  return __builtin_sqrtf(largest);
}

void append_chunk_biases(char* codes, Size count, Coding coding) {
  using Pairs = Vector<std::int16_t, 8>;
  char* to = codes + chunk_biases_at(count);
  for (Size i = 0; i < count; to += 4) {
    Pairs sums{};
    for (const Size end = lesser(count, i + coding.chunk); i < end; i += sizeof(Pairs)) {
      sums += (load<Pairs>(codes + i) << 8 >> 8) + (load<Pairs>(codes + i) >> 8);
    }
    for (int j = 0; j < 2; ++j) {
      store<std::uint16_t>(to + 2 * j,
                           -coding.cancels * (sums[j] + sums[j + 2] + sums[j + 4] + sums[j + 6]));
    }
  }
}

Rounded round_to_integers(const float* z, float largest, Size count, Coding coding, char* codes) {
  constexpr float kRounder = 0x1.8p23f;
  // A row this near the centre is rounded to it, so that the scale's inverse is finite.
  const bool tiny = largest < 0x1p-60f;
  if (coding.chunk) {
    // Rounding moves each of a sum's codes by up to a half.
    const float allowed = kChunkNorm - 0.51f * __builtin_sqrtf(coding.chunk / 2);
    largest =
        greater(largest, largest_chunk_norm(z, count, coding.chunk) * (coding.levels / allowed));
  }
  const float scale = tiny ? 0 : largest / coding.levels;
  const float inverse = tiny ? 0 : coding.levels / largest;
  // The low byte of a level plus this is its code.
  const Floats rounder = splat<Floats>(kRounder + coding.zero_point);
  Floats residual{}, sum{};
  Ints square{};
  for (Size i = 0; i < count;) {
    Floats part{};  // exact, while it stays below 2^24
    for (const Size end = lesser<Size>(count, i + 1024 * kLanes); i < end; i += kLanes) {
      const Floats x = load<Floats>(z + i);
      const Floats coded = multiply_add(x, splat<Floats>(inverse), rounder),
                   level = coded - rounder;
      const Floats rest = multiply_add(level, splat<Floats>(-scale), x);
      residual = multiply_add(rest, rest, residual);
      part = multiply_add(level, level, part);
      sum += level;
      store(codes + i, convert<Vector<std::uint8_t, kLanes>>(convert<Halves>(as<Words>(coded))));
    }
    square += convert<Ints>(part);
  }
  if (coding.cancels) append_chunk_biases(codes, count, coding);
  return {scale, double{scale} * scale * sum_of(square), sum_of(residual),
          static_cast<std::int32_t>(sum_of(sum))};
}

// With so few levels it pays to clip the largest values. How hard depends on the row, so a few
// scales are tried, of which the first is the best for normal values.
Rounded round_to_nibbles(const float* z, float largest, Size count, char* codes) {
  constexpr float kRounder = 0x1.8p23f;
  // Calls body(i, words) for each vector, with codes in the low bytes, and returns the square of
  // the residual.
  const auto round_with = [&](float scale, const auto& body) {
    const Floats inverse = splat<Floats>(scale > 0 ? 0.5f / scale : 0);
    Floats residual{};
    for (Size i = 0; i < count; i += kLanes) {
      const Floats x = load<Floats>(z + i);
      const Floats real = multiply_add(x, inverse, splat<Floats>(7.5f));
      const Floats stored = lesser(greater(real, Floats{}), splat<Floats>(15.f)) + kRounder;
      const Floats rest = multiply_add(2 * (stored - kRounder) - 15, splat<Floats>(-scale), x);
      residual = multiply_add(rest, rest, residual);
      body(i, as<Words>(stored));
    }
    return sum_of(residual);
  };
  const auto ignore = [](Size, Words) {};
  const float square = round_with(0, ignore), typical = __builtin_sqrtf(square / count);
  Rounded best{0, square, square, 0};
  const float scales[] = {0.168f * typical, 0.22f * typical, largest / 16};
  for (const float scale : scales) {
    const float residual = scale < 0x1p-60f ? square : round_with(scale, ignore);
    if (residual < best.residual) best = {scale, square, residual, 0};
  }
  round_with(best.scale, [&](Size i, Words stored) {
    store(codes + i, convert<Vector<std::uint8_t, kLanes>>(convert<Halves>(stored)));
  });
  for (Size i = 0; i < count; i += 8) {
    store(codes + i / 2, load<std::uint32_t>(codes + i) | load<std::uint32_t>(codes + i + 4) << 4);
  }
  return best;
}

template <Dtype kType>
Rounded round_to_floats(const float* z, Size count, char* codes) {
  Floats residual{}, square{};
  for (Size i = 0; i < count; i += kLanes) {
    Floats x = load<Floats>(z + i);
    if constexpr (kType == Dtype::bfloat16) {
      const Halves bits = narrow(x);
      store(codes + 2 * i, bits);
      const Floats rest = x - widen(bits);
      residual += rest * rest;
      x = widen(bits);
    } else {
      store(codes + 4 * i, x);
    }
    square += x * x;
  }
  return {1, sum_of(square), sum_of(residual), 0};
}

Rounded round_row(const float* z, float largest, Size count, Coding coding, char* codes) {
  if (coding.nibbles) return round_to_nibbles(z, largest, count, codes);
  switch (coding.dtype) {
    case Dtype::float32:
      return round_to_floats<Dtype::float32>(z, count, codes);
    case Dtype::bfloat16:
      return round_to_floats<Dtype::bfloat16>(z, count, codes);
    default:
      return round_to_integers(z, largest, count, coding, codes);
  }
}

void fold_row(const float* z, const float* signs, Size count, float* sketch) {
  for (int lane = 0; lane < kSumLanes; lane += kLanes) {
    Floats sum{};
    for (Size i = lane; i < count; i += kSumLanes) {
      sum += load<Floats>(z + i) * load<Floats>(signs + i);
    }
    store(sketch + lane, sum);
  }
}

void project_row(const float* z, const float* basis, Size count, float* sketch) {
  constexpr int kVectors = kSumLanes / kLanes, kChains = 8 / kVectors;
  Floats sums[kChains][kVectors] = {};
  for (Size j = 0; j < count; j += kChains) {
    HALFTILE_UNROLL
    for (int i = 0; i < kChains * kVectors; ++i) {
      Floats& sum = sums[i / kVectors][i % kVectors];
      const Floats weights = load<Floats>(basis + j * kSumLanes + i * kLanes);
      sum = multiply_add(splat<Floats>(z[j + i / kVectors]), weights, sum);
    }
  }
  for (int v = 0; v < kVectors; ++v) {
    for (int chain = 1; chain < kChains; ++chain) sums[0][v] += sums[chain][v];
    store(sketch + v * kLanes, sums[0][v]);
  }
}

void insert_sorted(double* sorted, Size count, double x) {
  Doubles before = splat<Doubles>(-__builtin_inf());
  for (Size i = 0; i < count; i += kDoubleLanes) {
    const Doubles held = load<Doubles>(sorted + i);
    const Doubles moved =
        shuffle<kDoubleLanes, [](int j) { return kDoubleLanes - 1 + j; }>(before, held);
    store(sorted + i, lesser(greater(splat<Doubles>(x), moved), held));
    before = held;
  }
}

constexpr SearchRoutines kSearchRoutines = {
    .rows = {kRowRoutines<Dtype::float64>, kRowRoutines<Dtype::float32>,
             kRowRoutines<Dtype::float16>, kRowRoutines<Dtype::bfloat16>, kRowRoutines<Dtype::int8>,
             kRowRoutines<Dtype::uint8>},
    .extend_box = extend_box,
    .box_gap = box_gap,
    .box_dot = box_dot,
    .scale = scale_row,
    .shift = shift_row,
    .round = round_row,
    .fold = fold_row,
    .project = project_row,
    .pack_transposing = pack_transposing,
    .insert_sorted = insert_sorted,
    .sift_floats = sift<false>,
    .sift_integers = sift<true>,
};

}  // namespace
}  // namespace halftile
