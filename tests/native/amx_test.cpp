// AMX's state belongs to the thread: that the kernels look after it, and that the emulator in amx/
// would notice if they did not.
#if defined(__x86_64__) && defined(__linux__)
#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <thread>

#include "support/coverage.h"
#include "support/filter_trial.h"
#include "support/foreign_float_mode.h"
#include "support/gemm_case.h"

namespace halftile::test {
namespace {

template <class Function>
Function* from_emulator(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

bool emulated() {
  const auto active = from_emulator<int()>("amx_emulator_active");
  return active && active();
}

bool has_amx() { return Cpu::host().fallback_reason(feature::amx).empty(); }

// The 64 bytes of a configuration, written from the manual and not from the kernels' struct.
struct Configuration {
  Configuration(int rows, int row_bytes) {
    bytes[0] = 1;
    for (int tile = 0; tile < 8; ++tile) shape(tile, rows, row_bytes);
  }

  Configuration& shape(int tile, int rows, int row_bytes) {
    return set(48 + tile, rows).set(16 + 2 * tile, row_bytes);
  }
  Configuration& set(int index, int value) { return bytes[index] = value, *this; }
  void load() const { asm volatile("ldtilecfg %0" : : "m"(bytes)); }

  std::array<std::uint8_t, 64> bytes = {};
};

Configuration full() { return {16, 64}; }
void release() { asm volatile("tilerelease"); }

bool is_released() {
  std::array<std::uint8_t, 64> bytes;
  asm volatile("sttilecfg %0" : "=m"(bytes));
  return std::ranges::count(bytes, 0) == 64;
}

using Words = std::array<std::uint32_t, 16 * 16>;

// A careless kernel, which trusts whatever configuration is loaded.
Words careless_product(const Words& a, const Words& b, Words c = {}) {
  asm volatile(
      "tileloadd (%0,%3,1), %%tmm0; tileloadd (%1,%3,1), %%tmm1; tileloadd (%2,%3,1), %%tmm2;"
      "tdpbf16ps %%tmm2, %%tmm1, %%tmm0; tilestored %%tmm0, (%0,%3,1)"
      :
      : "r"(&c), "r"(&a), "r"(&b), "r"(Size{64})
      : "memory");
  return c;
}

Words filled(std::uint32_t word) {
  Words words;
  words.fill(word);
  return words;
}

constexpr std::uint32_t kOnes = 0x3f803f80, kThirtyTwo = 0x42000000;

// What the emulator says as it ends a child that runs `body`, or "" if the child lives.
template <class Body>
std::string complaint(const Body& body) {
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core = {0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(SIGABRT, SIG_DFL);
    dup2(ends[1], STDERR_FILENO);
    body();
    _exit(0);
  }
  close(ends[1]);
  char text[200] = {};
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE(read(ends[0], text, sizeof text - 1) >= 0);
  close(ends[0]);
  CHECK((status != 0) == (text[0] != 0));
  const std::string line = text;
  const std::size_t start = line.find(": ") + 2;
  return line.empty() ? "" : line.substr(start, line.find('\n') - start);
}

std::string complaint_under(const Configuration& configuration) {
  return complaint([&] {
    configuration.load();
    careless_product({}, {});
  });
}

// The bits of sum + a * b, with the first word of each operand given.
std::uint32_t first_sum(std::uint32_t a, std::uint32_t b, std::uint32_t sum) {
  full().load();
  const Words c = careless_product({a}, {b}, {sum});
  release();
  return c[0];
}

TEST_SUITE_BEGIN("amx");

TEST_CASE("the emulator catches a missing configuration" * doctest::skip(!emulated())) {
  REQUIRE(has_amx());
  CHECK(complaint_under(full()) == "");
  CHECK(complaint([] { careless_product({}, {}); }) == "no tile configuration is loaded");
  CHECK(complaint_under(full().set(0, 0)) == "no tile configuration is loaded");
  // What GCC 12 leaves of a configuration that is loaded through its intrinsic.
  CHECK(complaint_under({0, 0}) == "the tile is not configured");
  CHECK(complaint_under(full().shape(2, 0, 0)) == "the tile is not configured");
}

TEST_CASE("the emulator catches a bad configuration" * doctest::skip(!emulated())) {
  REQUIRE(has_amx());
  CHECK(complaint_under(full().set(0, 2)) == "there is no such palette");
  CHECK(complaint_under(full().set(1, 1)) == "the configuration has a start row");
  for (int byte : {2, 15, 32, 47, 56, 63}) {
    CHECK(complaint_under(full().set(byte, 1)) == "a reserved byte is set");
  }
  CHECK(complaint_under({17, 64}) == "a tile is too large");
  CHECK(complaint_under({16, 68}) == "a tile is too large");
  CHECK(complaint_under({16, 0}) == "a tile has only one of its two sizes");
  CHECK(complaint_under({16, 62}) == "a tile's rows are not whole words");
  for (int tile : {0, 1, 2}) {
    CHECK(complaint_under(full().shape(tile, 15, 64)) == "the tiles' shapes do not match");
    CHECK(complaint_under(full().shape(tile, 16, 60)) == "the tiles' shapes do not match");
  }
}

TEST_CASE("the emulator wants the permission, asked for once" * doctest::skip(!emulated())) {
  REQUIRE(has_amx());
  CHECK(from_emulator<long()>("amx_emulator_requests")() == 1);
  CHECK(complaint([] {
          from_emulator<void()>("amx_emulator_withdraw_permission")();
          full().load();
          careless_product({}, {});
        }) == "the process has no permission to use the tiles");
}

TEST_CASE("the emulator catches tiles reconfigured between two calls" *
          doctest::skip(!emulated())) {
  REQUIRE(has_amx());
  const auto second_call_after = [](const auto& other_library) {
    full().load();
    careless_product(filled(kOnes), filled(kOnes));
    other_library();
    const Words c = careless_product(filled(kOnes), filled(kOnes));
    release();
    return c;
  };
  CHECK(second_call_after([] {}) == filled(kThirtyTwo));
  CHECK(complaint([&] { second_call_after(release); }) == "no tile configuration is loaded");
  CHECK(complaint([&] { second_call_after([] { Configuration(4, 64).load(); }); }) ==
        "the tiles' shapes do not match");
  // Shapes that agree with each other raise no fault. As on the hardware, the sums are wrong.
  CHECK(second_call_after([] { Configuration(8, 32).load(); }) != filled(kThirtyTwo));
}

// These hold on the hardware too.

TEST_CASE("each thread has tiles of its own") {
  if (!has_amx()) return;
  full().load();
  bool released_there = false;
  std::thread([&] { released_there = is_released(), release(); }).join();
  CHECK(!is_released());
  // Linux may hand a new thread its parent's configuration, though never its data.
  CHECK((released_there || !emulated()));
  release();
}

TEST_CASE("the BF16 product flushes subnormals, and rounds to nearest in any mode") {
  if (!has_amx()) return;
  const ForeignFloatMode mode;
  CHECK(first_sum(0x0040, 0x7f00, 0) == 0);                    // 2^-127 * 2^127
  CHECK(first_sum(0x0080, 0x3f00, 0) == 0);                    // 2^-126 * 2^-1
  CHECK(first_sum(0x0080, 0x3f80, 0x00400000) == 0x00800000);  // 2^-126 + 2^-127
  CHECK(first_sum(0x3fc0, 0x3f80, 0x4b800000) == 0x4b800001);  // 2^24 + 1.5
  CHECK(first_sum(0x3f00, 0x3f80, 0x4b800000) == 0x4b800000);  // 2^24 + 0.5
  CHECK(first_sum(kOnes, kOnes, 0x4b800000) == 0x4b800001);    // 2^24 + (1 + 1)
}

// What other libraries may leave behind: nothing, the kernels' own shapes, or others.
template <class Call>
void between_other_libraries(const Call& call) {
  for (const Configuration& left : {Configuration(0, 0).set(0, 0), full(), Configuration(8, 32),
                                    Configuration(4, 64), full().shape(7, 0, 0)}) {
    left.load();
    call();
    // Some load theirs once for each thread, and count on finding it.
    std::array<std::uint8_t, 64> found;
    asm volatile("sttilecfg %0" : "=m"(found));
    CHECK((found == left.bytes));
  }
  release();
}

TEST_CASE("products survive another library's configuration, and put it back") {
  for_each_real_kernel([](const Multiplier& kernel) {
    if (!(kernel.needs & feature::amx)) return;
    for (Size m : {4, 16, 45}) {
      const GemmCase product(kernel, {.m = m, .n = 70, .k = 75});
      between_other_libraries([&] { product.check({.packed = true}); });
    }
  });
}

TEST_CASE("filters survive another library's configuration, and put it back") {
  Random random;
  for_each_kernel(filters(), [&](const Filter& kernel) {
    if (!(kernel.needs & feature::amx)) return;
    for (int queries : {4, 16, 29}) {
      const Trial trial(kernel, queries, 2, 2 * kernel.k_step, Edge::back,
                        [&](Size, Size) { return random.signed_unit(); });
      trial.set_floors(1);
      between_other_libraries([&] { trial.require_hits(); });
    }
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
#endif
