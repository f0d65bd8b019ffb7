// The steps of k-means. Each gives the same bits on every CPU and thread count. Costs are squared
// distances, and there is a weight for each row.
#pragma once

#include "search/coded_rows.h"

namespace halftile {

// Greedy k-means++. `chosen` holds the first row, and gets one more for each `trials` of the
// `draws`, which are uniform in [0, 1).
Counts choose_seeds(const CodedRows& coded, const double* weights, const double* draws, Size trials,
                    std::span<std::int64_t> chosen, Executor& executor);

// Gives each row its nearest centre, the lower one on a tie, and a bound on that cost.
//
// Both arrays come in as the last call left them, and `shifts` has the cost of each centre's move
// since then. That gives each row a limit to start from. At first the bounds are infinite.
Counts assign(const CodedRows& coded, const Matrix& centres, const double* shifts,
              std::int32_t* labels, double* bounds, Executor& executor);

// The exact cost from each row to the centre that its label names.
void measure_costs(const Matrix& rows, const Matrix& centres, const std::int32_t* labels,
                   const SearchRoutines& routines, double* costs, Executor& executor);

}  // namespace halftile
