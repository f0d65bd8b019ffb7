#include "base/cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace halftile {
namespace {

// The bits of XCR0 that must be set before each register file may be used.
constexpr std::uint64_t kYmmState = 0x6;
constexpr std::uint64_t kZmmState = 0xe6;
constexpr std::uint64_t kTileState = 0x60000;

struct FeatureBit {
  Features feature;
  const char* name;
  std::uint32_t CpuRegisters::* word;
  int bit;
  std::uint64_t state;
};

constexpr FeatureBit kFeatureBits[] = {
    {feature::avx2, "avx2", &CpuRegisters::leaf7_ebx, 5, kYmmState},
    {feature::fma, "fma", &CpuRegisters::leaf1_ecx, 12, kYmmState},
    {feature::avx_vnni, "avx_vnni", &CpuRegisters::leaf7_1_eax, 4, kYmmState},
    {feature::avx512f, "avx512f", &CpuRegisters::leaf7_ebx, 16, kZmmState},
    {feature::avx512dq, "avx512dq", &CpuRegisters::leaf7_ebx, 17, kZmmState},
    {feature::avx512bw, "avx512bw", &CpuRegisters::leaf7_ebx, 30, kZmmState},
    {feature::avx512vl, "avx512vl", &CpuRegisters::leaf7_ebx, 31, kZmmState},
    {feature::avx512_vnni, "avx512_vnni", &CpuRegisters::leaf7_ecx, 11, kZmmState},
    {feature::avx512_bf16, "avx512_bf16", &CpuRegisters::leaf7_1_eax, 5, kZmmState},
    {feature::amx_tile, "amx_tile", &CpuRegisters::leaf7_edx, 24, kTileState},
    {feature::amx_bf16, "amx_bf16", &CpuRegisters::leaf7_edx, 22, kTileState},
    {feature::amx_int8, "amx_int8", &CpuRegisters::leaf7_edx, 25, kTileState},
};

CpuRegisters read_registers() {
  CpuRegisters r;
#if defined(__x86_64__)
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid(1, &eax, &ebx, &r.leaf1_ecx, &edx);
  if (__get_cpuid_count(7, 0, &eax, &r.leaf7_ebx, &r.leaf7_ecx, &r.leaf7_edx) && eax >= 1) {
    __get_cpuid_count(7, 1, &r.leaf7_1_eax, &ebx, &ecx, &edx);
  }
  if (r.leaf1_ecx & bit_OSXSAVE) {  // xgetbv faults without it
    asm volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    r.xcr0 = std::uint64_t{edx} << 32 | eax;
  }
#endif
  return r;
}

std::string joined_names(Features features) {
  std::string text;
  for (const std::string& name : feature_names(features)) text += (text.empty() ? "" : ", ") + name;
  return text;
}

}  // namespace

Cpu Cpu::from(const CpuRegisters& registers) {
  Cpu cpu;
  for (const FeatureBit& entry : kFeatureBits) {
    if (!(registers.*entry.word >> entry.bit & 1)) continue;
    cpu.listed |= entry.feature;
    if ((registers.xcr0 & entry.state) == entry.state) cpu.usable |= entry.feature;
  }
  return cpu;
}

const Cpu& Cpu::host() {
  static const Cpu cpu = from(read_registers());
  return cpu;
}

std::string Cpu::obstacle(Features needed) const {
  if (needed & ~listed) return "the CPU lacks " + joined_names(needed & ~listed);
  if (needed & ~usable) {
    return "the operating system has not enabled " + joined_names(needed & ~usable);
  }
  return "";
}

std::vector<std::string> feature_names(Features features) {
  std::vector<std::string> names;
  for (const FeatureBit& entry : kFeatureBits) {
    if (features & entry.feature) names.emplace_back(entry.name);
  }
  return names;
}

}  // namespace halftile
