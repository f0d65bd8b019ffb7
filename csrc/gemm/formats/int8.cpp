// Eight bits a weight, in even steps up to the largest in its row. See gemm/quantize.h.
#include "gemm/formats/format.h"
#include "gemm/quantize.h"

namespace halftile {
namespace {

float quantize(float* row, float largest, Size count, char* to, const MatmulRoutines& routines) {
  const Steps steps(largest, 127);
  routines.quantize(row, steps.factor, false, to, count);
  for (Size i = 0; i < count; ++i) to[i] ^= 0x80;
  return steps.scale;
}

}  // namespace

extern constexpr WeightFormat kInt8 = {.name = "int8", .dtype = Dtype::int8, .quantize = quantize};

}  // namespace halftile
