// The matmul primitive. It runs on bands of rows, which bounds our scratch and lets a long product
// be interrupted.
#include <cstring>
#include <oneapi/dnnl/dnnl_threadpool.hpp>
#include <optional>

#include "gemm/convert.h"
#include "onednn/library.h"
#include "onednn/pool_adapter.h"

namespace halftile {
namespace {

using dnnl::memory;
using Description = dnnl::matmul::primitive_desc;

// With AMX, oneDNN has let a NaN reach other rows at other depths, so K is padded with zeros.
constexpr Size kPaddedDepth = 32;

// Each band reads all the weights again, so bands are as tall as these allow.
constexpr Size kBandBytes = 16 << 20;  // of our scratch
constexpr double kBandSeconds = 0.1;   // at the kernel's peak rate
constexpr double kThreadGrain = 200e3;

// Strides are in elements. Packed weights have no row stride, and a column stride of 1 if they are
// in our own panels.
struct Shape {
  Dtype dtype, out_dtype;
  Size m, n, k;
  Size a_stride, b_row_stride, b_col_stride, out_stride;
  bool biased;
  int threads;

  auto operator<=>(const Shape&) const = default;
};

struct Primitive {
  Description description;
  dnnl::matmul code;
};

const dnnl::engine& engine() {
  static const auto& cpu = *[] {
    // oneDNN would keep 1,024 primitives besides ours, at up to half a megabyte each.
    dnnl::set_primitive_cache_capacity(8);
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);  // never freed: threads outlive exit
  }();
  return cpu;
}

// Several callers may run one primitive, so each brings its scratchpad. The math mode is set since
// an environment variable can change its default.
dnnl::primitive_attr attributes(int threads) {
  dnnl_threadpool_interop_set_max_concurrency(threads);  // this thread's, read by descriptors
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

memory::desc strided(Size rows, Size cols, Dtype dtype, Size row_stride, Size col_stride = 1) {
  return {{rows, cols}, onednn_type(dtype), memory::dims{row_stride, col_stride}};
}

Description describe(const Shape& s, const memory::desc& weights) {
  return {engine(),
          strided(s.m, s.k, s.dtype, s.a_stride),
          weights,
          s.biased ? strided(1, s.n, Dtype::float32, s.n) : memory::desc(),
          strided(s.m, s.n, s.out_dtype, s.out_stride),
          attributes(s.threads)};
}

bool is_fast(const Description& description) {
  return !std::string_view(description.impl_info_str()).starts_with("ref");
}

// The first of oneDNN's implementations that picks a layout for the weights which is `wanted`.
template <class Wanted>
std::optional<Description> offer(const Shape& s, const Wanted& wanted) {
  Description next = describe(s, {{s.k, s.n}, onednn_type(s.dtype), memory::format_tag::any});
  do {
    if (is_fast(next) && wanted(next.weights_desc())) return next;
  } while (next.next_impl());
  return {};
}

// oneDNN's choice may depend on M and the threads. Asking for one typical product gives a matrix
// one layout, and so one copy, for all of them. A plain one would be packed again in every call.
//
// Never name a blocked layout that was not offered: 3.7 accepts BA8a16b, and then misreads it.
memory::desc preferred_layout(Dtype dtype, Size n, Size k) {
  const auto blocked =
      offer({dtype, dtype, 256, n, k, k, 0, 0, n, false, 1},
            [](const memory::desc& layout) { return layout.get_inner_nblks() > 0; });
  return blocked ? blocked->weights_desc() : strided(k, n, dtype, n);
}

Primitive generate(const Shape& shape) {
  const bool reordered = shape.b_row_stride == 0;
  const memory::desc layout =
      reordered && shape.b_col_stride == 1
          ? memory::desc({shape.k, shape.n}, onednn_type(shape.dtype),
                         memory::format_tag::BA16a32b2a)
      : reordered ? preferred_layout(shape.dtype, shape.n, shape.k)
                  : strided(shape.k, shape.n, shape.dtype, shape.b_col_stride, shape.b_row_stride);
  if (const Description named = describe(shape, layout); is_fast(named)) {
    return {named, dnnl::matmul(named)};
  }
  // With AVX2 it takes its layout only by offering it again, as it does for enough work a thread.
  for (Shape s = shape; reordered && s.threads > 0; s.threads /= 2) {
    const auto again = offer(s, [&](const memory::desc& other) { return other == layout; });
    if (again) return {*again, dnnl::matmul(*again)};
  }
  throw BackendError("oneDNN has only its slow reference code for this product");
}

memory wrap(const memory::desc& description, const void* data) {
  return {description, engine(), const_cast<void*>(data)};
}

void execute(const dnnl::primitive& code, std::unordered_map<int, memory> arguments,
             const memory::desc& scratchpad, Buffer& buffer, Executor& executor, int threads) {
  arguments[DNNL_ARG_SCRATCHPAD] = wrap(scratchpad, buffer.reserve(scratchpad.get_size() + 1));
  PoolAdapter pool(executor, threads);
  dnnl::stream stream = dnnl::threadpool_interop::make_stream(engine(), &pool);
  code.execute(stream, arguments);
  stream.wait();
  pool.rethrow();
}

// Whether oneDNN can address this as rows: aligned, dense, in order and apart. It takes a single
// column to be dense whatever its stride says.
bool has_plain_rows(const Matrix& x) {
  const Size item = size_of(x.dtype), widest = x.cols == 1 ? item : 1 << 24;
  return reinterpret_cast<std::uintptr_t>(x.data) % item == 0 && x.col_stride == item &&
         x.row_stride % item == 0 && x.row_stride >= x.cols * item && x.row_stride <= widest;
}

// An operand as the primitive takes it: `x` itself if it can be, or else a copy in `buffer`.
Matrix prepared(const Matrix& x, bool may_be_transposed, const Multiplier& kernel, Buffer& buffer,
                Executor& executor) {
  const Size item = size_of(kernel.b), depth = round_up(x.cols, kPaddedDepth);
  const bool plain = has_plain_rows(x) || (may_be_transposed && has_plain_rows(x.transposed()));
  if (x.dtype == kernel.b && x.cols == depth && plain) return x;

  const Size stride = depth * item;
  char* const to = buffer.reserve(x.rows * stride);
  executor.run_ranges(x.rows, (256 << 10) / stride, [&](Size begin, Size end, const Worker&) {
    copy_rows(x.block(begin, 0, end - begin, x.cols), kernel.b, to + begin * stride, stride,
              *kernel.routines);
    for (Size i = begin; i < end; ++i) {
      std::memset(to + i * stride + x.cols * item, 0, (depth - x.cols) * item);
    }
  });
  return {to, kernel.b, x.rows, depth, stride, item};
}

class Call {
 public:
  Call(const Problem& problem, const Multiplier& kernel, Executor& executor, bool timed)
      : p_(problem), kernel_(kernel), executor_(executor), stopwatch_(timed) {}

  void run(const Member& member);
  const Zones& zones() const { return stopwatch_.zones(); }

 private:
  // Whether the primitive can write the result itself. It may scale an operand in place of the
  // sums, so a scale is left to our epilogue too.
  bool writes_result(const char* out) const {
    return p_.operands == 1 && p_.scale == 1 && p_.activation == Activation::none &&
           !p_.residual.data && (p_.out_dtype == Dtype::float32 || p_.out_dtype == kernel_.b) &&
           has_plain_rows(result(out, p_.m()));
  }
  Matrix result(const char* out, Size rows) const {
    return {out, p_.out_dtype, rows, p_.n(), p_.out_stride, size_of(p_.out_dtype)};
  }

  void run_band(const Matrix& a, const Matrix (&b)[2], const Block& band);
  void multiply(const Matrix& a, const Matrix& b, const float* bias, const Matrix& out);

  const Problem& p_;
  const Multiplier& kernel_;
  Executor& executor_;
  Stopwatch stopwatch_;
  Buffer a_, b_[2], sums_[2], scratchpad_;
};

void Call::run(const Member& member) {
  stopwatch_.lap();
  Matrix b[2];
  for (int i = 0; i < p_.operands; ++i) {
    b[i] = p_.b[i].plain;
    if (p_.b[i].packed) {
      b[i].data = p_.b[i].reordered ? p_.b[i].reordered->values.data() : p_.b[i].panels->at(0, 0);
      b[i].col_stride = p_.b[i].reordered ? 0 : size_of(kernel_.b);
    } else {
      b[i].data += member.b_offset;
      b[i] = prepared(b[i], true, kernel_, b_[i], executor_);
    }
  }
  stopwatch_.lap(&Zones::pack);

  const Size sums = writes_result(p_.out_at({member, 0, 0, 0, 0}).data) ? 0 : p_.n() * p_.operands;
  const Size by_memory = kBandBytes / std::max(4 * sums, p_.k() * size_of(kernel_.b));
  const Size by_time = kBandSeconds * kernel_.rate() * executor_.threads() / p_.n() / p_.k();
  const Size fewest = loads_tiles(kernel_) ? 512 : 64;
  const Size bands = ceil_div(p_.m(), std::max(std::min(by_memory, by_time), fewest));
  const Size rows = ceil_div(p_.m(), bands);
  for (Size row = 0; row < p_.m(); row += rows) {
    Matrix a = p_.a.block(row, 0, std::min(rows, p_.m() - row), p_.k());
    a.data += member.a_offset;
    a = prepared(a, false, kernel_, a_, executor_);
    stopwatch_.lap(&Zones::convert);
    run_band(a, b, {member, row, a.rows, 0, p_.n()});
  }
}

void Call::run_band(const Matrix& a, const Matrix (&b)[2], const Block& band) {
  if (const char* out = p_.out_at(band).data; writes_result(out)) {
    return multiply(a, b[0], p_.bias, result(out, a.rows));
  }

  const Size stride = p_.n() * sizeof(float);
  Matrix sums[2];
  for (int i = 0; i < p_.operands; ++i) {
    sums[i] = {sums_[i].reserve(a.rows * stride), Dtype::float32, a.rows, p_.n(), stride, 4};
    multiply(a, b[i], nullptr, sums[i]);
  }
  executor_.run_ranges(a.rows, (64 << 10) / stride, [&](Size begin, Size end, const Worker&) {
    const Source rows[] = {{sums[0].row(begin), stride},
                           {p_.operands == 2 ? sums[1].row(begin) : nullptr, stride}};
    p_.finish({band, band.row + begin, end - begin, 0, p_.n()}, rows, nullptr, *kernel_.routines);
  });
  stopwatch_.lap(&Zones::finish);
}

void Call::multiply(const Matrix& a, const Matrix& b, const float* bias, const Matrix& out) {
  static auto& cache = *new GeneratedCache<Shape, Primitive>(128);
  const Size item = size_of(a.dtype);
  const int threads = executor_.threads_for(1.0 * a.rows * b.rows * a.cols, kThreadGrain);
  const auto [description, code] = cache.get(
      {a.dtype, out.dtype, a.rows, b.rows, a.cols, a.row_stride / item, b.row_stride / item,
       b.col_stride / item, out.row_stride / out.col_stride, bias != nullptr, threads},
      generate);
  stopwatch_.lap(&Zones::jit);

  std::unordered_map<int, memory> arguments{
      {DNNL_ARG_SRC, wrap(description.src_desc(), a.data)},
      {DNNL_ARG_WEIGHTS, wrap(description.weights_desc(), b.data)},
      {DNNL_ARG_DST, wrap(description.dst_desc(), out.data)}};
  if (bias) arguments[DNNL_ARG_BIAS] = wrap(description.bias_desc(), bias);
  execute(code, std::move(arguments), description.scratchpad_desc(), scratchpad_, executor_,
          threads);
  stopwatch_.lap(&Zones::multiply);
}

}  // namespace

void primitive_matmul(Problem problem, const Multiplier& kernel, Executor& executor, Zones* zones) {
  problem.fold_batch();
  Call call(problem, kernel, executor, zones != nullptr);
  reporting_failure([&] {
    for (Size i = 0; i < problem.members(); ++i) call.run(problem.member(i));
  });
  if (zones) *zones = call.zones();
}

// BF16 panels of 32 columns are one of the layouts that its AVX-512 and AMX code is written for.
bool primitive_reads(const Panels& panels, const Multiplier& kernel) {
  return panels.format() == Format::bfloat16 && panels.layout() == Layout::of(kernel) &&
         kernel.nr == 32 && panels.cols() % kPaddedDepth == 0;
}

Reordered reorder(const Matrix& weight, const Multiplier& kernel, Executor& executor) {
  Buffer values;
  reporting_failure([&] {
    Buffer copy, scratchpad;
    const Matrix from = prepared(weight, false, kernel, copy, executor);
    const auto source =
        strided(from.cols, weight.rows, kernel.b, 1, from.row_stride / from.col_stride);
    std::unique_lock lock(generation_mutex());
    const memory::desc target = preferred_layout(kernel.b, weight.rows, from.cols);
    const dnnl::reorder::primitive_desc description(engine(), source, engine(), target,
                                                    attributes(executor.threads()));
    const dnnl::reorder code(description);
    lock.unlock();

    values = Buffer::lasting(target.get_size());
    execute(code,
            {{DNNL_ARG_FROM, wrap(source, from.data)}, {DNNL_ARG_TO, wrap(target, values.data())}},
            description.scratchpad_desc(), scratchpad, executor, executor.threads());
  });
  return {kernel.b, std::move(values)};
}

}  // namespace halftile
