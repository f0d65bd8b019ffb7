// The emulator is only worth its lane while it is as strict as the hardware.
#include <doctest.h>

#include <algorithm>
#include <cmath>

#include "emulator/immintrin.h"
#include "support/random.h"

namespace halftile::test {
namespace {

template <class T, class V>
T lane(const V& v, int i) {
  return load<T>(reinterpret_cast<const char*>(&v) + i * sizeof(T));
}

// Half of the bytes are at the ends of their range, where saturation and signs matter.
template <class V>
V random_bytes(Random& random) {
  constexpr std::uint8_t kExtremes[] = {0x00, 0x7f, 0x80, 0xff};
  std::uint8_t bytes[sizeof(V)];
  for (std::uint8_t& byte : bytes) byte = random.coin() ? random.pick(kExtremes) : random.bits();
  return load<V>(bytes);
}

// The sum of `count` products that make up lane i of a result.
template <class A, class B, class V>
std::int64_t products(const V& a, const V& b, int i, int count) {
  std::int64_t sum = 0;
  for (int j = i * count; j < (i + 1) * count; ++j) sum += lane<A>(a, j) * lane<B>(b, j);
  return sum;
}

template <class V>
void check_integer_products(V (*maddubs)(V, V), V (*madd)(V, V), V (*dpbusd)(V, V, V)) {
  using std::int16_t, std::int8_t, std::uint32_t, std::uint8_t;
  Random random;
  for (int round = 0; round < 200; ++round) {
    const V a = random_bytes<V>(random), b = random_bytes<V>(random), c = random_bytes<V>(random);
    const V saturated = maddubs(a, b), pairs = madd(a, b), quads = dpbusd(c, a, b);
    for (int i = 0; i < int{sizeof(V) / 2}; ++i) {
      REQUIRE(lane<int16_t>(saturated, i) ==
              std::clamp<std::int64_t>(products<uint8_t, int8_t>(a, b, i, 2), -32768, 32767));
    }
    for (int i = 0; i < int{sizeof(V) / 4}; ++i) {
      REQUIRE(lane<uint32_t>(pairs, i) == uint32_t(products<int16_t, int16_t>(a, b, i, 2)));
      REQUIRE(lane<uint32_t>(quads, i) ==
              uint32_t(lane<uint32_t>(c, i) + products<uint8_t, int8_t>(a, b, i, 4)));
    }
  }
}

struct Pair {
  float even;
  float odd;
};

// vdpbf16ps in its last lane, on values that BF16 holds exactly.
float dpbf16(float sum, Pair a, Pair b) {
  const auto vector = [](Pair pair) {
    __m512bh v{};
    v[30] = load<std::uint32_t>(&pair.even) >> 16;
    v[31] = load<std::uint32_t>(&pair.odd) >> 16;
    return v;
  };
  return _mm512_dpbf16_ps(sum - __m512{}, vector(a), vector(b))[15];
}

TEST_SUITE_BEGIN("emulator");

TEST_CASE("FMA rounds once") {
  constexpr float kX = 1 + 0x1p-13f, kMinusRoundedSquare = -(1 + 0x1p-12f);
  const __m256 half = kX - __m256{};
  const __m512 whole = kX - __m512{};
  CHECK(float{_mm256_fmadd_ps(half, half, kMinusRoundedSquare - __m256{})[7]} == 0x1p-26f);
  CHECK(float{_mm512_fmadd_ps(whole, whole, kMinusRoundedSquare - __m512{})[15]} == 0x1p-26f);
}

TEST_CASE("vdpbf16ps adds the odd product first, and rounds after each") {
  CHECK(dpbf16(1, {2, 3}, {5, 7}) == 32);
  CHECK(dpbf16(0x1p24f, {-0x1p24f, 1}, {1, 1}) == 0);
  CHECK(dpbf16(0x1p24f, {1, -0x1p24f}, {1, 1}) == 1);
}

TEST_CASE("vdpbf16ps flushes subnormal operands, sums and results, but not products") {
  CHECK(dpbf16(0, {0x1p-127f, 0x1p100f}, {0x1p100f, 0x1p-127f}) == 0);
  CHECK(dpbf16(0x1p-127f, {0, 0x1p-126f}, {0, 1}) == 0x1p-126f);
  CHECK(dpbf16(0, {0x1p-126f, 0x1p-126f}, {1, 0.5f}) == 0x1p-126f);
  CHECK(dpbf16(0, {0x1p-126f, 0}, {0.5f, 0}) == 0);
  CHECK(dpbf16(0x1p-126f, {0x1p-126f, 0}, {0.5f, 0}) == 0x1.8p-126f);
}

TEST_CASE("integer products saturate and wrap as the instructions do") {
  check_integer_products(_mm256_maddubs_epi16, _mm256_madd_epi16, _mm256_dpbusd_avx_epi32);
  check_integer_products(_mm512_maddubs_epi16, _mm512_madd_epi16, _mm512_dpbusd_epi32);
}

TEST_CASE("conversions extend with zeros, and masks take sign bits") {
  Random random;
  for (int round = 0; round < 20; ++round) {
    const auto halves = random_bytes<__m256i>(random);
    const auto words = random_bytes<__m512i>(random);
    const __mmask16 keep = random.bits();
    for (int i = 0; i < 16; ++i) {
      const int half = lane<std::uint16_t>(halves, i), sign = lane<int>(words, i) < 0;
      CHECK(lane<int>(_mm512_cvtepu16_epi32(halves), i) == half);
      CHECK(lane<int>(_mm512_maskz_cvtepu16_epi32(keep, halves), i) == (keep >> i & 1) * half);
      CHECK((_mm512_movepi32_mask(words) >> i & 1) == sign);
      if (i >= 8) continue;
      CHECK(lane<int>(_mm256_cvtepu16_epi32(load<__m128i>(&halves)), i) == half);
      CHECK((_mm256_movemask_ps(load<__m256>(&words)) >> i & 1) == sign);
    }
  }
}

TEST_CASE("comparisons treat NaN as their predicates say") {
  // Each four lanes are: less, equal, greater, unordered.
  const __m512 a = {-1, -0.f, 1, NAN, -INFINITY, 2, INFINITY, 0, 1, 3, 5, NAN, 0, 0, 1e-40f, 1};
  const __m512 b = {1, 0, -1, 0, 0, 2, 9, NAN, 2, 3, 4, NAN, 1e-40f, 0, 0, -NAN};
  constexpr int kLess = 0x1111, kEqual = 0x2222, kGreater = 0x4444, kUnordered = 0x8888;
  const auto check = [&](int predicate, int negation, int lanes) {
    for (int p : {predicate, negation}) {
      CAPTURE(p);
      const int wanted = p == predicate ? lanes : lanes ^ 0xffff;
      CHECK(_mm512_cmp_ps_mask(a, b, p) == wanted);
      const __m256 found = _mm256_cmp_ps(load<__m256>(&a), load<__m256>(&b), p);
      for (int i = 0; i < 8; ++i) CHECK(lane<int>(found, i) == -(wanted >> i & 1));
    }
  };
  check(_CMP_EQ_OQ, _CMP_NEQ_UQ, kEqual);
  check(_CMP_LT_OQ, _CMP_NLT_UQ, kLess);
  check(_CMP_LE_OQ, _CMP_NLE_UQ, kLess | kEqual);
  check(_CMP_GT_OQ, _CMP_NGT_UQ, kGreater);
  check(_CMP_GE_OQ, _CMP_NGE_UQ, kGreater | kEqual);
  check(_CMP_UNORD_Q, _CMP_ORD_Q, kUnordered);
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
