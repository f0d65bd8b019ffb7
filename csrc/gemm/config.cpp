#include "gemm/config.h"

#include <algorithm>
#include <sstream>

namespace halftile {
namespace {

// A tile unit takes 2 KiB of weights at a time. It finishes a tile's rows evenly over the next.
constexpr Size kTileDistance = 6144, kTileTurn = 1;

// A panel's slice about fills L1, unless that makes the tile's loop too short to pay for loading
// and storing its sums. The rows' slice takes a third of L2.
std::vector<GemmConfig> for_vectors(const MatmulKernel& kernel, Form form) {
  const Size slice_row = kernel.panels * kernel.nr * size_of(kernel.b);
  const Size kc =
      std::clamp<Size>(caches.l1 / slice_row, 256, 2048 / std::min<Size>(size_of(kernel.b), 2));
  const Size mc = std::clamp<Size>(caches.l2 / 3 / (kc * size_of(kernel.a)), kernel.mr, 512);
  const Size nc = form == Form::packed ? 256 : 1024;
  return {{mc, nc, kc},
          {mc, nc, 2 * kc},
          {3 * mc, 2 * nc, kc / 2},
          {mc, nc, kc, Order::panels_outer, Split::rows},
          {2 * mc, nc, kc / 2, Order::panels_outer, Split::columns},
          {4 * mc, 128, kc, Order::rows_outer}};
}

// Tiles outrun every cache but L1, so what counts is how often an operand comes from beyond L2.
// Either some rows stay there with all of their K, and narrow blocks of weights stream past them.
// Or, when too few would fit, blocks are wide, and one slice of many rows stays there at a time.
std::vector<GemmConfig> for_tiles(const MatmulKernel& kernel, Form form, Size m, Size n, Size k) {
  const Size item = size_of(kernel.b), slice_row = kernel.nr * item;
  const Size most_kc = caches.l1 * 5 / 6 / slice_row, usual_kc = caches.l1 * 2 / 3 / slice_row;
  const Size kc = k <= most_kc ? most_kc : usual_kc;
  const auto rows_in = [&](Size bytes, Size depth) {
    return std::clamp<Size>(bytes / (depth * item) / kernel.mr, 1, 32) * kernel.mr;
  };
  const Size tall = rows_in(caches.l2 / 4, usual_kc);
  if (form != Form::packed) {
    return {{tall / 2, 256, kc},
            {tall / 2, 512, kc},
            {tall / 4, 1024, kc},
            {tall, 128, kc},
            {tall / 2, 256, kc, Order::panels_outer, Split::rows}};
  }
  const Size resident = rows_in(caches.l2 * 7 / 16, k);
  const Split own = m >= 256 && n <= 4 * m ? Split::rows : Split::columns;
  const Split other = own == Split::rows ? Split::columns : Split::rows;
  std::vector<GemmConfig> configs = {
      {resident, k <= kc ? 128 : 64, kc, Order::panels_outer, own},
      {tall, 768, kc},
      {tall / 2, 512, kc},
      {resident, 64, kc, Order::panels_outer, other},
      {rows_in(caches.l2 * 11 / 16, k), 128, kc, Order::panels_outer, own}};
  if (resident < std::min<Size>(m, 256)) std::swap(configs[0], configs[1]);
  return configs;
}

// With several terms a beat needs fewer loads, and L2 can feed both operands. So a slice is as deep
// as for one term, although its weights' terms overflow L1, and the tuner tries one that fits.
std::vector<GemmConfig> for_terms(const MatmulKernel& kernel, Form form, Size m, Size n, Size k,
                                  int terms) {
  const Size deep = caches.l1 * 5 / 6 / (kernel.nr * 2), shallow = deep / terms;
  if (m <= kernel.mr && form == Form::packed) return {{kernel.mr, 64, 4096}};
  const auto rows_in = [&](Size bytes, Size depth) {
    return std::clamp<Size>(bytes / (depth * 2 * terms) / kernel.mr, 1, 32) * kernel.mr;
  };
  const Size tall = rows_in(caches.l2 * 3 / 8, deep), resident = rows_in(caches.l2 * 7 / 16, k);
  std::vector<GemmConfig> configs = {
      {tall, 512, deep}, {tall, 512, shallow}, {2 * tall, 256, shallow}};
  if (form == Form::packed && resident >= std::min<Size>(m, 128)) {
    const Split own = m >= 256 && n <= 4 * m ? Split::rows : Split::columns;
    configs.insert(configs.begin(), {{resident, 128, deep, Order::panels_outer, own},
                                     {resident, 128, shallow, Order::panels_outer, own}});
  }
  return configs;
}

// The defaults come first. The tuner also tries the default's blocks with other hints.
void add_tile_hints(std::vector<GemmConfig>& configs, bool streams) {
  for (GemmConfig& config : configs) config.distance = kTileDistance, config.turn = kTileTurn;
  for (const Size other : {kTileDistance / 2, kTileDistance * 2}) {
    if (streams) configs.emplace_back(GemmConfig(configs[0])).distance = other;
  }
  if (!streams) configs.emplace_back(GemmConfig(configs[0])).turn = 8;
}

}  // namespace

std::string GemmConfig::name() const {
  constexpr const char* kSplits[] = {"", ", split by rows", ", split by columns"};
  if (backend == Backend::onednn) return name_of(backend);
  std::ostringstream name;
  name << name_of(backend) << ' ' << mc << "×" << nc << "×" << kc
       << (order == Order::rows_outer ? ", rows outer" : "") << kSplits[static_cast<int>(split)];
  // Only a tile unit's hints are ever varied.
  if (distance != GemmConfig().distance && distance != kTileDistance)
    name << ", " << distance << " bytes ahead";
  if (turn != GemmConfig().turn && turn != kTileTurn) name << ", " << turn << " rows a turn";
  return name.str();
}

std::vector<GemmConfig> likely_configs(Backend backend, const MatmulKernel& kernel, Form form,
                                       Size m, Size n, Size k, int bf16_terms) {
  std::vector<GemmConfig> configs;
  if (bf16_terms > 1 && (form == Form::packed || m > 4 * kernel.mr)) {
    configs = for_terms(kernel, form, m, n, std::max<Size>(k, 1), bf16_terms);
  } else if (form == Form::packed && m <= kernel.mr) {
    configs = {{kernel.mr, 1024, 16384}};  // one pass over the weights: nothing to block for
  } else if (form != Form::packed && m <= 4 * kernel.mr) {
    // Packing sets the pace, so read the source in long runs and keep its panels in L2.
    const Size run = 4096 / size_of(kernel.b), across = std::max<Size>(64, caches.l2 / 2 / 4096);
    configs = {form == Form::along_k ? GemmConfig{m, 64, run} : GemmConfig{m, run, across}};
  } else {
    configs = loads_tiles(kernel) ? for_tiles(kernel, form, m, n, std::max<Size>(k, 1))
                                  : for_vectors(kernel, form);
  }
  if (loads_tiles(kernel) && backend == Backend::native) {
    add_tile_hints(configs, form == Form::packed && m <= kernel.mr && bf16_terms == 1);
  }
  if (backend == Backend::onednn) configs.resize(1);
  for (GemmConfig& config : configs) config.backend = backend;
  return configs;
}

std::vector<GemmConfig> configs_around(const GemmConfig& usual, Size m, Size k) {
  std::vector<GemmConfig> grid;
  if (usual.backend == Backend::onednn) return grid;
  for (Size mc = ceil_div(std::min(usual.mc, m), 2); mc <= 8 * usual.mc && mc < 2 * m; mc *= 2) {
    for (Size kc = ceil_div(std::min(usual.kc, k), 2); kc <= 2 * usual.kc && kc < 2 * k; kc *= 2) {
      for (const Size nc : {64, 256, 1024}) {
        for (const Split split : {Split::any, Split::rows, Split::columns}) {
          for (const Order order : {Order::panels_outer, Order::rows_outer}) {
            grid.push_back({mc, nc, kc, order, split, usual.backend, usual.distance, usual.turn});
          }
        }
      }
    }
  }
  return grid;
}

}  // namespace halftile
