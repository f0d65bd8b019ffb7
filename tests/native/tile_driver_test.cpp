// What only the tile driver does: float32 as BF16 terms, and operands that stay in tile order.
#include <cmath>

#include "gemm/policy.h"
#include "gemm/tile_order.h"
#include "gemm/weight.h"
#include "models/operands.h"
#include "support/coverage.h"
#include "support/gemm_case.h"

namespace halftile::test {
namespace {

constexpr GemmConfig kConfigs[] = {
    kTinyBlocks, {96, 256, 512}, {.mc = 40, .nc = 64, .kc = 128, .turn = 1}};

template <class Body>
void for_each_tile_kernel(const Body& body) {
  for_each_real_kernel([&](const Multiplier& kernel) {
    if (kernel.tiles) body(kernel);
  });
}

Problem product(const TestMatrix& a, Weights b, const TestMatrix& out, int terms) {
  Problem p;
  p.a = a.view();
  p.b[0] = b;
  p.out = out.data();
  p.out_dtype = out.view().dtype;
  p.out_stride = out.stride();
  p.bf16_terms = terms;
  return p;
}

Weights in_panels(const Panels& panels) {
  return {{nullptr, panels.layout().dtype, panels.rows(), panels.cols()}, nullptr, &panels};
}

// The bound of docs/precision.md.
Expected split_dot(std::span<const double> a, std::span<const double> b, int products,
                   double lost) {
  double sum = 0, magnitude = 0;
  for (std::size_t k = 0; k < a.size(); ++k) sum += a[k] * b[k], magnitude += std::abs(a[k] * b[k]);
  return {sum, 1.02 * (lost + (products * ceil_div(a.size(), 32) + 32) * 0x1p-24) * magnitude};
}

TEST_SUITE_BEGIN("gemm");

TEST_CASE("split products are within their bounds, with the same bits from any layout and config") {
  for_each_tile_kernel([](const Multiplier& kernel) {
    Random random;
    Executor executor(2);
    for (const auto& [m, n, k] : {std::array<Size, 3>{1, 100, 231}, {17, 40, 64}, {49, 70, 161}}) {
      for (const auto& [dtype, terms] :
           {std::pair{Dtype::float32, 3}, {Dtype::float32, 2}, {Dtype::bfloat16, 3}}) {
        INFO("M ", m, ", ", terms, " terms, weights of ", size_of(dtype), " bytes");
        TestMatrix a(m, k, Dtype::float32, random.pick(kAllStrides)), w(n, k, dtype);
        a.randomize(random);
        w.randomize(random);
        const TestMatrix first(m, n, Dtype::float32, Strides::padded);
        gemm(product(a, {w.view()}, first, terms), kernel, kConfigs[1], executor);
        const auto left = a.rows_as(Dtype::float32), right = w.rows_as(Dtype::float32);
        const bool six = dtype == Dtype::float32 && terms == 3;
        const double lost = six ? 0x1p-24 : terms == 2 ? 0x1p-15 : 0;
        first.require_close(
            [&](Size i, Size j) { return split_dot(left[i], right[j], six ? 6 : 3, lost); });

        for (const int nr : {16, 32, 64}) {
          if (dtype == Dtype::bfloat16 && nr != kernel.nr) continue;
          Multiplier layout = kernel;
          if (dtype == Dtype::float32) layout.b = dtype, layout.nr = nr, layout.k_step = 1;
          const Panels panels(w.view(), layout, executor);
          for (const GemmConfig& config : kConfigs) {
            const TestMatrix out(m, n, Dtype::float32, Strides::padded);
            gemm(product(a, in_panels(panels), out, terms), kernel, config, executor);
            out.require_identical(first);
          }
        }
      }
    }
  });
}

TEST_CASE("three terms keep every bit of either operand, and NaN") {
  for_each_tile_kernel([](const Multiplier& kernel) {
    Random random;
    Executor executor(1);
    TestMatrix values(40, 40, Dtype::float32), identity(40, 40, Dtype::float32);
    values.randomize(random);
    for (Size i = 0; i < 40 * 40; ++i) identity.set(i / 40, i % 40, i / 40 == i % 40);
    const TestMatrix out(40, 40, Dtype::float32);
    gemm(product(values, {identity.view()}, out, 3), kernel, kConfigs[1], executor);
    out.require_identical(values);
    gemm(product(identity, {values.view().transposed()}, out, 3), kernel, kConfigs[1], executor);
    out.require_identical(values);

    store<std::uint32_t>(values.data(), 0x7fffffff);  // rounding carries out of this one
    for (const int terms : {2, 3}) {
      gemm(product(values, {identity.view()}, out, terms), kernel, kConfigs[1], executor);
      CHECK((std::isnan(out.at(0, 39)) && !std::isnan(out.at(1, 39))));
    }
  });
}

TEST_CASE("a feed-forward layer in tile order and in pieces has the bits of a plain one") {
  for_each_tile_kernel([](const Multiplier& kernel) {
    constexpr Size kHidden = 64, kWide = 160, kPiece = 64;
    Random random;
    Executor executor(2);
    for (const auto& [m, terms] : {std::pair<Size, int>{3, 1}, {35, 1}, {35, 2}, {18, 3}}) {
      INFO("M ", m, ", terms ", terms);
      const Dtype dtype = terms == 1 ? Dtype::bfloat16 : Dtype::float32;
      TestMatrix x(m, kHidden, dtype), up(kWide, kHidden, dtype), down(kHidden, kWide, dtype),
          bias(1, kWide, Dtype::float32), expected(m, kHidden, Dtype::float32);
      for (TestMatrix* each : {&x, &up, &down, &bias, &expected}) each->randomize(random);
      const auto start = expected.rows_as(Dtype::float32);
      TestMatrix stream(m, kHidden, Dtype::float32, Strides::padded);
      for (Size i = 0; i < m * kHidden; ++i) {
        stream.set(i / kHidden, i % kHidden, start[i / kHidden][i % kHidden]);
      }
      Multiplier layout = kernel;
      if (terms > 1) layout.b = dtype, layout.nr = 64, layout.k_step = 1;
      const Panels ups(up.view(), layout, executor), downs(down.view(), layout, executor);

      const TestMatrix hidden(m, kWide, dtype);
      Problem first = product(x, in_panels(ups), hidden, terms);
      first.bias = bias.floats();
      first.activation = Activation::relu;
      Problem second = product(hidden, in_panels(downs), expected, terms);
      second.residual = {second.out, second.out_stride};
      first.adds_first = second.adds_first = true;
      for (const Problem& p : {first, second}) gemm(p, kernel, kConfigs[1], executor);
      const auto left = x.rows_as(dtype), middle = hidden.rows_as(dtype);
      const auto up_rows = up.rows_as(dtype), down_rows = down.rows_as(dtype);
      const auto loose = [&](Expected sum, Size depth) {
        return Expected{sum.value, sum.error + (terms == 2) * 0x1p-15 * depth};
      };
      hidden.require_close([&](Size i, Size j) {
        return stored(
            activated(loose(dot(left[i], up_rows[j], bias.at(0, j)), kHidden), first.activation),
            dtype);
      });
      expected.require_close([&](Size i, Size j) {
        return loose(dot(middle[i], down_rows[j], start[i][j]), 8 * kWide);
      });

      const TileOrder order{m, kPiece, terms};
      Buffer input(order.bytes()), piece(order.bytes()), scratch;
      store_in_tile_order(x.view(), order.at(input.data()), terms, kernel, scratch);
      first.a_tiles = order.at(input.data()).source();
      first.out_tiles = order.at(piece.data());
      first.out_dtype = Dtype::bfloat16;
      second.a_tiles = first.out_tiles.source();
      second.out = stream.data();
      second.residual = {second.out, second.out_stride = stream.stride()};
      for (Size col = 0; col < kWide; col += kPiece) {
        first.b[0].first_row = second.b[0].first_col = col;
        first.b[0].plain.rows = second.a.cols = std::min(kPiece, kWide - col);
        first.bias = bias.floats() + col;
        for (const Problem& p : {first, second}) gemm(p, kernel, kConfigs[col / kPiece], executor);
      }
      stream.require_identical(expected);
    }
  });
}

TEST_CASE("a model's gated block has the same bits whether or not L2 calls for pieces") {
  for_each_tile_kernel([](const Multiplier& kernel) {
    constexpr Size kRows = 65, kHidden = 32, kWide = 288;
    Random random;
    Executor alone(1);
    const Settings settings{.tuning = Tuning::off};
    Step step(settings, alone, nullptr);
    TestMatrix x(kRows, kHidden, Dtype::bfloat16), bias(1, kWide, Dtype::float32);
    for (TestMatrix* each : {&x, &bias}) each->randomize(random);
    const auto weight = [&](Size rows, Size cols) {
      TestMatrix w(rows, cols, Dtype::bfloat16);
      for (Size i = 0; i < rows * cols; ++i) {
        w.set(i / cols, i % cols, i % 997 ? 1 + random.signed_unit() / 2 : std::ldexp(1, -i % 90));
      }
      return PackedWeight(w.view(), Format::bfloat12, settings, alone);
    };
    const PackedWeight gate = weight(kWide, kHidden), up = weight(kWide, kHidden),
                       down = weight(kHidden, kWide);
    const TileOrder order{kRows, kHidden, 1};
    Buffer input(order.bytes()), scratch;
    store_in_tile_order(x.view(), order.at(input.data()), 1, kernel, scratch);

    for (const bool has_residual : {false, true}) {
      const auto run = [&](Size l2, TestMatrix& out) {
        for (Size i = 0; i < kRows * kHidden; ++i) out.set(i / kHidden, i % kHidden, i);
        Problem first = product(x, gate.operand(), out, 1),
                second = product(x, down.operand(), out, 1);
        first.b[first.operands++] = up.operand();
        first.a_tiles = order.at(input.data()).source();
        first.activation = Activation::silu;
        first.bias = second.bias = bias.floats();
        first.adds_first = second.adds_first = true;
        if (has_residual) second.residual = {second.out, second.out_stride};
        Buffer pieces;
        const Caches own = std::exchange(caches, {48 << 10, l2});
        run_feed_forward_on_tiles(first, second, pieces, step);
        caches = own;
        return pieces.size();
      };
      TestMatrix whole(kRows, kHidden, Dtype::float32), pieced(kRows, kHidden, Dtype::float32);
      CHECK(run(112 << 10, pieced) < run(2 << 20, whole));
      pieced.require_identical(whole);
    }
  });
}

TEST_CASE("int8 has the same bits on tiles as on vectors") {
  for_each_kernel(multipliers(), [](Multiplier kernel) {
    if (kernel.b != Dtype::int8 || !kernel.tiles) return;
    const Multiplier* const vectors = newest_kernel(kernel.a, kernel.b, kernel.level - 1);
    kernel.a_levels = vectors->a_levels;  // which are fewer without VNNI
    Random random;
    Executor executor(1);
    TestMatrix a(19, 150, Dtype::float32), w(70, 150, Dtype::float32), bias(1, 70, Dtype::float32);
    for (TestMatrix* each : {&a, &w, &bias}) each->randomize(random);
    const PackedWeight packed(w.view(), Format::int8, {}, executor);
    for (const int terms : {1, 2}) {
      const TestMatrix outs[] = {{19, 70, Dtype::float32}, {19, 70, Dtype::float32}};
      for (const Multiplier* each : {&std::as_const(kernel), vectors}) {
        Problem p = product(a, packed.operand(), outs[each == vectors], 1);
        p.b[0].panels = &packed.panels(*each, executor);
        p.b[p.operands++] = p.b[0];
        p.row_terms = terms;
        p.scale = 0.3f;
        p.bias = bias.floats();
        p.activation = Activation::silu;
        gemm(p, *each, kConfigs[2], executor);
      }
      outs[0].require_identical(outs[1]);
    }
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
