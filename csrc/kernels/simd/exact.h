// The float64 sums of search_routines.h.
#pragma once

#include "kernels/search_routines.h"
#include "kernels/simd/vector.h"

namespace halftile {
namespace {

constexpr int kDoubleLanes = kLanes / 2;
using Doubles = Vector<double, kDoubleLanes>;

template <int kHalf>
HALFTILE_INLINE Doubles to_doubles(Floats x) {
  const auto wide = __builtin_convertvector(x, Vector<double, kLanes>);
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(wide, wide, (kHalf * kDoubleLanes + kLane)...);
  }(std::make_integer_sequence<int, kDoubleLanes>());
}

// Takes integer bits, one value or a vector of them. Infinity and NaN stay so.
template <class Float, class Bits>
HALFTILE_INLINE Float from_float16(Bits half) {
  const Bits shifted = (half & 0x7fff) << 13;
  const Bits finite = as<Bits>(as<Float>(shifted) * 0x1p112f);
  return as<Float>((shifted >= 0x7c00 << 13 ? shifted | 0x7f800000 : finite) | (half >> 15) << 31);
}

// Every narrow type is exact in float32.
template <Dtype kType>
HALFTILE_INLINE Floats load_floats(const char* from) {
  if constexpr (kType == Dtype::float32) {
    return load<Floats>(from);
  } else if constexpr (kType == Dtype::float16) {
    return from_float16<Floats>(zero_extend(load<Halves>(from)));
  } else if constexpr (kType == Dtype::bfloat16) {
    return widen(load<Halves>(from));
  } else {
    const Ints bytes =
        as<Ints>(zero_extend(convert<Halves>(load<Vector<std::uint8_t, kLanes>>(from))));
    return convert<Floats>(kType == Dtype::int8 ? (bytes ^ 128) - 128 : bytes);
  }
}

// Readers give element i of a row as float64: `one` alone, `many` with the rest of its vector.
template <Dtype kType>
struct Reader {
  const char* data;

  HALFTILE_INLINE double one(Size i) const {
    const char* at = data + i * size_of(kType);
    switch (kType) {
      case Dtype::float64:
        return load<double>(at);
      case Dtype::float32:
        return load<float>(at);
      case Dtype::float16:
        return from_float16<float>(std::uint32_t{load<std::uint16_t>(at)});
      case Dtype::bfloat16:
        return as<float>(std::uint32_t{load<std::uint16_t>(at)} << 16);
      case Dtype::int8:
        return load<std::int8_t>(at);
      default:
        return load<std::uint8_t>(at);
    }
  }

  // Half `kHalf` of the kLanes elements from i on.
  template <int kHalf>
  HALFTILE_INLINE Doubles many(Size i) const {
    if constexpr (kType == Dtype::float64) {
      return load<Doubles>(data + 8 * (i + kHalf * kDoubleLanes));
    } else {
      const Floats floats = load_floats<kType>(data + i * size_of(kType));
      return to_doubles<kHalf>(floats);
    }
  }
};

HALFTILE_INLINE Reader<Dtype::float64> reader(const double* values) {
  return {reinterpret_cast<const char*>(values)};
}

// The sum of term(x[i]...) in the order that search_routines.h fixes.
template <class Term, class... Readers>
HALFTILE_INLINE double lane_sum(Size count, const Term& term, Readers... x) {
  double total = 0;
  if (count < kSumLanes) {
    for (Size i = 0; i < count; ++i) total += term(x.one(i)...);
    return total;
  }
  Doubles sums[kSumLanes / kDoubleLanes] = {};
  Size i = 0;
  for (; i + kSumLanes <= count; i += kSumLanes) {
    HALFTILE_UNROLL
    for (int v = 0; v < kSumLanes / kLanes; ++v) {
      sums[2 * v] += term(x.template many<0>(i + v * kLanes)...);
      sums[2 * v + 1] += term(x.template many<1>(i + v * kLanes)...);
    }
  }
  double lanes[kSumLanes];
  HALFTILE_UNROLL
  for (int v = 0; v < kSumLanes / kDoubleLanes; ++v) store(lanes + v * kDoubleLanes, sums[v]);
  for (Size lane = 0; i + lane < count; ++lane) lanes[lane] += term(x.one(i + lane)...);
  for (double lane : lanes) total += lane;
  return total;
}

template <Dtype kType>
double squared_distance(const double* query, const char* row, Size count) {
  const auto term = [](auto q, auto x) { return (q - x) * (q - x); };
  return lane_sum(count, term, reader(query), Reader<kType>{row});
}

template <Dtype kType>
double dot(const double* query, const char* row, Size count) {
  return lane_sum(count, [](auto q, auto x) { return q * x; }, reader(query), Reader<kType>{row});
}

template <Dtype kType>
double dot_and_square(const double* query, const char* row, Size count, double* square) {
  *square = lane_sum(count, [](auto x) { return x * x; }, Reader<kType>{row});
  return dot<kType>(query, row, count);
}

// Rounding is monotone, so with the same order of summation these bound the computed sums of the
// rows in the box, and not just the true ones.
double box_gap(const double* query, const double* box, Size count) {
  const auto term = [](auto q, auto low, auto high) {
    const auto step = q - lesser(greater(q, low), high);
    return step * step;
  };
  return lane_sum(count, term, reader(query), reader(box), reader(box + count));
}

double box_dot(const double* query, const double* box, Size count) {
  const auto term = [](auto q, auto low, auto high) { return greater(q * low, q * high); };
  return lane_sum(count, term, reader(query), reader(box), reader(box + count));
}

template <Dtype kType>
double widen_to_float64(const char* from, Size count, double* to) {
  const Reader<kType> row{from};
  // Zero times a value is zero, or NaN if the value is not finite.
  const auto take = [](auto x, double* at, auto& largest, auto& zero) {
    store(at, x);
    largest = greater(greater(x, -x), largest);
    zero += x * 0.0;
  };
  double largest = 0, zero = 0;
  Size i = 0;
  if (count >= kLanes) {
    Doubles largests[2] = {}, zeros[2] = {};
    for (; i + kLanes <= count; i += kLanes) {
      take(row.template many<0>(i), to + i, largests[0], zeros[0]);
      take(row.template many<1>(i), to + i + kDoubleLanes, largests[1], zeros[1]);
    }
    largest = largest_of(greater(largests[0], largests[1]));
    zero = sum_of(zeros[0] + zeros[1]);
  }
  for (; i < count; ++i) take(row.one(i), to + i, largest, zero);
  return largest + zero;
}

HALFTILE_INLINE Floats to_floats(Doubles low, Doubles high) {
  using Half = Vector<float, kDoubleLanes>;
  return shuffle<kLanes, [](int i) { return i; }>(convert<Half>(low), convert<Half>(high));
}

template <Dtype kType>
float take_in(const char* from, const char* next, Size count, const double* centre, double scale,
              double* box, float* z) {
  const Reader<kType> row{from};
  const auto take = [=]<class T>(T x, Size i, T& zero) {
    if (box) {
      store(box + i, lesser(load<T>(box + i), x));
      store(box + count + i, greater(load<T>(box + count + i), x));
    }
    zero += x * 0.0;
    return (x - load<T>(centre + i)) * scale;
  };
  double zero = 0;
  float largest = 0;
  Size i = 0;
  if (count >= kLanes) {
    Doubles zeros[2] = {};
    Floats largests{};
    for (; i + kLanes <= count; i += kLanes) {
      __builtin_prefetch(next + i * size_of(kType), 0, 2);
      const Doubles low = row.template many<0>(i), high = row.template many<1>(i);
      const Floats shifted =
          to_floats(take(low, i, zeros[0]), take(high, i + kDoubleLanes, zeros[1]));
      store(z + i, shifted);
      largests = greater(largests, magnitude(shifted));
    }
    largest = largest_of(largests);
    zero = sum_of(zeros[0] + zeros[1]);
  }
  __builtin_prefetch(next + count * size_of(kType) - 1, 0, 2);
  for (; i < count; ++i) {
    z[i] = take(row.one(i), i, zero);
    largest = greater(largest, __builtin_fabsf(z[i]));
  }
  return largest + zero;
}

template <Dtype kType>
void add_difference(const char* from, const double* origin, double weight, Size count,
                    double* sums) {
  const Reader<kType> row{from};
  const auto add = [&]<class T>(T x, Size i) {
    store(sums + i, load<T>(sums + i) + weight * (x - load<T>(origin + i)));
  };
  Size i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Doubles low = row.template many<0>(i), high = row.template many<1>(i);
    add(low, i), add(high, i + kDoubleLanes);
  }
  for (; i < count; ++i) add(row.one(i), i);
}

template <Dtype kType>
constexpr RowRoutines kRowRoutines = {
    widen_to_float64<kType>, squared_distance<kType>, dot<kType>,
    dot_and_square<kType>,   take_in<kType>,          add_difference<kType>};

}  // namespace
}  // namespace halftile
