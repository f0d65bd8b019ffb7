// Which kernels the tests reached. A kernel that this CPU cannot run is skipped, so without this
// record a lane could pass having tested nothing.
#pragma once

#include <doctest.h>

#include <string>
#include <vector>

#include "kernels/registry.h"

namespace halftile::test {

void record_kernel(const char* name, const char* isa, const std::string& fallback_reason);
void print_coverage();

// Whether the instruction sets that ran are those of a comma-separated list. If not, says so.
bool ran_exactly(const std::string& wanted);

// Limits the tests to the kernels of a comma-separated list of instruction sets. Each of those must
// then be usable.
void select_only(const std::string& sets);
bool is_selected(const char* isa, const std::string& fallback_reason);

// Calls body(kernel) for each of a registry's kernels that this machine can run.
template <class Kernel, class Body>
void for_each_kernel(const std::vector<Kernel>& registry, const Body& body) {
  for (const Kernel& kernel : registry) {
    if (!is_selected(kernel.isa, kernel.fallback_reason)) continue;
    record_kernel(kernel.name, kernel.isa, kernel.fallback_reason);
    if (!kernel.fallback_reason.empty()) continue;
    INFO("kernel ", std::string(kernel.name));
    body(kernel);
  }
}

// The same for the matmul kernels that take float32 or BF16.
template <class Body>
void for_each_real_kernel(const Body& body) {
  for_each_kernel(multipliers(), [&](const Multiplier& kernel) {
    if (kernel.b != Dtype::int8) body(kernel);
  });
}

// Calls body(routines) once for each set of routines that those kernels share.
template <class Kernel, class Body>
void for_each_routines(const std::vector<Kernel>& registry, const Body& body) {
  const void* previous = nullptr;
  for (const Kernel& kernel : registry) {
    if (!kernel.fallback_reason.empty() || kernel.routines == previous) continue;
    previous = kernel.routines;
    INFO("routines of ", std::string(kernel.isa));
    body(*kernel.routines);
  }
}

}  // namespace halftile::test
