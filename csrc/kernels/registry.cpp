#include "kernels/registry.h"

#include <algorithm>
#include <utility>

#include "kernels/ceilings.h"
#include "kernels/model_routines.h"
#include "kernels/tile_routines.h"

namespace halftile {

extern const QueryStream kAvx512ByteStream, kAvx512Bf16Stream;
extern const InstructionSet kPortable;
extern const InstructionSet kAvx2, kAvxVnni, kAvx512, kAvx512Vnni, kAvx512Bf16, kAmxBf16, kAmxInt8;
extern const InstructionSet kNeon, kNeonDot, kNeonBf16, kNeonI8mm;
extern const TileRoutines kAvx512TileRoutines;

namespace {

#if defined(__x86_64__)
constexpr const InstructionSet* kInstructionSets[] = {
    &kPortable, &kAvx2, &kAvxVnni, &kAvx512, &kAvx512Vnni, &kAvx512Bf16, &kAmxBf16, &kAmxInt8,
};
#else
constexpr const InstructionSet* kInstructionSets[] = {
    &kPortable, &kNeon, &kNeonDot, &kNeonBf16, &kNeonI8mm,
};
#endif

std::string fallback_reason(const InstructionSet& set) {
#if defined(HALFTILE_EMULATOR)  // a test build, in which software stands in for vector instructions
  return Cpu::host().fallback_reason(set.needs & feature::amx);
#else
  return Cpu::host().fallback_reason(set.needs);
#endif
}

// A stream's test is inlined, and should be as wide as the CPU allows.
std::vector<Filter> with_widest_streams(std::vector<Filter> kernels) {
#if defined(__x86_64__)
  for (Filter& kernel : kernels) {
    if (kernel.stream && fallback_reason(kAvx512).empty())
      kernel.stream = kernel.b == Dtype::int8 ? kAvx512ByteStream : kAvx512Bf16Stream;
  }
#endif
  return kernels;
}

template <class Kernel, std::size_t kCount, class Routines>
auto collect(Kernel (InstructionSet::*kernels)[kCount], const Routines* InstructionSet::* own) {
  std::vector<Registered<Kernel, Routines>> all;
  const Routines* routines = nullptr;
  int level = 0;
  std::string_view isa = kPortable.name;
  for (const InstructionSet* set : kInstructionSets) {
    level += std::exchange(isa, set->name) != set->name;
    const std::string why_not = fallback_reason(*set);
    if (set->*own && why_not.empty()) routines = set->*own;
    for (const Kernel& kernel : set->*kernels) {
      if (kernel.name) all.push_back({kernel, set->name, set->needs, why_not, routines, level});
    }
  }
  return all;
}

// A tile loop has vector code inside it, which should be as wide as the CPU allows.
std::vector<Multiplier> with_widest_tile_loops(std::vector<Multiplier> kernels) {
#if defined(__x86_64__)
  for (Multiplier& kernel : kernels) {
    if (kernel.tiles && fallback_reason(kAvx512Bf16).empty()) kernel.tiles = &kAvx512TileRoutines;
  }
#endif
  return kernels;
}

}  // namespace

double best_rate(PeakLoop peak) {
  Executor alone(1);
  double best = 0;
  for (int run = 0; run < 7; ++run) best = std::max(best, arithmetic_rate(peak, 1e-4, alone));
  return best;
}

const std::vector<Multiplier>& multipliers() {
  static const auto all =
      with_widest_tile_loops(collect(&InstructionSet::matmul, &InstructionSet::matmul_routines));
  return all;
}

const std::vector<Filter>& filters() {
  static const auto all =
      with_widest_streams(collect(&InstructionSet::filters, &InstructionSet::search_routines));
  return all;
}

const ModelRoutines& model_routines(const MatmulRoutines& beside) {
  const auto set = std::ranges::find(kInstructionSets, &beside, &InstructionSet::matmul_routines);
  return *(*set)->model_routines;
}

const SearchRoutines& widest_search_routines() { return *filters().back().routines; }

}  // namespace halftile
