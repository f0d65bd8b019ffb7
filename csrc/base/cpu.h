// What this CPU can run. On x86, CPUID alone is not enough: the operating system must also save the
// registers on a context switch, and hypervisors and boot options can turn that off. For AMX, Linux
// wants each process to ask first.
//
// Decoding is apart from reading, and is in every build, so that tests can describe other machines.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace halftile {

using Features = std::uint32_t;

namespace feature {
inline constexpr Features avx2 = 1 << 0;
inline constexpr Features fma = 1 << 1;
inline constexpr Features avx_vnni = 1 << 2;
inline constexpr Features avx512f = 1 << 3;
inline constexpr Features avx512dq = 1 << 4;
inline constexpr Features avx512bw = 1 << 5;
inline constexpr Features avx512vl = 1 << 6;
inline constexpr Features avx512_vnni = 1 << 7;
inline constexpr Features avx512_bf16 = 1 << 8;
inline constexpr Features amx_tile = 1 << 9;
inline constexpr Features amx_bf16 = 1 << 10;
inline constexpr Features amx_int8 = 1 << 11;

inline constexpr Features neon = 1 << 12;
inline constexpr Features dotprod = 1 << 13;
inline constexpr Features bf16 = 1 << 14;
inline constexpr Features i8mm = 1 << 15;

inline constexpr Features avx2_fma = avx2 | fma;
inline constexpr Features avx512 = avx2_fma | avx512f | avx512dq | avx512bw | avx512vl;
inline constexpr Features amx = amx_tile | amx_bf16 | amx_int8;
}  // namespace feature

// The x86 registers that detection reads.
struct CpuRegisters {
  std::uint32_t leaf1_ecx = 0;
  std::uint32_t leaf7_ebx = 0;
  std::uint32_t leaf7_ecx = 0;
  std::uint32_t leaf7_edx = 0;
  std::uint32_t leaf7_1_eax = 0;
  std::uint64_t xcr0 = 0;
  std::uint32_t palette1_ebx = 0;  // of leaf 0x1d; zero if there is no such palette
  std::uint32_t palette1_ecx = 0;
};

// A private hook for test code that stands in for instructions. If a library in the process exports
// a function of this name, it may edit the registers before they are decoded.
inline constexpr char kRegistersHook[] = "halftile_test_edit_cpu_registers";

struct Cpu {
  Features listed = 0;              // by the CPU
  Features usable = 0;              // listed, and allowed by the operating system
  std::string amx_fallback_reason;  // why tiles that the system has enabled still cannot be used

  // `request_tiles` returns 0 or an errno. It is called only if nothing else stands in AMX's way.
  static Cpu from_x86(const CpuRegisters& registers, int (*request_tiles)());
  // Arm under Linux, from AT_HWCAP and AT_HWCAP2.
  static Cpu from_hwcaps(std::uint64_t hwcap, std::uint64_t hwcap2);
  // Arm under macOS. `is_set` is false for a name that the system does not know.
  static Cpu from_sysctl(bool (*is_set)(const char* name));

  // Detected once. A forked child inherits the permission along with the answer.
  static const Cpu& host();

  // Why code that needs these features cannot run, or an empty string if it can.
  std::string fallback_reason(Features needed) const;
};

std::vector<std::string> feature_names(Features features);

}  // namespace halftile
