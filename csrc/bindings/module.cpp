#include "bindings/common.h"

NB_MODULE(_core, module) {
  using namespace halftile::bindings;
  // Kernels and packed weights live in module-level caches until the interpreter exits.
  nb::set_leak_warnings(false);
  bind_arrays(module);
  bind_machine(module);
  bind_weights(module);
  bind_gemm(module);
  bind_transformer(module);
  bind_generation(module);
  bind_pooling(module);
  bind_search(module);
  bind_index(module);
  bind_cluster(module);
  bind_host(module);
}
