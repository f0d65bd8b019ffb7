// The floating-point mode as another library might leave it: rounding upwards, and no subnormals.
#pragma once

#include <cfenv>
#include <cstdint>

namespace halftile::test {

class ForeignFloatMode {
 public:
  ForeignFloatMode() {
    std::fegetenv(&saved_);
    std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);  // FTZ and DAZ
#else
    std::uint64_t fpcr;
    asm volatile("mrs %0, fpcr" : "=r"(fpcr));
    asm volatile("msr fpcr, %0" : : "r"(fpcr | 1 << 24));  // FZ
#endif
  }
  ~ForeignFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

// These ask the arithmetic, not the control register.
[[gnu::noinline]] inline bool keeps_subnormals() {
  volatile float x = 0x1p-126f;
  x = x / 4;
  return x * 4 == 0x1p-126f;
}

[[gnu::noinline]] inline bool rounds_upwards() {
  const volatile float tiny = 0x1p-30f;
  return 1 + tiny > 1;
}

}  // namespace halftile::test
