#include "models/sampling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <stdexcept>

namespace halftile {
namespace {

constexpr float kRuledOut = -std::numeric_limits<float>::infinity();

// Steele, Lea and Flood's SplitMix64: the value at one index of a stream.
std::uint64_t random_bits(std::uint64_t stream, std::uint64_t index) {
  std::uint64_t z = stream + (index + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

// The least logit among the fewest, from `floor` up, that hold `share` of their probability.
float nucleus_floor(std::span<const float> logits, float floor, float top, double temperature,
                    double share) {
  const auto weight = [&](float logit) {
    return std::exp(static_cast<float>((logit - top) / temperature));
  };
  // Tokens below this weigh less than 1 - share together, so they are summed but never sorted.
  const double negligible = (1 - share) / logits.size();
  std::vector<float> heap;
  double total = 0;
  for (const float logit : logits) {
    if (!(logit >= floor)) continue;
    const float own = weight(logit);
    total += own;
    if (own >= negligible) heap.push_back(logit);
  }
  std::ranges::make_heap(heap);
  for (double held = 0;; heap.pop_back()) {
    std::ranges::pop_heap(heap);
    held += weight(heap.back());
    if (held >= share * total || heap.size() == 1) return heap.back();
  }
}

Pick draw(std::span<const float> logits, float floor, float top, double temperature,
          std::uint64_t stream) {
  Token chosen = 0;
  double best = kRuledOut, second = kRuledOut;
  const double coldness = 1 / std::max(temperature, 1e-300);
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (!(logits[token] >= floor)) continue;
    const double score = (logits[token] - top) * coldness;
    const std::uint64_t bits = random_bits(stream, token);
    // The noise is below -log(uniform), and that rules out nearly every token with no logarithm.
    if (score + (std::countl_zero(bits) + 1) * std::numbers::ln2 <= second) continue;
    const double uniform = ((bits >> 12) + 0.5) * 0x1p-52;
    const double noisy = score - std::log(-std::log1p(-uniform));
    if (noisy > best) chosen = token;
    second = std::max(second, std::min(noisy, best));
    best = std::max(best, noisy);
  }
  return {chosen, static_cast<float>((best - second) * temperature)};
}

}  // namespace

float kth_largest(std::span<const float> logits, Size k) {
  std::vector<float> best(k, kRuledOut);  // a heap, with the least in front
  for (const float logit : logits) {
    if (!(logit > best.front())) continue;
    std::ranges::pop_heap(best, std::greater());
    best.back() = logit;
    std::ranges::push_heap(best, std::greater());
  }
  return best.front();
}

void Sampling::adjust(std::span<float> logits, std::span<const Token> history) const {
  if (repetition_penalty != 1) {
    std::vector<bool> seen(logits.size());
    for (const Token token : history) {
      if (seen[token]) continue;
      seen[token] = true;
      float& logit = logits[token];
      logit = logit < 0 ? logit * repetition_penalty : logit / repetition_penalty;
    }
  }
  if (std::ssize(history) < first_end) {
    for (const Token token : end_tokens) logits[token] = kRuledOut;
  }
}

Pick Sampling::choose(std::span<float> logits, std::span<const Token> history,
                      const ModelRoutines& routines) const {
  adjust(logits, history);
  const float top = routines.largest(logits.data(), std::ssize(logits));
  if (!std::isfinite(top)) {
    throw std::range_error(
        "the model's logits are not finite; its weights may hold NaN or infinity");
  }
  if (temperature == 0) {
    const auto best = std::ranges::find(logits, top);
    *best = kRuledOut;
    return {static_cast<Token>(best - logits.begin()),
            top - routines.largest(logits.data(), std::ssize(logits))};
  }

  float floor = std::numeric_limits<float>::lowest();
  if (top_k > 0 && top_k < std::ssize(logits)) floor = std::max(floor, kth_largest(logits, top_k));
  if (top_p < 1) floor = nucleus_floor(logits, floor, top, temperature, top_p);
  return draw(logits, floor, top, temperature, random_bits(random_bits(seed, 0), history.size()));
}

}  // namespace halftile
