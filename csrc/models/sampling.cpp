#include "models/sampling.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>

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

void add_bias(std::span<float> logits, const Output& output) {
  for (const auto& [token, bias] : output.sampling->logit_bias) logits[token] += bias;
}

void penalize_repetition(std::span<float> logits, const Output& output) {
  const float penalty = output.sampling->repetition_penalty;
  if (penalty == 1) return;
  std::vector<bool> seen(logits.size());
  for (const Token token : output.history) {
    if (seen[token]) continue;
    seen[token] = true;
    float& logit = logits[token];
    logit = logit < 0 ? logit * penalty : logit / penalty;
  }
}

std::span<const Token> answer_of(const Output& output) {
  return output.history.subspan(
      std::min(output.sampling->prompt_length, std::ssize(output.history)));
}

void penalize_counts(std::span<float> logits, const Output& output) {
  const Sampling& sampling = *output.sampling;
  if (sampling.presence_penalty == 0 && sampling.frequency_penalty == 0) return;
  const std::span<const Token> answer = answer_of(output);
  std::vector<Token> sorted(answer.begin(), answer.end());
  std::ranges::sort(sorted);
  for (auto run = sorted.begin(); run != sorted.end();) {
    const auto end = std::upper_bound(run, sorted.end(), *run);
    logits[*run] -= sampling.presence_penalty + (end - run) * sampling.frequency_penalty;
    run = end;
  }
}

void forbid_early_end(std::span<float> logits, const Output& output) {
  if (std::ssize(answer_of(output)) >= output.sampling->min_new_tokens) return;
  for (const Token token : output.sampling->end_tokens) logits[token] = kRuledOut;
}

constexpr std::array kAdjustments = {add_bias, penalize_repetition, penalize_counts,
                                     forbid_early_end, apply_mask};

// A filter narrows a draw to the logits from some floor up. It gets the floor so far and the
// largest logit, and returns its own floor.
float top_k_floor(std::span<const float> logits, float floor, float, const Sampling& sampling) {
  const bool cuts = sampling.top_k > 0 && sampling.top_k < std::ssize(logits);
  return cuts ? kth_largest(logits, sampling.top_k) : floor;
}

// The least logit among the fewest that hold `top_p` of the probability that is left.
float top_p_floor(std::span<const float> logits, float floor, float top, const Sampling& sampling) {
  const double temperature = sampling.temperature, share = sampling.top_p;
  if (share == 1) return floor;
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

float min_p_floor(std::span<const float>, float floor, float top, const Sampling& sampling) {
  if (sampling.min_p == 0) return floor;
  return std::max<double>(top + sampling.temperature * std::log(sampling.min_p), floor);
}

constexpr std::array kFilters = {top_k_floor, top_p_floor, min_p_floor};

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

Pick sample(const Output& output, const ModelRoutines& routines) {
  const std::span<float> logits = output.logits;
  const Sampling& sampling = *output.sampling;
  adjust(logits, output);
  const float top = routines.largest(logits.data(), std::ssize(logits));
  if (!std::isfinite(top)) return {};
  if (sampling.temperature == 0) {
    const auto best = std::ranges::find(logits, top);
    *best = kRuledOut;
    return {static_cast<Token>(best - logits.begin()),
            top - routines.largest(logits.data(), std::ssize(logits))};
  }
  float floor = std::numeric_limits<float>::lowest();
  for (const auto filter : kFilters) floor = std::max(floor, filter(logits, floor, top, sampling));
  const std::uint64_t stream = random_bits(random_bits(sampling.seed, 0), output.history.size());
  return draw(logits, floor, top, sampling.temperature, stream);
}

// The logarithm of the softmax's denominator.
double log_total(std::span<const float> logits, const ModelRoutines& routines) {
  const double top = routines.largest(logits.data(), std::ssize(logits));
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - top);
  return top + std::log(total);
}

// The tokens of the largest logits, with the lower token first on a tie.
std::vector<Token> likeliest(std::span<const float> logits, Size count) {
  std::vector<Token> tokens;
  if (count == 0) return tokens;
  const float floor = kth_largest(logits, count);
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] >= floor) tokens.push_back(token);
  }
  std::ranges::sort(tokens, {}, [&](Token token) { return std::pair(-logits[token], token); });
  tokens.resize(std::min(count, std::ssize(tokens)));
  return tokens;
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

void apply_mask(std::span<float> logits, const Output& output) {
  for (Size word = 0; word < std::ssize(output.mask); ++word) {
    const std::span own = logits.subspan(32 * word, std::min<Size>(32, logits.size() - 32 * word));
    if (output.mask[word] == 0) {
      std::ranges::fill(own, kRuledOut);
      continue;
    }
    for (std::uint32_t forbidden = ~output.mask[word]; forbidden; forbidden &= forbidden - 1) {
      if (const Size bit = std::countr_zero(forbidden); bit < std::ssize(own)) own[bit] = kRuledOut;
    }
  }
}

void adjust(std::span<float> logits, const Output& output) {
  for (const auto adjustment : kAdjustments) adjustment(logits, output);
}

Pick choose(const Output& output, const ModelRoutines& routines) {
  if (!output.wants_logprobs()) return sample(output, routines);
  const std::vector<float> logits(output.logits.begin(), output.logits.end());
  const double total = log_total(logits, routines);
  if (!std::isfinite(total)) return {};
  Pick pick = output.given ? Pick{output.given} : sample(output, routines);
  if (pick.token) pick.logprob = logits[*pick.token] - total;
  for (const Token token : likeliest(logits, output.top_logprobs.value_or(0))) {
    pick.top.emplace_back(token, logits[token] - total);
  }
  return pick;
}

}  // namespace halftile
