// Which rows a product may split into BF16 terms.
//
// BF16 instructions take subnormals for zero, and an infinity's terms would be infinity and NaN.
// So a row is split only if its values and the weights are finite, and if no term, product of terms
// or sum can underflow or overflow. Any other row is multiplied in float32.
#pragma once

#include <functional>

#include "gemm/problem.h"

namespace halftile {

// Gives `split` the whole product, and then `strict` the rows that were out of range, whose results
// replace the first. Returns their count. The product has no residual.
Size multiply_within_range(Problem problem, const Multiplier& tiles, Executor& executor,
                           const std::function<void()>& split,
                           const std::function<void(const Problem&)>& strict);

}  // namespace halftile
