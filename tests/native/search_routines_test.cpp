// The contract of kernels/search_routines.h.
#include "support/coverage.h"
#include "support/filter_trial.h"
#include "support/search_rows.h"

namespace halftile::test {
namespace {

double* doubles(const Guarded& memory) { return reinterpret_cast<double*>(memory.data()); }

// Calls body(routines, count, edge), for lengths with every tail.
template <class Body>
void for_each_length(const Body& body) {
  for_each_routines(filters(), [&](const SearchRoutines& routines) {
    for (Size count = 1; count < 200; count += count < 50 ? 1 : 49) {
      CAPTURE(count);
      for (const Edge edge : kEdges) body(routines, count, edge);
    }
  });
}

TEST_SUITE_BEGIN("filter");

TEST_CASE("the exact sums have the bits of a scalar sum in sixteen lanes") {
  Random random;
  const auto any = [&](Size, Size) { return random.signed_unit(); };
  for_each_length([&](const SearchRoutines& routines, Size count, Edge edge) {
    const Guarded query(count * sizeof(double), edge), wide(count * sizeof(double), edge);
    double* const q = doubles(query);
    for (Size i = 0; i < count; ++i) q[i] = random.signed_unit() / 7;
    for (const Dtype dtype : kStoredTypes) {
      CAPTURE(static_cast<int>(dtype));
      const RowRoutines& row = routines.rows[static_cast<int>(dtype)];
      const SearchRows rows(1, count, dtype, edge, any);
      const char* const stored = rows.view().data;
      const double* const x = rows[0];

      double largest = 0, square;
      for (Size i = 0; i < count; ++i) largest = std::max(largest, std::abs(x[i]));
      REQUIRE(row.widen(stored, count, doubles(wide)) == largest);
      REQUIRE(std::equal(x, x + count, doubles(wide), identical));
      REQUIRE(row.squared_distance(q, stored, count) == plain_squared_distance(q, x, count));
      REQUIRE(row.dot(q, stored, count) == plain_dot(q, x, count));
      REQUIRE(row.dot_and_square(q, stored, count, &square) == plain_dot(q, x, count));
      REQUIRE(square == plain_dot(x, x, count));
    }
  });
}

TEST_CASE("every float16 is widened exactly, in a vector and in a tail") {
  std::vector<std::uint16_t> halves(1 << 16);
  for (unsigned bits = 0; bits < halves.size(); ++bits) halves[bits] = bits;
  const char* const stored = reinterpret_cast<const char*>(halves.data());
  for_each_routines(filters(), [&](const SearchRoutines& routines) {
    const auto widen = routines.rows[static_cast<int>(Dtype::float16)].widen;
    std::vector<double> together(halves.size());
    widen(stored, halves.size(), together.data());
    Size wrong = 0;
    for (const unsigned bits : halves) {
      double alone;
      widen(stored + 2 * bits, 1, &alone);
      wrong += !identical(alone, float16_value(bits)) || !identical(alone, together[bits]);
    }
    CHECK(wrong == 0);
  });
}

TEST_CASE("widening reports a value that is not finite, wherever it is") {
  constexpr Size kCount = 37;
  for_each_routines(filters(), [&](const SearchRoutines& routines) {
    for (const Dtype dtype : kFloatTypes) {
      for (Size at = 0; at < kCount; ++at) {
        for (const double bad : {NAN, INFINITY, -INFINITY}) {
          char row[kCount * 4] = {};
          double wide[kCount];
          write_item(row + at * size_of(dtype), dtype, bad);
          REQUIRE(std::isnan(routines.rows[static_cast<int>(dtype)].widen(row, kCount, wide)));
        }
      }
    }
  });
}

TEST_CASE("a box bounds the computed sums of its rows, and equals those of a lone row") {
  Random random;
  const auto any = [&](Size, Size) { return random.signed_unit(); };
  for_each_length([&](const SearchRoutines& routines, Size count, Edge edge) {
    const SearchRows rows(4, count, Dtype::float64, edge, any);
    const Guarded memory(2 * count * sizeof(double), edge);
    double* const box = doubles(memory);
    std::fill_n(box, count, kInfinity);
    std::fill_n(box + count, count, -kInfinity);
    const double* const q = rows[0];
    routines.extend_box(rows[1], count, box);
    REQUIRE(routines.box_gap(q, box, count) == plain_squared_distance(q, rows[1], count));
    REQUIRE(routines.box_dot(q, box, count) == plain_dot(q, rows[1], count));

    for (const Size i : {2, 3}) routines.extend_box(rows[i], count, box);
    for (const Size i : {1, 2, 3}) {
      REQUIRE(routines.box_gap(rows[i], box, count) == 0);
      REQUIRE(routines.box_gap(q, box, count) <= plain_squared_distance(q, rows[i], count));
      REQUIRE(routines.box_dot(q, box, count) >= plain_dot(q, rows[i], count));
    }
  });
}

// The margins rest on this.
TEST_CASE("rounding keeps codes in range, and reports their true norm and residual") {
  Random random;
  for_each_kernel(filters(), [&](const Filter& kernel) {
    if (kernel.b_bits == 4) return;
    for (const Coding coding : {Coding{kernel.a, kernel.a_levels, 0},
                                Coding{kernel.b, kernel.b_levels, kernel.zero_point}}) {
      for (const Size count : {16, 48, 1024}) {
        for (const float size : {0.f, 0x1p-40f, 1.f, 0x1p50f}) {
          std::vector<float> z(count);
          for (float& value : z) value = random.signed_unit() * size;
          z[0] = -(z[count - 1] = size);
          const Size item = size_of(coding.dtype);
          const Guarded codes(count * item);
          const Rounded rounded =
              kernel.routines->round(z.data(), size, count, coding, codes.data());

          double square = 0, residual = 0, sum = 0, widest = 0;
          for (Size i = 0; i < count; ++i) {
            const char* const at = codes.data() + i * item;
            const double code = item > 1            ? read_item(at, coding.dtype)
                                : coding.zero_point ? load<std::uint8_t>(at) - coding.zero_point
                                                    : load<std::int8_t>(at);
            const double value = code * rounded.scale;
            square += value * value;
            residual += (z[i] - value) * (z[i] - value);
            sum += code;
            widest = std::max(widest, std::abs(code));
          }
          if (item == 1) {
            REQUIRE(widest == (size ? coding.levels : 0));
            REQUIRE(rounded.code_sum == sum);
          }
          const double sum_error = count * kUlp / 2;
          REQUIRE(std::abs(rounded.square - square) <= square * (item == 1 ? 1e-12 : sum_error));
          REQUIRE(std::abs(std::sqrt(rounded.residual) - std::sqrt(residual)) <=
                  std::sqrt(residual) * sum_error + std::sqrt(square) * kUlp);
        }
      }
    }
  });
}

TEST_CASE("rounding for chunks keeps each short sum's codes within the norm, and gives its bias") {
  Random random;
  for_each_routines(filters(), [&](const SearchRoutines& routines) {
    constexpr int kChunk = 64, kZeroPoint = 91;
    for (const Size count : {16, 64, 80, 1024}) {
      for (int round = 0; round < 200; ++round) {
        // Equal magnitudes all round the same way, which is the worst case.
        const float size = std::ldexp(1 + random.signed_unit() / 2, random.between(-50, 50));
        std::vector<float> z(count);
        for (float& value : z)
          value = (round % 2 ? random.signed_unit() : random.coin() ? 1 : -1) * size;
        z[random.between(0, count - 1)] = size * (1 + round / 100.f);
        const float largest = std::max(std::ranges::max(z), -std::ranges::min(z));
        const Guarded codes(count + 4 * ceil_div(count, kChunk));
        routines.round(z.data(), largest, count, {Dtype::int8, 90, 0, false, kChunk, kZeroPoint},
                       codes.data());
        int longest = 0, widest = 0;
        const char* bias = codes.data() + count;
        for_short_sums(kChunk, count, [&](const std::vector<Size>& columns) {
          int square = 0, sum = 0;
          for (const Size k : columns) {
            const int code = load<std::int8_t>(codes.data() + k);
            square += code * code, sum += code;
            widest = std::max(widest, std::abs(code));
          }
          longest = std::max(longest, square);
          REQUIRE(load<std::uint16_t>(std::exchange(bias, bias + 2)) ==
                  std::uint16_t(-kZeroPoint * sum));
        });
        REQUIRE(longest <= kChunkNorm * kChunkNorm);
        REQUIRE(widest <= 90);
        REQUIRE((widest == 90 || std::sqrt(longest) > kChunkNorm - 6));  // no range is wasted
      }
    }
  });
}

TEST_CASE("rounding to four bits reports the row's own norm, and the true residual") {
  Random random;
  for_each_routines(filters(), [&](const SearchRoutines& routines) {
    for (const Size count : {16, 48, 1024}) {
      for (const float size : {0.f, 0x1p-40f, 1.f, 0x1p50f}) {
        std::vector<float> z(count);
        for (float& value : z) value = random.signed_unit() * random.signed_unit() * size;
        z[count - 1] = size;
        const Guarded codes(count);
        const Rounded rounded =
            routines.round(z.data(), size, count, {Dtype::int8, 15, 15, true}, codes.data());
        double square = 0, residual = 0;
        for (Size i = 0; i < count; ++i) {
          const int stored = codes.data()[i / 8 * 4 + i % 4] >> (i & 4) & 15;
          const double rest = z[i] - (2.0 * stored - 15) * rounded.scale;
          square += double{z[i]} * z[i];
          residual += rest * rest;
        }
        const double sum_error = count * kUlp / 2;
        REQUIRE(std::abs(rounded.square - square) <= square * sum_error);
        REQUIRE(std::abs(std::sqrt(rounded.residual) - std::sqrt(residual)) <=
                std::sqrt(residual) * sum_error + std::sqrt(square) * kUlp);
        REQUIRE(residual <= count * std::pow(size / 16.0, 2));
      }
    }
  });
}

TEST_CASE("inserting keeps the lowest values in order") {
  Random random;
  for_each_routines(filters(), [&](const SearchRoutines& routines) {
    std::vector<double> sorted(3 * kSumLanes, HUGE_VAL), all = sorted;
    for (int i = 0; i < 200; ++i) {
      routines.insert_sorted(sorted.data(), sorted.size(),
                             all.emplace_back(random.between(-40, 40)));
      std::ranges::sort(all);
      REQUIRE(std::equal(sorted.begin(), sorted.end(), all.begin()));
    }
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
