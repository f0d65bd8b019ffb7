// The ways in which a weight can be stored. Each is a file in this folder and a line below.
//
// Packing takes up to three steps. A lossy format first quantizes each row to bytes and a scale.
// The values, or those bytes, are then laid out in a kernel's panels. Last, a format with a table
// compresses the panels, and the kernel decodes them as it goes. Unpacking undoes the steps.
#pragma once

#include <array>
#include <vector>

#include "base/matrix.h"
#include "kernels/routines.h"

namespace halftile {

enum class Format { float32, bfloat16, bfloat12, int8, int4 };

using Table = std::array<std::uint8_t, kTableSize>;

struct WeightFormat {
  const char* name;
  Dtype dtype;  // as a kernel reads it

  // Turns a rotated row, whose largest magnitude is given, into bytes with 128 added. Returns their
  // scale.
  float (*quantize)(float* row, float largest, Size count, char* to,
                    const MatmulRoutines&) = nullptr;

  // `padded` says that the panels will have zeros besides these values.
  Table (*choose_table)(const Matrix& values, bool padded, const MatmulRoutines&) = nullptr;
  // Compresses a panel of `bytes`, which lies in a whole number of units.
  void (*encode)(const char* panel, Size bytes, const Table& table, char* to,
                 std::vector<Escape>& escapes, const MatmulRoutines&) = nullptr;
  Decode MatmulRoutines::* decode = nullptr;
};

inline constexpr WeightFormat kFloat32{"float32", Dtype::float32},
    kBfloat16{"bfloat16", Dtype::bfloat16};
extern const WeightFormat kBfloat12, kInt8, kInt4;

inline constexpr const WeightFormat* kFormats[] = {&kFloat32, &kBfloat16, &kBfloat12, &kInt8,
                                                   &kInt4};

inline const WeightFormat& traits(Format format) { return *kFormats[static_cast<int>(format)]; }

// The format that holds values of a type just as a kernel reads them.
inline Format plain_format(Dtype dtype) {
  return dtype == Dtype::float32    ? Format::float32
         : dtype == Dtype::bfloat16 ? Format::bfloat16
                                    : Format::int8;
}

}  // namespace halftile
