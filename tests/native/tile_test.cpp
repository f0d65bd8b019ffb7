// The contract of kernels/kernel.h.
#include <cmath>
#include <set>

#include "support/coverage.h"
#include "support/reference_panels.h"

namespace halftile::test {
namespace {

// Enough for two rounds of the widest streaming variant, and a remainder.
int many_panels(const MatmulKernel& kernel) { return 2 * ceil_div(128, kernel.nr) + 1; }

TestMatrix& randomized(TestMatrix& matrix, Random& random) {
  matrix.randomize(random);
  return matrix;
}

// Random operands, exactly as large as the tile.
struct Operands {
  Operands(const MatmulKernel& kernel, int rows, int panels, Size steps, Edge edge = Edge::back)
      : kernel(kernel),
        edge(edge),
        a(rows, steps * kernel.k_step, kernel.a, Strides::unaligned, edge),
        b(panels * kernel.nr, a.cols(), kernel.b),
        packed(randomized(b, random), kernel, kCacheLine, edge) {
    a.randomize(random);
  }

  TestMatrix sums(Strides strides = Strides::unaligned) const {
    return {a.rows(), b.rows(), Dtype::float32, strides, edge};
  }

  // All of the product. The prefetch address is unmapped, as the contract allows.
  Tile tile(const TestMatrix& c, const TestMatrix* carry = nullptr, bool restart = false) const {
    Tile t{};
    t.rows = a.rows();
    t.panels = b.rows() / kernel.nr;
    t.depth = a.cols();
    t.a = a.data();
    t.a_stride = a.stride();
    t.b = packed.memory.data();
    t.panel_stride = packed.stride;
    t.carry = carry ? carry->data() : nullptr;
    t.carry_stride = carry ? carry->stride() : 0;
    t.restart = restart;
    t.c = c.data();
    t.c_stride = c.stride();
    t.ahead = 8;
    t.ahead_step = kCacheLine;
    return t;
  }

  void multiply(const Tile& tile) const {
    const Entered entered(kernel);
    kernel.multiply(tile);
  }

  void require_product(const TestMatrix& c, const TestMatrix* carry = nullptr) const {
    const auto left = a.rows_as(kernel.a), right = b.rows_as(kernel.b);
    c.require_close(
        [&](Size i, Size j) { return dot(left[i], right[j], carry ? carry->at(i, j) : 0); });
  }

  const MatmulKernel& kernel;
  Edge edge;
  Random random;
  TestMatrix a;
  TestMatrix b;
  ReferencePanels packed;
};

// Calls body(kernel, rows) for every height of every kernel.
template <class Body>
void for_each_height(const Body& body) {
  for_each_real_kernel([&](const Multiplier& kernel) {
    for (int rows = 1; rows <= kernel.mr; ++rows) {
      CAPTURE(rows);
      body(kernel, rows);
    }
  });
}

TEST_SUITE_BEGIN("tile");

TEST_CASE("registry entries are complete, and named for their tile") {
  std::set<std::string> names;
  for (const Multiplier& kernel : multipliers()) {
    const std::string name = kernel.name;
    const std::string shape =
        std::to_string(kernel.mr) + 'x' + std::to_string(kernel.panels * kernel.nr);
    CAPTURE(name);
    CHECK(names.insert(name).second);
    CHECK(name.find('_' + shape + '_') != std::string::npos);
    CHECK(kernel.k_step * size_of(kernel.b) % 4 == 0);
    CHECK((kernel.multiply && kernel.peak && kernel.routines));
    CHECK(kDepthUnit % kernel.k_step == 0);
  }
  CHECK(multipliers().front().fallback_reason.empty());
}

TEST_CASE("every shape of tile gives the product, and stays inside its operands") {
  for_each_height([](const Multiplier& kernel, int rows) {
    for (Edge edge : kEdges) {
      const auto check = [&](int panels, Size steps) {
        INFO(panels, " panels of ", steps, " steps");
        const Operands operands(kernel, rows, panels, steps, edge);
        const TestMatrix c = operands.sums();
        operands.multiply(operands.tile(c));
        operands.require_product(c);
      };
      for (int panels = 1; panels <= many_panels(kernel); ++panels) check(panels, 3);
      for (Size steps : {1, 2, 4, 5, 7, 8, 9, 16, 33}) check(2, steps);
    }
  });
}

TEST_CASE("an element's bits do not depend on the tile that it is in") {
  for_each_height([](const Multiplier& kernel, int rows) {
    const Operands operands(kernel, rows, many_panels(kernel), 19);
    const TestMatrix together = operands.sums(), alone = operands.sums();
    operands.multiply(operands.tile(together));
    for (int i = 0; i < rows; ++i) {
      for (int p = 0; p < many_panels(kernel); ++p) {
        Tile tile = operands.tile(alone);
        tile.rows = tile.panels = 1;
        tile.a += i * tile.a_stride;
        tile.b += p * tile.panel_stride;
        tile.c += i * tile.c_stride + p * kernel.nr * sizeof(float);
        operands.multiply(tile);
      }
    }
    together.require_identical(alone);
  });
}

TEST_CASE("a carry continues the chain, at whichever unit K is cut") {
  for_each_height([](const Multiplier& kernel, int rows) {
    const Operands operands(kernel, rows, many_panels(kernel), 2 * kDepthUnit / kernel.k_step + 3);
    const TestMatrix whole = operands.sums();
    operands.multiply(operands.tile(whole));
    for (Size cut : {kDepthUnit, 2 * kDepthUnit}) {
      for (bool in_place : {false, true}) {
        INFO("cut after ", cut, ", in place: ", in_place);
        const TestMatrix carry = operands.sums(Strides::padded), apart = operands.sums();
        const TestMatrix& c = in_place ? carry : apart;
        Tile head = operands.tile(carry), tail = operands.tile(c, &carry);
        head.depth = cut;
        tail.depth -= head.depth;
        tail.a += head.depth * size_of(kernel.a);
        tail.b += packed_offset(kernel, 0, head.depth, 0);
        operands.multiply(head);
        operands.multiply(tail);
        c.require_identical(whole);
      }
    }
  });
}

TEST_CASE("a restart adds the carry last") {
  for_each_height([](const Multiplier& kernel, int rows) {
    for (Edge edge : kEdges) {
      Operands operands(kernel, rows, many_panels(kernel), 6, edge);
      const TestMatrix fresh = operands.sums(), c = operands.sums();
      TestMatrix carry = operands.sums(Strides::padded);
      carry.randomize(operands.random, 100);

      operands.multiply(operands.tile(fresh, nullptr, true));
      operands.require_product(fresh);
      operands.multiply(operands.tile(c, &carry, true));
      c.require_identical(
          [&](Size i, Size j) { return rounded(fresh.at(i, j) + carry.at(i, j), Dtype::float32); });
      operands.multiply(operands.tile(carry, &carry, true));
      carry.require_identical(c);
    }
  });
}

TEST_CASE("NaN and infinity stay in their own row") {
  for_each_height([](const Multiplier& kernel, int rows) {
    for (double special : {NAN, INFINITY}) {
      Operands operands(kernel, rows, 2, 5);
      operands.a.set(rows / 2, 0, special);
      const TestMatrix c = operands.sums();
      operands.multiply(operands.tile(c));
      operands.require_product(c);
    }
  });
}

TEST_CASE("sums keep all 24 bits") {
  for_each_real_kernel([](const Multiplier& kernel) {
    Operands operands(kernel, 1, 1, 4);
    for (Size k = 0; k < operands.a.cols(); ++k) {
      operands.a.set(0, k, k == 0 ? 0x1p23 : 1);
      for (Size n = 0; n < kernel.nr; ++n) {
        write_item(operands.packed.memory.data() + packed_offset(kernel, n, k, 0), kernel.b, 1);
      }
    }
    const TestMatrix c = operands.sums();
    operands.multiply(operands.tile(c));
    c.require_identical([&](Size, Size) { return 0x1p23 + operands.a.cols() - 1; });
  });
}

TEST_CASE("a peak loop counts in proportion to its rounds") {
  for_each_real_kernel([](const Multiplier& kernel) {
    CHECK(kernel.peak(1) > 0);
    CHECK(kernel.peak(10) == 10 * kernel.peak(1));
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
