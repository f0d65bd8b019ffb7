#include "base/buffer.h"

#include <doctest.h>

#include <cstring>
#include <new>

namespace halftile {
namespace {

constexpr Size kHugePage = 2 << 20;
constexpr Size kImpossible = Size{1} << 60;

std::uintptr_t address(const Buffer& buffer) {
  return reinterpret_cast<std::uintptr_t>(buffer.data());
}

TEST_SUITE_BEGIN("buffer");

TEST_CASE("buffers are aligned, to a huge page once they fill one, and writable to the end") {
  for (Size bytes : {Size{0}, Size{1}, Size{4097}, kHugePage - 1, kHugePage, 2 * kHugePage + 1}) {
    CAPTURE(bytes);
    const Buffer buffer(bytes);
    CHECK(buffer.size() == bytes);
    CHECK(address(buffer) % (bytes < kHugePage ? kCacheLine : kHugePage) == 0);
    std::memset(buffer.data(), 1, bytes);
  }
}

TEST_CASE("moving hands the memory over") {
  for (Size bytes : {Size{100}, kHugePage}) {
    Buffer first(bytes), third(10);
    first.data()[bytes - 1] = 'x';
    Buffer second(std::move(first));
    third = std::move(second);
    CHECK(first.size() + second.size() == 0);
    CHECK(third.size() == bytes);
    CHECK(third.data()[bytes - 1] == 'x');
  }
}

TEST_CASE("reserve counts items, and only ever grows") {
  Buffer buffer;
  float* const items = buffer.reserve<float>(100);
  CHECK(buffer.size() == 400);
  CHECK(buffer.reserve<float>(100) == items);
  CHECK(buffer.reserve<float>(1) == items);
  buffer.reserve<double>(kHugePage)[kHugePage - 1] = 1;
  CHECK(buffer.size() == 8 * kHugePage);
}

TEST_CASE("a refused allocation throws, and leaves a buffer that works") {
  CHECK_THROWS_AS(Buffer{kImpossible}, std::bad_alloc);
  Buffer buffer(10);
  CHECK_THROWS_AS(buffer.reserve(kImpossible), std::bad_alloc);
  buffer.reserve(5)[4] = 1;
  CHECK(buffer.size() >= 5);
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile
