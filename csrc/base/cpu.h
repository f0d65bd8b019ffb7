// What this CPU can run. CPUID alone is not enough: the operating system must also save the
// registers on a context switch, and hypervisors and boot options can turn that off.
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

inline constexpr Features avx2_fma = avx2 | fma;
inline constexpr Features avx512 = avx2_fma | avx512f | avx512dq | avx512bw | avx512vl;
}  // namespace feature

// The x86 registers that detection reads, apart so that tests can describe other machines.
struct CpuRegisters {
  std::uint32_t leaf1_ecx = 0;
  std::uint32_t leaf7_ebx = 0;
  std::uint32_t leaf7_ecx = 0;
  std::uint32_t leaf7_edx = 0;
  std::uint32_t leaf7_1_eax = 0;
  std::uint64_t xcr0 = 0;
};

struct Cpu {
  Features listed = 0;  // by CPUID
  Features usable = 0;  // listed, and enabled by the operating system

  static Cpu from(const CpuRegisters& registers);
  static const Cpu& host();

  // Why code that needs these features cannot run, or an empty string if it can.
  std::string obstacle(Features needed) const;
};

std::vector<std::string> feature_names(Features features);

}  // namespace halftile
