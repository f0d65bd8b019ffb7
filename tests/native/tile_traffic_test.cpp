// Holds a layer of MiniLM's size, without its attention, to what plain loops over operands in tile
// order need. The emulator counts, so this needs no clock and no AMX.
#if defined(__x86_64__) && defined(__linux__)
#include <dlfcn.h>

#include <numeric>

#include "amx/traffic.h"
#include "models/forward_pass.h"
#include "support/coverage.h"
#include "support/random_transformer.h"

namespace halftile::test {
namespace {

using amx_emulator::Counts;

constexpr Size kHidden = 384, kInner = 1536;

template <class Function>
Function* from_emulator(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

bool emulated() {
  const auto active = from_emulator<int()>("amx_emulator_active");
  return active && active();
}

// Each token attends to itself alone.
class OwnValues : public SelfAttention {
 public:
  OwnValues(const Multiplier& kernel, Size rows)
      : SelfAttention(kernel, kernel.a), qkv_(rows, 3 * kHidden, kernel.a) {}

  const Activations& qkv() const override { return qkv_; }
  void attend(const Call& call) override {
    for (Size row = 0; row < call.segments[0].rows(); ++row) {
      std::memcpy(call.out.at(row), qkv_.at(row, 2 * kHidden), kHidden * size_of(out_dtype));
    }
  }

 private:
  Activations qkv_;
};

Transformer one_layer(Format format) {
  RandomTransformer maker({.tuning = Tuning::off}, format);
  Transformer model = maker.make(RandomTransformer::Kind::bert);
  const NormLayer norm{NormKind::layer, 1e-12f, std::vector(kHidden, 1.f)};
  model.embeddings = {.tokens = maker.linear(kHidden, kHidden).weight, .norm = norm};
  model.layers.resize(1);
  AttentionBlock& attention = model.layers[0].attention;
  attention.qkv = maker.linear(3 * kHidden, kHidden, true);
  attention.o = maker.linear(kHidden, kHidden, true);
  FeedForwardBlock& block = model.layers[0].feed_forward;
  block.up = maker.linear(kInner, kHidden, true);
  block.down = maker.linear(kHidden, kInner, true);
  attention.norms.sum = block.norms.sum = norm;
  return model;
}

struct PerProduct {
  double instructions, beyond_l1, beyond_l2;
};

// The last of some passes, on a core with Sapphire Rapids' caches.
PerProduct count(Format format, Size rows, int passes, int beats) {
  const Caches own_caches = std::exchange(caches, {48 << 10, 2 << 20});
  const Multiplier& tiles = *tile_kernel({});
  record_kernel(tiles.name, tiles.isa, tiles.fallback_reason);
  const double own_rate = tiles.measured_rate->exchange(1e30);
  clear_plan_cache();

  const Transformer model = one_layer(format);
  Executor alone(1);
  Step step(model.settings, alone, nullptr);
  OwnValues attention(format == Format::float32 ? multipliers().front() : tiles, rows);
  ForwardPass pass(model, rows, attention, step);
  std::vector<Token> tokens(rows);
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto first_state = [&](Size count) {
    const Matrix states = pass.run({{std::span(tokens).first(count), 0, 0, count}});
    return std::vector(states.data, states.data + 4 * kHidden);
  };
  Counts counts;
  std::vector<char> among_others;
  for (int i = 0; i < passes; ++i) {
    from_emulator<void()>("amx_emulator_start_counting")();
    among_others = first_state(rows);
    from_emulator<void(Counts*)>("amx_emulator_stop_counting")(&counts);
  }
  CHECK((first_state(1) == among_others));  // although only the batch went in pieces

  caches = own_caches;
  *tiles.measured_rate = own_rate;
  clear_plan_cache();

  const double products = counts.products;
  CHECK(products == beats * rows * 12 * kHidden * kHidden / (16 * 16 * 32));
  MESSAGE("for each product: ", counts.loads / products, " loads, ", counts.stores / products,
          " stores, ", counts.zeros / products, " zeros, ", counts.configurations / products,
          " configurations, ", counts.beyond_l1 / products, " bytes beyond L1, ",
          counts.beyond_l2 / products, " beyond L2");
  return {(counts.loads + counts.stores + counts.zeros + counts.configurations) / products,
          counts.beyond_l1 / products, counts.beyond_l2 / products};
}

TEST_SUITE_BEGIN("amx");

// Plain loops load four tiles for each four products. Each 48 products they also load and store
// four tiles of sums. The rows come from L2, the weights once from beyond it, and the residual
// stream from L2 in five products of twelve.
TEST_CASE("a BF16 layer needs little more than plain loops do" * doctest::skip(!emulated())) {
  const PerProduct own = count(Format::bfloat16, 384, 2, 1);
  CHECK(own.instructions <= 1.1 * (1.08 + 0.08));
  CHECK(own.beyond_l1 <= 1.25 * 590);
  CHECK(own.beyond_l2 <= 1.25 * 43);
}

// They load 14 tiles for each 24 products, and the same sums for each 288.
TEST_CASE("a layer of six products needs little more than plain loops do" *
          doctest::skip(!emulated())) {
  CHECK(count(Format::float32, 96, 1, 6).instructions <= 1.1 * (0.60 + 0.014));
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
#endif
