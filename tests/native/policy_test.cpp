// Which kernels other machines get. None runs, so any CPU of the architecture can test them all.
// tests/hardware/machines.py says where the features and the rates come from.
#include "gemm/policy.h"

#include <doctest.h>

#include <algorithm>

#include "gemm/config.h"
#include "gemm/panels.h"

namespace halftile::test {
namespace {

struct Machine {
  std::string name;
  Features features;
  double bf16_rate;  // over that of FMA
  std::string fma, bf16;
};

using namespace feature;

const Machine kMachines[] = {
#if defined(__x86_64__)
    {"Zen 3", avx2_fma, 0, "avx2", ""},
    {"Skylake-SP", avx512, 0, "avx512", ""},
    {"Sapphire Rapids", avx512 | avx512_bf16 | amx, 16.4, "avx512", "amx"},
    {"Sapphire Rapids, refused", avx512 | avx512_bf16, 0.5, "avx512", "avx512bf16"},
    {"Zen 5", avx512 | avx512_bf16, 2, "avx512", "avx512bf16"},
#else
    {"Graviton 2", neon | dotprod, 0, "neon", ""},
    {"Graviton 3", neon | dotprod | bf16 | i8mm, 4, "neon", "bfmmla"},
    {"Apple M2", neon | dotprod | bf16 | i8mm, 0.49, "neon", "bfmmla"},
#endif
};

std::vector<Multiplier> kernels_of(const Machine& machine) {
  std::vector<Multiplier> kernels = multipliers();
  for (Multiplier& kernel : kernels) {
    kernel.fallback_reason = kernel.needs & ~machine.features ? "absent" : "";
    kernel.measured_rate =
        std::make_shared<std::atomic<double>>(kernel.a == Dtype::bfloat16 ? machine.bf16_rate : 1);
  }
  return kernels;
}

TEST_SUITE_BEGIN("policy");

TEST_CASE("each machine gets its fastest kernel that the precision allows") {
  constexpr Dtype kWide = Dtype::float32, kNarrow = Dtype::bfloat16;
  for (const Machine& machine : kMachines) {
    CAPTURE(machine.name);
    const std::vector<Multiplier> kernels = kernels_of(machine);
    const auto kernel = [&](Dtype a, Dtype b, Settings settings = {}) {
      return choose_kernel(a, b, false, settings, kernels).kernel;
    };
    const auto name = [&](Dtype a, Dtype b, Settings settings = {}) {
      const std::string whole = kernel(a, b, settings)->name;
      return whole.substr(0, whole.find('_')) + whole.substr(whole.rfind('_'));
    };
    const std::string plain = "f32_" + machine.fma, widened = "f32bf16_" + machine.fma,
                      narrow = "bf16_" + machine.bf16;
    const bool faster = machine.bf16_rate > 1;
    CHECK(name(kWide, kWide) == plain);
    CHECK(name(kWide, kNarrow) == widened);
    CHECK(name(kNarrow, kNarrow) == (faster ? narrow : widened));
    CHECK(name(kWide, kWide, {Precision::allow_bf16}) == (faster ? narrow : plain));
    CHECK(name(kWide, kWide, {Precision::require_bf16}) == (machine.bf16.empty() ? plain : narrow));
    CHECK(name(kNarrow, kNarrow, {.max_isa = 0}) == "f32bf16_portable");
    // So BF16 weights are packed once, whichever type the rows have.
    CHECK((Layout::of(*kernel(kWide, kNarrow)) == Layout::of(*kernel(kNarrow, kNarrow))));
  }
}

TEST_CASE("a tile unit's slice of weights fits L1, and that of its rows L2") {
  const Caches own = std::exchange(caches, {48 << 10, 2 << 20});
  for (const Multiplier& kernel : multipliers()) {
    if (!loads_tiles(kernel)) continue;
    for (const Size k : {384, 3072, 24576}) {
      for (const GemmConfig& config :
           likely_configs(Backend::native, kernel, Form::packed, 2048, 4096, k)) {
        CHECK(config.mc % kernel.mr == 0);
        CHECK(Layout::of(kernel).panel_bytes(config.kc) < caches.l1);
        CHECK(config.mc * std::min(config.kc, k) * size_of(kernel.a) < caches.l2);
      }
    }
  }
  caches = own;
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
