// What an adapter to a framework needs: the framework's threads, and a look at its weights.
#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/host_team.h"
#include "bindings/common.h"

namespace halftile::bindings {
namespace {

// PyTorch loads its runtime into the global scope, where a preloaded one comes first for us both.
bool find_openmp() {
  const auto parallel = reinterpret_cast<host_team::Parallel>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  host_team::set_runtime(parallel);
  return parallel != nullptr;
}

// A hash of 16 pieces of 64 bytes, the first and last among them, or of every byte if there are no
// more than that. Each piece is a miss in the caches and the TLB, which is what limits their count.
std::uint64_t sample_hash(std::uintptr_t address, std::size_t bytes) {
  constexpr std::size_t kPieces = 16, kPiece = 64;
  constexpr std::uint64_t kGolden = 0x9e3779b97f4a7c15;
  const char* const data = reinterpret_cast<const char*>(address);
  std::uint64_t words[kPieces][kPiece / sizeof(std::uint64_t)] = {};
  if (bytes <= sizeof(words)) {
    std::copy_n(data, bytes, reinterpret_cast<char*>(words));
  } else {
    const std::size_t step = bytes / kPieces;
    for (std::size_t i = 0; i + 1 < kPieces; ++i) {
      // Even steps would meet the same columns in every row that they sample.
      const std::size_t offset = i * step + (i * kGolden >> 16) % (step - kPiece + 1);
      std::memcpy(words[i], data + offset / kPiece * kPiece, kPiece);
    }
    std::memcpy(words[kPieces - 1], data + bytes - kPiece, kPiece);
  }
  std::uint64_t hash = 0;
  for (const auto& piece : words) {
    std::uint64_t mixed = 0;
    for (const std::uint64_t word : piece) {
      mixed = (mixed ^ word) * kGolden;
      mixed ^= mixed >> 32;
    }
    hash = hash * kGolden + mixed;
  }
  return hash;
}

}  // namespace

void bind_host(nb::module_& module) {
  module.def("find_openmp", find_openmp);
  module.def("set_host_team", host_team::set_size);
  module.def("sample_hash", sample_hash);
}

}  // namespace halftile::bindings
