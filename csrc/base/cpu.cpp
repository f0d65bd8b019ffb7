#include "base/cpu.h"

#include <cerrno>
#include <system_error>

namespace halftile {
namespace {

// The bits of XCR0 that must be set before each register file may be used.
constexpr std::uint64_t kYmmState = 0x6;
constexpr std::uint64_t kZmmState = 0xe6;
constexpr std::uint64_t kTileState = 0x60000;

struct X86Feature {
  Features feature;
  const char* name;
  std::uint32_t CpuRegisters::* word;
  int bit;
  std::uint64_t state;
};

constexpr X86Feature kX86Features[] = {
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

struct ArmFeature {
  Features feature;
  const char* name;
  int hwcap_word;
  int bit;
  const char* sysctl;  // null for what every Arm Mac has
};

constexpr ArmFeature kArmFeatures[] = {
    {feature::neon, "neon", 0, 1, nullptr},
    {feature::dotprod, "dotprod", 0, 20, "hw.optional.arm.FEAT_DotProd"},
    {feature::bf16, "bf16", 1, 14, "hw.optional.arm.FEAT_BF16"},
    {feature::i8mm, "i8mm", 1, 13, "hw.optional.arm.FEAT_I8MM"},
};

// Some hypervisors pass on AMX's flags, and not the leaf that describes its tiles.
bool has_full_tiles(const CpuRegisters& r) {
  const auto tiles = r.palette1_ebx >> 16, row_bytes = r.palette1_ebx & 0xffff;
  return tiles >= 8 && row_bytes >= 64 && (r.palette1_ecx & 0xffff) >= 16;
}

std::string why_no_tiles(const CpuRegisters& registers, int (*request_tiles)()) {
  if (!has_full_tiles(registers)) return "the CPU lists AMX, but not its tile palette 1";
  const int error = request_tiles();
  if (error == 0) return "";
  return "the operating system refused the permission for AMX: " +
         (error == ENOSPC ? "a thread's alternate signal stack is too small for the tiles"
                          : std::generic_category().message(error));
}

std::string joined_names(Features features) {
  std::string text;
  for (const std::string& name : feature_names(features)) text += (text.empty() ? "" : ", ") + name;
  return text;
}

}  // namespace

Cpu Cpu::from_x86(const CpuRegisters& registers, int (*request_tiles)()) {
  Cpu cpu;
  for (const X86Feature& entry : kX86Features) {
    if (!(registers.*entry.word >> entry.bit & 1)) continue;
    cpu.listed |= entry.feature;
    if ((registers.xcr0 & entry.state) == entry.state) cpu.usable |= entry.feature;
  }
  if (cpu.usable & feature::amx_tile)
    cpu.amx_fallback_reason = why_no_tiles(registers, request_tiles);
  if (!cpu.amx_fallback_reason.empty()) cpu.usable &= ~feature::amx;
  return cpu;
}

Cpu Cpu::from_hwcaps(std::uint64_t hwcap, std::uint64_t hwcap2) {
  Cpu cpu;
  for (const ArmFeature& entry : kArmFeatures) {
    if ((entry.hwcap_word == 0 ? hwcap : hwcap2) >> entry.bit & 1) cpu.listed |= entry.feature;
  }
  cpu.usable = cpu.listed;
  return cpu;
}

Cpu Cpu::from_sysctl(bool (*is_set)(const char* name)) {
  Cpu cpu;
  for (const ArmFeature& entry : kArmFeatures) {
    if (!entry.sysctl || is_set(entry.sysctl)) cpu.listed |= entry.feature;
  }
  cpu.usable = cpu.listed;
  return cpu;
}

std::string Cpu::fallback_reason(Features needed) const {
  if (needed & ~listed) return "the CPU lacks " + joined_names(needed & ~listed);
  if (needed & feature::amx && !amx_fallback_reason.empty()) return amx_fallback_reason;
  if (needed & ~usable) {
    return "the operating system has not enabled " + joined_names(needed & ~usable);
  }
  return "";
}

std::vector<std::string> feature_names(Features features) {
  std::vector<std::string> names;
  const auto add = [&](const auto& table) {
    for (const auto& entry : table) {
      if (features & entry.feature) names.emplace_back(entry.name);
    }
  };
  add(kX86Features);
  add(kArmFeatures);
  return names;
}

}  // namespace halftile
