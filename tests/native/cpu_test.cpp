#include "base/cpu.h"

#include <doctest.h>

namespace halftile {
namespace {

using R = CpuRegisters;

// Values of XCR0: the register files that the operating system saves.
constexpr std::uint64_t kSse = 0x3, kYmm = 0x7, kZmm = 0xe7, kTiles = 0x600e7;

struct Flag {
  std::string name;
  std::uint32_t R::* word;
  std::uint32_t mask;
  std::uint64_t xcr0;
};

const Flag kFlags[] = {
    {"fma", &R::leaf1_ecx, 0x1000, kYmm},           {"avx2", &R::leaf7_ebx, 0x20, kYmm},
    {"avx_vnni", &R::leaf7_1_eax, 0x10, kYmm},      {"avx512f", &R::leaf7_ebx, 0x10000, kZmm},
    {"avx512dq", &R::leaf7_ebx, 0x20000, kZmm},     {"avx512bw", &R::leaf7_ebx, 0x40000000, kZmm},
    {"avx512vl", &R::leaf7_ebx, 0x80000000, kZmm},  {"avx512_vnni", &R::leaf7_ecx, 0x800, kZmm},
    {"avx512_bf16", &R::leaf7_1_eax, 0x20, kZmm},   {"amx_bf16", &R::leaf7_edx, 0x400000, kTiles},
    {"amx_tile", &R::leaf7_edx, 0x1000000, kTiles}, {"amx_int8", &R::leaf7_edx, 0x2000000, kTiles},
};

Cpu with_every_flag(std::uint64_t xcr0) { return Cpu::from({~0u, ~0u, ~0u, ~0u, ~0u, xcr0}); }

TEST_SUITE_BEGIN("cpu");

TEST_CASE("each flag gives its own feature, once the operating system saves its registers") {
  for (const Flag& flag : kFlags) {
    for (std::uint64_t xcr0 : {std::uint64_t{0}, kSse, kYmm, kZmm, kTiles}) {
      INFO(flag.name, " with XCR0 ", xcr0);
      R registers = {.xcr0 = xcr0};
      registers.*flag.word = flag.mask;
      const Cpu cpu = Cpu::from(registers);
      CHECK(feature_names(cpu.listed) == std::vector{flag.name});
      CHECK(cpu.usable == (xcr0 >= flag.xcr0 ? cpu.listed : 0));
    }
  }
  CHECK(feature_names(with_every_flag(kTiles).usable).size() == std::size(kFlags));
}

TEST_CASE("part of a register file is not enough") {
  for (int bit : {1, 2}) CHECK(!(with_every_flag(kTiles ^ 1 << bit).usable & feature::avx512));
  for (int bit : {5, 6, 7}) CHECK(!(with_every_flag(kTiles ^ 1 << bit).usable & feature::avx512f));
  for (int bit : {17, 18}) CHECK(!(with_every_flag(kTiles ^ 1 << bit).usable & feature::amx_tile));
}

TEST_CASE("an obstacle names what is missing, and who withholds it") {
  const Cpu without_fma = Cpu::from({.leaf7_ebx = 0x20, .xcr0 = kYmm});
  CHECK(without_fma.obstacle(0) == "");
  CHECK(without_fma.obstacle(feature::avx2) == "");
  CHECK(without_fma.obstacle(feature::avx2_fma) == "the CPU lacks fma");
  CHECK(with_every_flag(kYmm).obstacle(feature::avx2_fma) == "");
  CHECK(with_every_flag(kYmm).obstacle(feature::avx512) ==
        "the operating system has not enabled avx512f, avx512dq, avx512bw, avx512vl");
}

#if defined(__x86_64__)
TEST_CASE("the host's features agree with the compiler's own detection") {
  const auto has = [](Features wanted) { return (Cpu::host().usable & wanted) != 0; };
  CHECK(has(feature::avx2) == !!__builtin_cpu_supports("avx2"));
  CHECK(has(feature::fma) == !!__builtin_cpu_supports("fma"));
  CHECK(has(feature::avx512f) == !!__builtin_cpu_supports("avx512f"));
  CHECK(has(feature::avx512_vnni) == !!__builtin_cpu_supports("avx512vnni"));
  CHECK(has(feature::avx512_bf16) == !!__builtin_cpu_supports("avx512bf16"));
}
#endif

TEST_SUITE_END();

}  // namespace
}  // namespace halftile
