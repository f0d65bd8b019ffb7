// The one way into a product. It finds the plan for the shapes, types and settings, and runs it.
//
// A plan holds the kernel that the policy chose and the configs that may serve, among which its
// tuner picks. Plans live in one bounded cache, which any thread may use.
#pragma once

#include <string>

#include "gemm/problem.h"
#include "gemm/weight.h"
#include "gemm/zones.h"

namespace halftile {

// The longest chain of roundings when sums restart.
inline constexpr Size kRestartDepth = 128;

// What a call did, for the profile.
struct Record {
  std::string kernel;
  GemmConfig config{};
  std::string reason;
  Zones zones;
  Size weight_bytes = 0;  // of the packed panels that it read
  bool on_trial = false;  // whether the tuner was timing it
};

void multiply(Problem problem, const Settings& settings, Executor& executor,
              Record* record = nullptr);

// Where the tuner's winners are kept between processes. Until this is called, they are not.
void set_tuning_file(const std::string& path);

void clear_plan_cache();
Size plan_cache_size();

}  // namespace halftile
