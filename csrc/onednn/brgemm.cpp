// BRGeMM wants B as rows of 32-bit words along K, which is what our panels are. So packed weights
// serve it as they are, and a panel's slice is one member of its batch.
//
// This uses the C interface, in which only the query for B's layout has changed since 3.7.
#include <oneapi/dnnl/dnnl_ukernel.h>

#include <array>

#include "onednn/library.h"

namespace halftile {
namespace {

// Rows in one call: whole tiles for every instruction set. With the tails, few kernels serve any M.
constexpr Size kStripRows = 96;

struct Shape {
  Dtype dtype;
  Size rows, cols, depth;
  Size lda, ldb, ldc;  // in elements
  bool adds;

  auto operator<=>(const Shape&) const = default;
};

struct Microkernel {
  Shape shape{};
  std::shared_ptr<dnnl_brgemm> code;
  std::size_t scratch_bytes = 0;
};

void check(dnnl_status_t status, const char* what) { dnnl::error::wrap_c_api(status, what); }

Microkernel generate(const Shape& s) {
  const auto type = dnnl::memory::convert_to_c(onednn_type(s.dtype));
  dnnl_brgemm_t code = nullptr;
  check(dnnl_brgemm_create(&code, s.rows, s.cols, s.depth, 1, s.lda, s.ldb, s.ldc, type, type,
                           dnnl_f32),
        "could not create a BRGeMM kernel");
  Microkernel kernel{s, {code, dnnl_brgemm_destroy}};
  check(dnnl_brgemm_set_add_C(code, s.adds), "could not make BRGeMM accumulate");
  check(dnnl_brgemm_finalize(code), s.dtype == Dtype::bfloat16
                                        ? "has no BF16 BRGeMM kernel for this CPU and shape"
                                        : "has no float32 BRGeMM kernel for this CPU and shape");
  dnnl_pack_type_t layout;
#if DNNL_VERSION_MAJOR == 3 && DNNL_VERSION_MINOR == 7
  check(dnnl_brgemm_get_B_pack_type(code, &layout), "could not tell BRGeMM's layout");
#else
  check(dnnl_brgemm_get_B_pack_type(&layout, type, type), "could not tell BRGeMM's layout");
#endif
  if (layout != (s.dtype == Dtype::bfloat16 ? dnnl_pack_type_pack32 : dnnl_pack_type_no_trans)) {
    throw BackendError("oneDNN's BRGeMM wants a layout other than our panels");
  }
  check(dnnl_brgemm_generate(code), "could not generate a BRGeMM kernel");
  check(dnnl_brgemm_get_scratchpad_size(code, &kernel.scratch_bytes), "could not size its scratch");
  return kernel;
}

// A thread's scratchpad, and the kernels that it used last, which spare it the cache's lock.
class ThreadState {
 public:
  const Microkernel& kernel(const Shape& shape, Stopwatch& stopwatch) {
    for (const Microkernel& kernel : recent_) {
      if (kernel.shape == shape) return kernel;
    }
    static auto& cache = *new GeneratedCache<Shape, Microkernel>(512);  // threads outlive exit
    stopwatch.lap(&Zones::multiply);
    Microkernel& slot = recent_[next_++ % recent_.size()] = cache.get(shape, generate);
    stopwatch.lap(&Zones::jit);
    return slot;
  }

  Buffer scratchpad;

 private:
  std::array<Microkernel, 16> recent_;
  std::size_t next_ = 0;
};

// AMX's tile configuration belongs to the thread, and differs between a kernel and its tails.
struct HardwareContext {
  Shape loaded{};

  void load(const Microkernel& kernel) {
    if (loaded == kernel.shape) return;
    check(dnnl_brgemm_set_hw_context(kernel.code.get()), "could not configure the tiles");
    loaded = kernel.shape;
  }
  ~HardwareContext() { dnnl_brgemm_release_hw_context(); }
};

void multiply_with_brgemm(const SliceProduct& slice, const MatmulKernel& layout,
                          Stopwatch& stopwatch) {
  thread_local ThreadState state;
  const Tile& t = slice.whole;
  constexpr dnnl_dim_t kOffsets[2] = {0, 0};
  HardwareContext context;
  for (Size row = 0; row < t.rows; row += kStripRows) {
    for (Size col = 0; col < slice.cols; col += layout.nr) {
      const Microkernel& kernel = state.kernel({.dtype = layout.b,
                                                .rows = std::min(kStripRows, t.rows - row),
                                                .cols = std::min<Size>(layout.nr, slice.cols - col),
                                                .depth = t.depth,
                                                .lda = t.a_stride / size_of(layout.a),
                                                .ldb = layout.nr,
                                                .ldc = t.c_stride / size_of(Dtype::float32),
                                                .adds = t.carry != nullptr},
                                               stopwatch);
      context.load(kernel);
      check(dnnl_brgemm_execute(kernel.code.get(), t.a + row * t.a_stride,
                                t.b + col / layout.nr * t.panel_stride, kOffsets,
                                t.c + row * t.c_stride + col * sizeof(float),
                                state.scratchpad.reserve(kernel.scratch_bytes)),
            "could not run a BRGeMM kernel");
    }
  }
}

}  // namespace

void brgemm(Problem problem, const Multiplier& kernel, const GemmConfig& config, Executor& executor,
            Zones* zones) {
  Multiplier layout = kernel;
  layout.a = layout.b;
  reporting_failure(
      [&] { gemm(std::move(problem), layout, config, executor, zones, multiply_with_brgemm); });
}

}  // namespace halftile
