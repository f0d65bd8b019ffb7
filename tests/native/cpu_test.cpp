#include "base/cpu.h"

#include <doctest.h>

#include <cerrno>
#include <set>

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

// Leaf 0x1d: eight tiles of 16 rows by 64 bytes.
constexpr std::uint32_t kPaletteEbx = 0x80040, kPaletteEcx = 0x10;

// A Xeon with AMX and all else that it has, under Linux 5.16 or later.
constexpr R kAmxXeon = {0x7ffefbff, 0xf3bfbffb, 0xbb417fee,  0xffdd4430,
                        0x1c30,     0x602e7,    kPaletteEbx, kPaletteEcx};

int granted() { return 0; }

int never_asked() {
  FAIL_CHECK("the permission was requested");
  return 0;
}

Cpu with_every_flag(std::uint64_t xcr0) {
  return Cpu::from_x86({~0u, ~0u, ~0u, ~0u, ~0u, xcr0, kPaletteEbx, kPaletteEcx}, granted);
}

std::string usable_names(const Cpu& cpu) {
  std::string text;
  for (const std::string& name : feature_names(cpu.usable))
    text += (text.empty() ? "" : " ") + name;
  return text;
}

TEST_SUITE_BEGIN("cpu");

TEST_CASE("each flag gives its own feature, once the operating system saves its registers") {
  for (const Flag& flag : kFlags) {
    for (std::uint64_t xcr0 : {std::uint64_t{0}, kSse, kYmm, kZmm, kTiles}) {
      INFO(flag.name, " with XCR0 ", xcr0);
      R registers = {.xcr0 = xcr0, .palette1_ebx = kPaletteEbx, .palette1_ecx = kPaletteEcx};
      registers.*flag.word = flag.mask;
      const Cpu cpu = Cpu::from_x86(registers, granted);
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

TEST_CASE("a fallback reason names what is missing, and who withholds it") {
  const Cpu without_fma = Cpu::from_x86({.leaf7_ebx = 0x20, .xcr0 = kYmm}, never_asked);
  CHECK(without_fma.fallback_reason(0) == "");
  CHECK(without_fma.fallback_reason(feature::avx2) == "");
  CHECK(without_fma.fallback_reason(feature::avx2_fma) == "the CPU lacks fma");
  CHECK(with_every_flag(kYmm).fallback_reason(feature::avx2_fma) == "");
  CHECK(with_every_flag(kYmm).fallback_reason(feature::avx512) ==
        "the operating system has not enabled avx512f, avx512dq, avx512bw, avx512vl");
}

TEST_CASE("AMX needs its flags, its state, its palette and the permission") {
  CHECK(Cpu::from_x86(kAmxXeon, granted).fallback_reason(feature::amx | feature::avx512) == "");

  const auto fallback_reason = [](const R& registers, int (*request)()) {
    const Cpu cpu = Cpu::from_x86(registers, request);
    CHECK(!(cpu.usable & feature::amx));
    CHECK(cpu.fallback_reason(feature::avx512 | feature::avx512_vnni | feature::avx512_bf16) == "");
    return cpu.fallback_reason(feature::amx);
  };
  const auto with = [](auto R::* field, auto value) {
    R registers = kAmxXeon;
    registers.*field = value;
    return registers;
  };
  CHECK(fallback_reason(with(&R::leaf7_edx, 0u), never_asked) ==
        "the CPU lacks amx_tile, amx_bf16, amx_int8");
  CHECK(fallback_reason(with(&R::xcr0, kZmm), never_asked) ==
        "the operating system has not enabled amx_tile, amx_bf16, amx_int8");
  for (const R& registers : {with(&R::palette1_ebx, 0u), with(&R::palette1_ebx, 0x40040u),
                             with(&R::palette1_ebx, 0x80020u), with(&R::palette1_ecx, 8u)}) {
    CHECK(fallback_reason(registers, never_asked) ==
          "the CPU lists AMX, but not its tile palette 1");
  }
  const std::string refused = "the operating system refused the permission for AMX: ";
  CHECK(fallback_reason(kAmxXeon, [] { return EPERM; }) == refused + "Operation not permitted");
  CHECK(fallback_reason(kAmxXeon, [] { return ENOSPC; }) ==
        refused + "a thread's alternate signal stack is too small for the tiles");
}

TEST_CASE("Linux's capability words give Arm's features") {
  CHECK(usable_names(Cpu::from_hwcaps(0, 0)) == "");
  CHECK(usable_names(Cpu::from_hwcaps(0x8ff, 0)) == "neon");               // Cortex-A72
  CHECK(usable_names(Cpu::from_hwcaps(0x10119fff, 0)) == "neon dotprod");  // Graviton 2
  CHECK(usable_names(Cpu::from_hwcaps(0xdfffffff, 0x1f201)) == "neon dotprod bf16 i8mm");  // and 3
  CHECK(usable_names(Cpu::from_hwcaps(0x2, 0x2000)) == "neon i8mm");
  CHECK(usable_names(Cpu::from_hwcaps(0x2, 0x1200)) == "neon");  // SVE's forms of the last two
  CHECK(Cpu::from_hwcaps(0x10119fff, 0).fallback_reason(feature::bf16) == "the CPU lacks bf16");
}

TEST_CASE("macOS's sysctl names give Arm's features") {
  static std::set<std::string> set;
  const auto names = [] {
    return usable_names(Cpu::from_sysctl([](const char* name) { return set.contains(name); }));
  };
  set = {};  // macOS 11 has none of the names
  CHECK(names() == "neon");
  set = {"hw.optional.arm.FEAT_DotProd", "hw.optional.arm.FEAT_FP16"};  // M1
  CHECK(names() == "neon dotprod");
  set.insert("hw.optional.arm.FEAT_BF16");
  CHECK(names() == "neon dotprod bf16");
  set.insert("hw.optional.arm.FEAT_I8MM");  // M2
  CHECK(names() == "neon dotprod bf16 i8mm");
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
