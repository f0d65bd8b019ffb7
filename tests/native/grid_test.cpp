// How evenly a product is shared among more threads than this machine has. Cutting it up runs no
// kernel, so every kernel is counted, usable or not.
#include "gemm/grid.h"

#include <doctest.h>

#include <algorithm>
#include <utility>

namespace halftile::test {
namespace {

struct Layer {
  Size n, k;
  int operands = 1;
};

constexpr Layer kGemma4b[] = {{4096, 2560}, {2560, 2048}, {10240, 2560, 2}, {2560, 10240}};
constexpr Layer kMiniLm[] = {{1152, 384}, {384, 384}, {1536, 384}, {384, 1536}};

// The multiply-adds of the busiest thread. As in Executor::run, each starts on its own run of the
// tasks and then helps the others.
double longest_thread(const Layer& layer, Size m, const Multiplier& kernel, int threads) {
  const Matrix plain{nullptr, kernel.b, layer.n, layer.k};
  Executor executor(threads);
  const Panels empty(Matrix{nullptr, kernel.b}, kernel, executor);
  Problem p;
  p.a = {nullptr, kernel.a, m, layer.k};
  p.b[0] = p.b[1] = {.plain = plain, .panels = &empty};
  p.operands = layer.operands;
  const GemmConfig config =
      likely_configs(Backend::native, kernel, Form::packed, m * p.terms(), layer.n, layer.k)[0];
  const Grid grid(p, kernel, config, executor);

  const Size count = grid.tasks(), team = std::min<Size>(grid.threads(), count);
  std::vector<Size> next(team);
  std::vector<double> busy(team);
  const auto first_of = [&](Size share) { return ceil_div(count * share, team); };
  for (Size i = 0; i < team; ++i) next[i] = first_of(i);
  for (Size done = 0; done < count; ++done) {
    const Size thread = std::ranges::min_element(busy) - busy.begin();
    Size share = thread;
    while (next[share] == first_of(share + 1)) share = (share + 1) % team;
    const Block block = grid.block(next[share]++);
    busy[thread] += 1.0 * block.rows * block.cols * layer.k * layer.operands;
  }
  return std::ranges::max(busy);
}

double efficiency(std::span<const Layer> layers, Size m, const Multiplier& kernel, int threads) {
  double all = 0, longest = 0;
  for (const Layer& layer : layers) {
    all += 1.0 * m * layer.n * layer.k * layer.operands;
    longest += longest_thread(layer, m, kernel, threads);
  }
  return all / threads / longest;
}

TEST_SUITE_BEGIN("gemm");

TEST_CASE("a layer's products keep 32 threads at least 80% busy") {
  const Caches before = caches;
  for (const Caches& server : {Caches{32 << 10, 512 << 10}, Caches{48 << 10, 2 << 20}}) {
    caches = server;
    for (const Multiplier& kernel : multipliers()) {
      INFO(std::string(kernel.name), " with an L2 of ", server.l2);
      for (const Size m : {1, 16, 512}) CHECK(efficiency(kGemma4b, m, kernel, 32) >= 0.8);
      for (const Size m : {230, 512, 4096}) CHECK(efficiency(kMiniLm, m, kernel, 32) >= 0.8);
    }
  }
  caches = before;
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
