// Asks this machine for the facts that cpu.cpp decodes.
#include "base/cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace halftile {
namespace {

#if defined(__x86_64__)

CpuRegisters read_registers() {
  CpuRegisters r;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid(1, &eax, &ebx, &r.leaf1_ecx, &edx);
  if (__get_cpuid_count(7, 0, &eax, &r.leaf7_ebx, &r.leaf7_ecx, &r.leaf7_edx) && eax >= 1) {
    __get_cpuid_count(7, 1, &r.leaf7_1_eax, &ebx, &ecx, &edx);
  }
  if (__get_cpuid_count(0x1d, 0, &eax, &ebx, &ecx, &edx) && eax >= 1) {
    __get_cpuid_count(0x1d, 1, &eax, &r.palette1_ebx, &r.palette1_ecx, &edx);
  }
  if (r.leaf1_ecx & bit_OSXSAVE) {  // xgetbv faults without it
    asm volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    r.xcr0 = std::uint64_t{edx} << 32 | eax;
  }
  return r;
}

// The permission covers every thread of the process, and asking again does no harm.
int request_tiles() {
#if defined(__linux__)
  constexpr long kGetPermitted = 0x1022, kRequest = 0x1023, kTileData = 18;
  std::uint64_t permitted = 0;
  if (syscall(SYS_arch_prctl, kRequest, kTileData) != 0) return errno;
  // A sandbox may report success for a call that it ignores.
  if (syscall(SYS_arch_prctl, kGetPermitted, &permitted) != 0) return errno;
  if (!(permitted >> kTileData & 1)) return EPERM;
#endif
  return 0;
}

Cpu detect() {
  CpuRegisters registers = read_registers();
  if (void* edit = dlsym(RTLD_DEFAULT, kRegistersHook)) {
    reinterpret_cast<void (*)(CpuRegisters*)>(edit)(&registers);
  }
  return Cpu::from_x86(registers, request_tiles);
}

#elif defined(__APPLE__)

Cpu detect() {
  return Cpu::from_sysctl([](const char* name) {
    int value = 0;
    std::size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
  });
}

#elif defined(__linux__)

Cpu detect() { return Cpu::from_hwcaps(getauxval(AT_HWCAP), getauxval(AT_HWCAP2)); }

#else

Cpu detect() { return {feature::neon, feature::neon, ""}; }  // part of every aarch64 ABI

#endif

}  // namespace

const Cpu& Cpu::host() {
  static const Cpu cpu = detect();
  return cpu;
}

}  // namespace halftile
