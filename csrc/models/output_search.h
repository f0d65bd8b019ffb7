// The output layer as a search. A 4-bit copy estimates every logit, and only the panels of tokens
// that matter then meet the real weights, through the same product as ever and so with its bits.
#pragma once

#include <memory>

#include "gemm/weight.h"
#include "models/sampling.h"

namespace halftile {

class OutputSearch {
 public:
  // `product` is the whole output layer's, and the outputs are the rows of its result.
  struct Call {
    const Problem& product;
    std::span<const Output> outputs;
    float soft_cap;  // that the logits will pass through, or zero
  };

  OutputSearch(const PackedWeight& weight, const Settings& settings, Executor& executor);

  // Whether a choice depends on few enough of the largest logits.
  static bool serves(const Output& output);

  // Writes the true logit of each token that an output's sampling could choose. The others get
  // estimates, which are too low to be chosen.
  void find(const Call& call, Executor& executor) const;

  // The same with no proof, for a draft: only the best few estimates are made true.
  void guess(const Call& call, Executor& executor) const;

  Size bytes() const;

 private:
  using Panels = std::vector<Size>;

  // Returns each output's best panels, and the length of its state.
  struct Lead {
    Panels panels;
    float length;
  };
  std::vector<Lead> estimate(const Call& call, Executor& executor) const;
  Panels contenders(const Output& output, const Lead& lead, float soft_cap) const;
  void make_true(const Call& call, const Panels& panels, Executor& executor) const;

  std::span<float> panel_of(std::span<float> logits, Size panel) const {
    return logits.subspan(panel * nr_, std::min(nr_, std::ssize(logits) - panel * nr_));
  }

  Settings settings_;
  const ModelRoutines& routines_;
  Size nr_;
  std::vector<float> centre_;  // taken from every row, since it is much of their length
  std::vector<std::unique_ptr<PackedWeight>> parts_;  // of the rows, so that making it takes little
  std::vector<float> radii_;  // an estimate errs by at most its radius times the state's length
};

}  // namespace halftile
