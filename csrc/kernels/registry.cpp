#include "kernels/registry.h"

namespace halftile {

extern const InstructionSet kPortable, kAvx2, kAvxVnni, kAvx512, kAvx512Vnni, kAvx512Bf16;

namespace {

constexpr const InstructionSet* kInstructionSets[] = {
    &kPortable,
#if defined(__x86_64__)
    &kAvx2,     &kAvxVnni, &kAvx512, &kAvx512Vnni, &kAvx512Bf16,
#endif
};

std::string obstacle([[maybe_unused]] const InstructionSet& set) {
#if defined(HALFTILE_MODEL)  // a test build, in which software stands in for every instruction
  return "";
#else
  return Cpu::host().obstacle(set.needs);
#endif
}

template <class Kernel, std::size_t kCount, class Routines>
auto collect(Kernel (InstructionSet::*kernels)[kCount], const Routines* InstructionSet::* own) {
  std::vector<Registered<Kernel, Routines>> all;
  const Routines* routines = nullptr;
  for (const InstructionSet* set : kInstructionSets) {
    if (set->*own) routines = set->*own;
    for (const Kernel& kernel : set->*kernels) {
      if (kernel.name) all.push_back({kernel, set->name, obstacle(*set), routines});
    }
  }
  return all;
}

}  // namespace

const std::vector<Multiplier>& multipliers() {
  static const auto all = collect(&InstructionSet::matmul, &InstructionSet::matmul_routines);
  return all;
}

const std::vector<Filter>& filters() {
  static const auto all = collect(&InstructionSet::filters, &InstructionSet::search_routines);
  return all;
}

}  // namespace halftile
