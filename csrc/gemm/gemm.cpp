#include "gemm/gemm.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "gemm/convert.h"
#include "gemm/grid.h"

namespace halftile {
namespace {

// Bounded by the blocking, whatever M and N are, and kept from call to call.
struct Scratch {
  Buffer a;
  Buffer b[2];
  Buffer sums[2];
};

// Long rows get an odd line of padding, so that they do not all fall into the same cache sets.
Size padded_stride(Size bytes) { return bytes <= 512 ? bytes : bytes + kCacheLine; }

// Part of an operand, ready for the kernel: rows of `a`, or panels of `b`.
struct Slice {
  const char* data;
  Size stride;
};

// Which block a thread's scratch holds.
struct Kept {
  Size offset = 0;
  Size first = -1;
  bool operator==(const Kept&) const = default;
};

// One thread's part in one call.
class alignas(kCacheLine) Crew {
 public:
  Crew(const Problem& problem, const Multiplier& kernel, const Grid& grid, bool timed)
      : p_(problem), kernel_(kernel), grid_(grid), timed_(timed) {}

  void run(const Block& block, Scratch& scratch, const Worker& worker);
  const Zones& zones() const { return zones_; }

 private:
  Slice left_slice(const Block& block, Size k, Size depth, Buffer& buffer);
  Slice right_slice(const Block& block, const Weights& b, Size k, Size depth, Buffer& buffer);
  void multiply_slice(const Block& block, Tile tile, std::uintptr_t next_slice) const;
  void finish(const Block& block, Slice sums, const char* factors, char* out) const;

  // Gives the time since the last lap to a zone.
  void lap(double Zones::* zone) {
    if (!timed_) return;
    const auto now = std::chrono::steady_clock::now();
    if (zone) zones_.*zone += std::chrono::duration<double>(now - last_lap_).count();
    last_lap_ = now;
  }

  const Problem& p_;
  const Multiplier& kernel_;
  const Grid& grid_;
  bool timed_;
  Kept kept_a_;
  Kept kept_b_;
  Zones zones_;
  std::chrono::steady_clock::time_point last_lap_;
};

Slice Crew::left_slice(const Block& block, Size k, Size depth, Buffer& buffer) {
  Matrix a = p_.a.block(block.row, k, block.rows, depth);
  a.data += block.a_offset;
  const Size item = size_of(kernel_.a), padded = round_up(depth, kernel_.k_step);
  // Many rows far apart would fall into a few cache sets, so those are copied even as they are.
  const bool compact = block.rows <= kernel_.mr || std::abs(a.row_stride) <= 2048;
  if (a.dtype == kernel_.a && a.has_dense_rows() && depth == padded && compact) {
    return {a.data, a.row_stride};
  }

  const Size stride = padded_stride(grid_.kc() * item), bytes = grid_.max_rows() * stride;
  const Size slices = grid_.keeps_a() ? ceil_div(p_.k(), grid_.kc()) : 1;
  char* to = buffer.reserve(slices * bytes) + k / grid_.kc() % slices * bytes;
  if (kept_a_ != Kept{block.a_offset, block.row}) {
    copy_rows(a, kernel_.a, to, stride, *kernel_.routines);
    for (Size i = 0; i < a.rows && depth < padded; ++i) {
      std::memset(to + i * stride + depth * item, 0, (padded - depth) * item);
    }
    lap(&Zones::convert);
  }
  return {to, stride};
}

Slice Crew::right_slice(const Block& block, const Weights& b, Size k, Size depth, Buffer& buffer) {
  if (b.panels) return {b.panels->at(block.col, k), b.panels->panel_stride()};

  const Size stride = Layout::of(kernel_).panel_bytes(grid_.kc()) + kCacheLine;
  const Size bytes = grid_.max_cols() / kernel_.nr * stride;
  const Size slices = grid_.keeps_b() ? ceil_div(p_.k(), grid_.kc()) : 1;
  char* to = buffer.reserve(slices * bytes) + k / grid_.kc() % slices * bytes;
  if (kept_b_ != Kept{block.b_offset, block.col}) {
    Matrix plain = b.plain.block(block.col, k, block.cols, depth);
    plain.data += block.b_offset;
    pack_block(plain, kernel_, to, stride);
    lap(&Zones::pack);
  }
  return {to, stride};
}

// `whole` has the slice's first tile. Each panel stays in L1 while the rows pass over it from L2,
// and the tiles share the prefetching of the next panel, so that memory is read at an even pace.
void Crew::multiply_slice(const Block& block, Tile whole, std::uintptr_t next_slice) const {
  const Size panels = ceil_div(block.cols, kernel_.nr), tiles = ceil_div(block.rows, kernel_.mr);
  const Size line = std::min<Size>(kCacheLine, 4 * kernel_.nr);
  if (tiles == 1) {
    constexpr Size kStreamDistance = 2048;
    whole.rows = block.rows;
    whole.panels = panels;
    whole.ahead = reinterpret_cast<std::uintptr_t>(whole.b) + kStreamDistance;
    whole.ahead_step = line;
    return kernel_.multiply(whole);
  }

  Tile tile = whole;
  tile.panels = 1;
  tile.ahead_step = ceil_div(line, tiles);
  const Size tile_ahead = Layout::of(kernel_).panel_bytes(tile.depth) / tiles;
  // Rows are shared out evenly: a last tile of one or two would not hide the product's latency.
  const Size fewest = block.rows / tiles, taller = block.rows % tiles;
  for (Size p = 0; p < panels; ++p) {
    tile.b = whole.b + p * whole.panel_stride;
    tile.ahead =
        p + 1 < panels ? reinterpret_cast<std::uintptr_t>(tile.b) + tile.panel_stride : next_slice;
    const Size column = p * kernel_.nr * sizeof(float);
    for (Size t = 0, row = 0; t < tiles; ++t, row += tile.rows, tile.ahead += tile_ahead) {
      tile.rows = fewest + (t < taller);
      tile.a = whole.a + row * whole.a_stride;
      tile.c = whole.c + row * whole.c_stride + column;
      if (whole.carry) tile.carry = whole.carry + row * whole.carry_stride + column;
      kernel_.multiply(tile);
    }
  }
}

void Crew::finish(const Block& block, Slice sums, const char* factors, char* out) const {
  // Short rows that lie end to end are finished as one.
  const bool unbroken = !p_.bias && sums.stride == block.cols * size_of(Dtype::float32) &&
                        p_.out_stride == block.cols * size_of(p_.out_dtype);
  const Size run = unbroken ? block.rows : 1;
  for (Size i = 0; i < block.rows; i += run) {
    kernel_.routines->finish({
        .sums = reinterpret_cast<const float*>(sums.data + i * sums.stride),
        .scale = p_.scale,
        .bias = p_.bias ? p_.bias + block.col : nullptr,
        .activation = p_.activation,
        .factors = factors ? reinterpret_cast<const float*>(factors + i * sums.stride) : nullptr,
        .out = out + i * p_.out_stride,
        .dtype = p_.out_dtype,
        .count = run * block.cols,
    });
  }
}

void Crew::run(const Block& block, Scratch& scratch, const Worker& worker) {
  lap(nullptr);
  char* const out =
      p_.out + block.out_offset + block.row * p_.out_stride + block.col * size_of(p_.out_dtype);
  const Size sums_stride = padded_stride(grid_.max_cols() * sizeof(float));
  char* sums[2] = {};
  for (int i = 0; i < p_.operands; ++i) {
    sums[i] = scratch.sums[i].reserve(grid_.max_rows() * sums_stride);
    if (p_.k() == 0) std::memset(sums[i], 0, block.rows * sums_stride);
  }
  // With nothing left to do to them, the last slice's sums go straight to the result.
  const bool direct = p_.out_dtype == Dtype::float32 && p_.operands == 1 && p_.scale == 1 &&
                      !p_.bias && p_.activation == Activation::none && p_.k() > 0 &&
                      block.cols % kernel_.nr == 0;

  for (Size k = 0; k < p_.k(); k += grid_.kc()) {
    if (k > 0) worker.checkpoint();
    const Size depth = std::min(grid_.kc(), p_.k() - k);
    const bool last = k + depth == p_.k();
    const Slice a = left_slice(block, k, depth, scratch.a);
    for (int i = 0; i < p_.operands; ++i) {
      const Slice b = right_slice(block, p_.b[i], k, depth, scratch.b[i]);
      // Panels run along K, and the next task most likely has the next columns.
      const Panels* panels = p_.b[(i + 1) % p_.operands].panels;
      const bool same_k = i + 1 < p_.operands;
      const char* next = !panels  ? b.data + ceil_div(block.cols, kernel_.nr) * b.stride
                         : same_k ? panels->at(block.col, k)
                         : last   ? panels->at(block.col + block.cols, 0)
                                  : panels->at(block.col, k + depth);
      const Entered entered(kernel_);
      multiply_slice(block,
                     {.rows = 0,
                      .panels = 0,
                      .depth = round_up(depth, kernel_.k_step),
                      .a = a.data,
                      .a_stride = a.stride,
                      .b = b.data,
                      .panel_stride = b.stride,
                      .carry = k > 0 ? sums[i] : nullptr,
                      .carry_stride = sums_stride,
                      .restart = p_.restart_sums,
                      .c = direct && last ? out : sums[i],
                      .c_stride = direct && last ? p_.out_stride : sums_stride,
                      .ahead = 0,
                      .ahead_step = 0},
                     reinterpret_cast<std::uintptr_t>(next));
      lap(&Zones::multiply);
    }
  }
  if (!direct) finish(block, {sums[0], sums_stride}, sums[1], out);
  lap(&Zones::multiply);
  if (grid_.keeps_a()) kept_a_ = {block.a_offset, block.row};
  if (grid_.keeps_b()) kept_b_ = {block.b_offset, block.col};
}

// A signal handler may multiply on the calling thread while a call is paused in its poll, so the
// caller takes its scratch away from the thread for the length of the call.
thread_local Scratch thread_scratch;

class BorrowedScratch {
 public:
  BorrowedScratch() : scratch(std::move(thread_scratch)) {}
  ~BorrowedScratch() { thread_scratch = std::move(scratch); }
  Scratch scratch;
};

}  // namespace

void gemm(Problem problem, const Multiplier& kernel, Blocking limits, Executor& executor,
          Zones* zones) {
  const auto empty = [](const BatchAxis& axis) { return axis.count == 0; };
  if (problem.m() == 0 || problem.n() == 0 || std::ranges::any_of(problem.batch, empty)) return;
  fold_batch(problem);
  const Grid grid(problem, kernel, limits, executor);

  BorrowedScratch own;
  std::vector<Crew> crews(grid.threads(), Crew(problem, kernel, grid, zones != nullptr));
  executor.run(grid.tasks(), grid.threads(), [&](Size task, const Worker& worker) {
    Scratch& scratch = worker.slot() == 0 ? own.scratch : thread_scratch;
    crews[worker.slot()].run(grid.block(task), scratch, worker);
  });

  if (!zones) return;
  for (const Crew& crew : crews) {
    for (auto zone : {&Zones::convert, &Zones::pack, &Zones::multiply}) {
      zones->*zone += crew.zones().*zone / crews.size();
    }
  }
}

}  // namespace halftile
