// Gives AMX to an x86-64 Linux process whose CPU has only AVX2: LD_PRELOAD=libamx_emulator.so.
//
// A tile instruction raises SIGILL, and the handler performs it. So what is tested is the machine
// code that ships, after the optimiser has been at it. The library also lists AMX among the CPU's
// features, and answers the request for permission as Linux would. On a CPU that has AMX it does
// nothing.
//
// AMX_EMULATOR_OBSTACLE makes AMX unusable in one way:
//
//   xcr0      the system does not save the tiles
//   palette   the CPU does not describe them
//   bf16      the CPU has only the int8 product
//   ignored   the request reports success, and grants nothing
//   kernel    the request goes to the real kernel, which knows better
//   a number  the request fails with this errno
#include <asm/prctl.h>
#include <cpuid.h>
#include <dlfcn.h>
#include <signal.h>
#include <sys/syscall.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "base/cpu.h"
#include "decoder.h"
#include "tile_unit.h"
#include "traffic.h"

#define EXPORTED extern "C" [[gnu::visibility("default")]]

namespace halftile::amx_emulator {
namespace {

constexpr std::uint32_t kBf16Flag = 1 << 22, kTileFlag = 1 << 24, kInt8Flag = 1 << 25;
constexpr int kTileConfigState = 17, kTileDataState = 18;

bool active = false;
std::string_view fallback_reason;
std::atomic<bool> permitted = false;
std::atomic<long> requests = 0, products = 0;
struct sigaction programs_action;  // for SIGILL

[[gnu::tls_model("initial-exec")]] thread_local constinit TileUnit unit{};
[[gnu::tls_model("initial-exec")]] thread_local constinit bool counting = false;
Traffic traffic;  // of the one thread that is counting

template <class Function>
Function* next_definition(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int real_sigaction(int number, const struct sigaction* action, struct sigaction* previous) {
  static const auto real = next_definition<decltype(real_sigaction)>("sigaction");
  return real(number, action, previous);
}

// Returns false for an encoding that is no instruction.
bool execute(const Instruction& i) {
  using enum Prefix;
  if (fallback_reason == "xcr0") fault("the system has not enabled the tiles");
  if (i.opcode == 0x49 && i.vvvv == 0 && i.reg == 0) {
    char* const address = reinterpret_cast<char*>(i.base + i.scaled);
    if (i.has_memory && i.prefix == none) return unit.load_configuration(address), true;
    if (i.has_memory && i.prefix == x66) return unit.store_configuration(address), true;
    if (!i.has_memory && i.prefix == none && i.rm == 0) return unit.release(), true;
  }

  if (!permitted) fault("the process has no permission to use the tiles");
  char* const rows = reinterpret_cast<char*>(i.base);
  if (i.opcode == 0x49 && i.vvvv == 0 && !i.has_memory && i.prefix == xf2 && i.rm == 0) {
    unit.zero(i.reg);
  } else if (i.opcode == 0x4b && i.vvvv == 0 && i.has_sib && i.prefix != none) {
    i.prefix == xf3 ? unit.store(i.reg, rows, i.scaled) : unit.load(i.reg, rows, i.scaled);
  } else if (i.opcode == 0x5c && !i.has_memory && i.prefix == xf3 && fallback_reason != "bf16") {
    unit.multiply_bfloat16(i.reg, i.rm, i.vvvv);
    ++products;
  } else if (i.opcode == 0x5e && !i.has_memory) {
    const bool a_signed = i.prefix == xf2 || i.prefix == xf3;
    unit.multiply_bytes(i.reg, i.rm, a_signed, i.vvvv, i.prefix == xf2 || i.prefix == x66);
    ++products;
  } else {
    return false;
  }
  return true;
}

void count(const Instruction& i) {
  Counts& counts = traffic.counts;
  if (i.opcode == 0x4b) {
    ++(i.prefix == Prefix::xf3 ? counts.stores : counts.loads);
    traffic.touch(reinterpret_cast<const char*>(i.base), i.scaled, unit.rows(i.reg),
                  4 * unit.words(i.reg), i.prefix == Prefix::x66);
  } else if (i.opcode != 0x49) {
    ++counts.products;
  } else if (i.prefix == Prefix::xf2) {
    ++counts.zeros;
  } else if (i.has_memory && i.prefix == Prefix::none) {
    ++counts.configurations;
  }
}

// A signal costs more than an instruction does, so one serves all that follow each other.
void on_illegal_instruction(int, siginfo_t* info, void* context) {
  mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
  std::optional<Instruction> next;
  if (info->si_code > 0) next = decode(registers);
  if (!next) {  // the program's own affair
    real_sigaction(SIGILL, &programs_action, nullptr);
    if (info->si_code <= 0) raise(SIGILL);
  }
  for (; next; next = decode(registers)) {
    if (!execute(*next)) fault("there is no such instruction");
    if (counting) count(*next);
    registers.gregs[REG_RIP] += next->length;
  }
}

long on_permission_call(long code, long argument) {
  if (code == ARCH_GET_XCOMP_PERM) {
    *reinterpret_cast<std::uint64_t*>(argument) = 1 << kTileConfigState | permitted
                                                                              << kTileDataState;
    return 0;
  }
  ++requests;
  const int error = argument != kTileDataState ? EOPNOTSUPP
                    : fallback_reason.empty()  ? 0
                                               : std::atoi(fallback_reason.data());
  if (error) return errno = error, -1;
  permitted = fallback_reason != "ignored";
  return 0;
}

[[gnu::constructor]] void install() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && edx & kTileFlag) return;
  if (const char* text = std::getenv("AMX_EMULATOR_OBSTACLE")) fallback_reason = text;
  struct sigaction action = {};
  action.sa_sigaction = on_illegal_instruction;
  action.sa_flags = SA_SIGINFO;
  active = real_sigaction(SIGILL, &action, &programs_action) == 0;
}

}  // namespace

void fault(const char* reason) {
  std::fprintf(stderr, "AMX emulator: %s\n", reason);
  std::abort();
}

EXPORTED void halftile_test_edit_cpu_registers(CpuRegisters* registers) {
  if (!active) return;
  registers->leaf7_edx |= kTileFlag | kInt8Flag | (fallback_reason == "bf16" ? 0 : kBf16Flag);
  if (fallback_reason != "xcr0") registers->xcr0 |= 1 << kTileConfigState | 1 << kTileDataState;
  if (fallback_reason != "palette") {
    registers->palette1_ebx = 8 << 16 | 64;
    registers->palette1_ecx = 16;
  }
}

// doctest and Python's faulthandler each set a handler for SIGILL. Theirs goes behind this one.
EXPORTED int sigaction(int number, const struct sigaction* action, struct sigaction* previous) {
  if (!active || number != SIGILL) return real_sigaction(number, action, previous);
  const struct sigaction before = programs_action;
  if (action) programs_action = *action;
  if (previous) *previous = before;
  return 0;
}

EXPORTED long syscall(long number, ...) noexcept {
  long a[6];
  std::va_list arguments;
  va_start(arguments, number);
  for (long& value : a) value = va_arg(arguments, long);
  va_end(arguments);
  if (active && fallback_reason != "kernel" && number == SYS_arch_prctl &&
      (a[0] == ARCH_REQ_XCOMP_PERM || a[0] == ARCH_GET_XCOMP_PERM)) {
    return on_permission_call(a[0], a[1]);
  }
  // Not a guarded static: the guard itself waits through this function.
  static constinit std::atomic<long (*)(long, ...)> real = nullptr;
  if (!real) real = next_definition<long(long, ...)>("syscall");
  return real.load()(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

// For tests.
EXPORTED int amx_emulator_active() { return active; }
EXPORTED long amx_emulator_requests() { return requests; }
EXPORTED long amx_emulator_products() { return products; }
EXPORTED void amx_emulator_withdraw_permission() { permitted = false; }

// Counts the calling thread's instructions from zero. The caches keep what they hold.
EXPORTED void amx_emulator_start_counting() { traffic.counts = {}, counting = true; }
EXPORTED void amx_emulator_stop_counting(Counts* counts) {
  *counts = traffic.counts, counting = false;
}

}  // namespace halftile::amx_emulator
