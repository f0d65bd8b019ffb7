// What the adapter to PyTorch needs: its threads, and a quick look at its weights.
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "base/host_team.h"
#include "bindings/views.h"

namespace halftile::bindings {
namespace {

void set_openmp_runtime(std::uintptr_t entry_point) {
  host_team::set_runtime(reinterpret_cast<host_team::Parallel>(entry_point));
}

// Sixteen pieces of a block of memory, its two ends among them, or all of a block that is no
// larger. Each piece is a miss in the caches and the TLB, which is what limits their count.
struct Sample {
  static constexpr std::size_t kPieces = 16, kPiece = 64;
  static constexpr std::uint64_t kGolden = 0x9e3779b97f4a7c15;

  std::uintptr_t address;
  std::size_t bytes;

  bool is_whole() const { return bytes <= kPieces * kPiece; }

  const char* piece(std::size_t i) const {
    const char* const data = reinterpret_cast<const char*>(address);
    if (i + 1 == kPieces) return data + bytes - kPiece;
    // Even steps would meet the same columns in every row that they sample.
    const std::size_t step = bytes / kPieces, jitter = (i * kGolden >> 16) % (step - kPiece + 1);
    return data + (i * step + jitter) / kPiece * kPiece;
  }

  // Safe even if the memory has been freed.
  void prefetch() const {
    for (std::size_t i = 0; i < kPieces && !is_whole(); ++i) __builtin_prefetch(piece(i));
  }

  std::uint64_t hash() const {
    std::uint64_t words[kPieces][kPiece / sizeof(std::uint64_t)] = {};
    if (is_whole()) {
      std::copy_n(reinterpret_cast<const char*>(address), bytes, reinterpret_cast<char*>(words));
    } else {
      for (std::size_t i = 0; i < kPieces; ++i) std::memcpy(words[i], piece(i), kPiece);
    }
    std::uint64_t all = 0;
    for (const auto& row : words) {
      std::uint64_t mixed = 0;
      for (const std::uint64_t word : row) {
        mixed = (mixed ^ word) * kGolden;
        mixed ^= mixed >> 32;
      }
      all = all * kGolden + mixed;
    }
    return all;
  }
};

std::optional<Matrix> matrix_of(nb::handle weight) {
  const auto view = view_of_tensor(weight);
  return view && view->ndim() == 2 ? std::optional(view->matrix()) : std::nullopt;
}

// The rows of x, if a layer's operands are plain tensors that fit together, and otherwise zero.
// `axis` is the weight's for input features. A token's weights flush the caches, so in Python these
// checks take a tenth of a small model's time. Zero only sends the call to them.
Size plain_rows(nb::handle x, nb::handle weight, nb::handle bias, int axis) {
  const auto input = view_of_tensor(x);
  const auto stored = matrix_of(weight);
  if (!input || !stored || input->dtype != stored->dtype) return 0;
  const Matrix layer = axis == 1 ? *stored : stored->transposed();
  if (input->shape.back() != layer.cols) return 0;
  if (!bias.is_none()) {
    const auto offsets = view_of_tensor(bias);
    if (!offsets || offsets->ndim() != 1 || offsets->dtype != layer.dtype ||
        offsets->shape[0] != layer.rows) {
      return 0;
    }
  }
  return std::reduce(input->shape.begin(), input->shape.end() - 1, Size{1}, std::multiplies());
}

// Remembers a weight tensor as it was when it was packed, without keeping it alive.
class WeightFingerprint {
 public:
  WeightFingerprint(nb::handle weight, nb::object storage, std::optional<std::int64_t> version,
                    std::uintptr_t address, std::size_t bytes)
      : weight_(weight.ptr()),
        storage_(storage),
        version_(version),
        sample_{address, bytes},
        hash_(sample_.hash()),
        matrix_(matrix_of(weight)) {}

  // The caller must have made sure that the weight still has the memory that it had.
  bool has_same_sample() const { return !expired_ && sample_.hash() == hash_; }

  // Whether the weight is a plain tensor, and unchanged.
  bool matches(nb::handle weight) const {
    if (weight.ptr() != weight_ || !matrix_) return false;
    sample_.prefetch();
    return matrix_of(weight) == matrix_ && has_same_version(weight) && !storage_().is_none() &&
           has_same_sample();
  }

  void expire() { expired_ = true; }

 private:
  bool has_same_version(nb::handle weight) const {
    static const nb::handle name = PyUnicode_InternFromString("_version");
    std::int64_t version = 0;
    return !version_ ||
           (nb::try_cast(nb::getattr(weight, name, nb::none()), version) && version == *version_);
  }

  const PyObject* weight_;  // only ever compared
  nb::object storage_;      // a weak reference
  std::optional<std::int64_t> version_;
  Sample sample_;
  std::uint64_t hash_;
  bool expired_ = false;
  std::optional<Matrix> matrix_;
};

}  // namespace

void bind_host(nb::module_& module) {
  module.def("set_openmp_runtime", set_openmp_runtime);
  module.def("set_host_team", host_team::set_size);
  const auto any = nb::arg().none();
  module.def("plain_rows", plain_rows, nb::arg("x").none(), nb::arg("weight").none(),
             nb::arg("bias").none(), nb::arg("axis"));
  nb::class_<WeightFingerprint>(module, "WeightFingerprint")
      .def(nb::init<nb::handle, nb::object, std::optional<std::int64_t>, std::uintptr_t,
                    std::size_t>(),
           nb::arg(), nb::arg(), any, nb::arg(), nb::arg())
      .def("has_same_sample", &WeightFingerprint::has_same_sample)
      .def("matches", &WeightFingerprint::matches, nb::arg("weight").none())
      .def("expire", &WeightFingerprint::expire);
}

}  // namespace halftile::bindings
