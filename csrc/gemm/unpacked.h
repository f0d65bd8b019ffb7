// A few rows times row-major weights that are read where they lie. The drivers would pack each
// block and then read it again, which takes most of such a product's time. The bits are the same.
#pragma once

#include "base/executor.h"
#include "gemm/problem.h"
#include "gemm/zones.h"

namespace halftile {

bool streams_unpacked(const Problem& problem, const Multiplier& kernel);
void stream_unpacked(const Problem& problem, const Multiplier& kernel, Executor& executor,
                     Zones* zones);

}  // namespace halftile
