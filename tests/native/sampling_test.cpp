#include "models/sampling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "models/kv_cache.h"
#include "support/coverage.h"
#include "support/random.h"

namespace halftile::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Calls body(routines, logits, random) with sizes that end anywhere in a vector and a mask's word.
void for_each_row(const auto& body) {
  for_each_routines(multipliers(), [&](const MatmulRoutines& beside) {
    Random random;
    for (Size count : {1, 2, 31, 32, 33, 100}) {
      CAPTURE(count);
      std::vector<float> logits(count);
      for (float& logit : logits) logit = random.between(-24, 24) / 8.0f;  // exact, and with ties
      body(model_routines(beside), logits, random);
    }
  });
}

Pick choose_from(std::vector<float> logits, Output output, const ModelRoutines& routines) {
  output.logits = logits;
  return choose(output, routines);
}

std::vector<Token> ranked(const std::vector<float>& logits) {
  std::vector<Token> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::sort(tokens, {}, [&](Token token) { return std::pair(-logits[token], token); });
  return tokens;
}

TEST_SUITE_BEGIN("sampling");

TEST_CASE("the adjustments are the bias, the penalties, the early end and the mask") {
  for_each_row([](const ModelRoutines& routines, std::vector<float> logits, Random& random) {
    const Size count = std::ssize(logits);
    const auto any_token = [&] { return static_cast<Token>(random.between(0, count - 1)); };
    std::vector<Token> history(20);
    std::ranges::generate(history, any_token);
    std::vector<std::uint32_t> mask(ceil_div(count, 32));
    for (std::uint32_t& word : mask) word = random.between(0, 3) ? random.bits() : 0;
    const Token biased = any_token(), end = any_token();
    const Sampling sampling{.repetition_penalty = 2,
                            .presence_penalty = 0.5,
                            .frequency_penalty = 0.25,
                            .logit_bias = {{biased, 3}},
                            .prompt_length = 8,
                            .min_new_tokens = random.between(12, 13),
                            .end_tokens = {end}};

    std::vector<float> expected = logits;
    for (Token token = 0; token < count; ++token) {
      float& x = expected[token];
      if (token == biased) x += 3;
      if (std::ranges::count(history, token)) x *= x < 0 ? 2 : 0.5;
      if (const Size n = std::count(history.begin() + 8, history.end(), token)) x -= 0.5 + n * 0.25;
      if (token == end && sampling.min_new_tokens == 13) x = -kInfinity;
      if (!(mask[token / 32] >> token % 32 & 1)) x = -kInfinity;
    }
    const Output output{{}, &sampling, history, mask};
    const Token best = ranked(expected)[0];
    CHECK(choose_from(logits, output, routines).token.value_or(-1) ==
          (expected[best] == -kInfinity ? -1 : best));
    adjust(logits, output);
    CHECK(logits == expected);
  });
}

TEST_CASE("draws follow the softmax of the tokens that the filters keep") {
  const std::vector<float> logits = {0, 2, -1, 1.5, 1, -30, 0.5};
  struct Case {
    Sampling sampling;
    Size kept;
  };
  // At this temperature the likeliest have the shares 0.48, 0.26, 0.14, 0.07, 0.04 and 0.01.
  const double temperature = 0.8;
  const Case cases[] = {{{}, 7},
                        {{.top_k = 2}, 2},
                        {{.top_p = 0.8}, 3},
                        {{.min_p = 0.1}, 4},
                        {{.top_k = 3, .top_p = 0.8}, 2},
                        {{.min_p = 1}, 1}};
  for_each_routines(multipliers(), [&](const MatmulRoutines& beside) {
    for (Case each : cases) {
      each.sampling.temperature = temperature;
      const Size draws = 500;
      std::vector<Size> counts(logits.size());
      for (; each.sampling.seed < draws; ++each.sampling.seed) {
        const Output output{{}, &each.sampling, {}};
        ++counts[choose_from(logits, output, model_routines(beside)).token.value()];
      }
      const std::vector<Token> order = ranked(logits);
      double total = 0;
      for (Size i = 0; i < each.kept; ++i) total += std::exp(logits[order[i]] / temperature);
      for (Size i = 0; i < std::ssize(order); ++i) {
        const double p = i < each.kept ? std::exp(logits[order[i]] / temperature) / total : 0;
        CHECK(std::abs(counts[order[i]] - draws * p) <= 4 * std::sqrt(draws * p * (1 - p)));
      }
    }
  });
}

TEST_CASE("log-probabilities are those of the logits before any adjustment") {
  for_each_row([](const ModelRoutines& routines, const std::vector<float>& logits, Random&) {
    double total = 0;
    for (const double logit : logits) total += std::exp(logit);
    const auto check = [&](Token token, double logprob) {
      CHECK(std::abs(logprob - std::log(std::exp(double{logits[token]}) / total)) < 1e-13);
    };
    const Token last = static_cast<Token>(logits.size() - 1);
    const Sampling sampling{.temperature = 0.5, .logit_bias = {{last, 100}}};
    const Pick pick = choose_from(logits, {{}, &sampling, {}, {}, {}, 5}, routines);
    CHECK(pick.token.value() == last);
    check(last, pick.logprob);
    REQUIRE(pick.top.size() == std::min<std::size_t>(5, logits.size()));
    for (Size i = 0; i < std::ssize(pick.top); ++i) {
      CHECK(pick.top[i].first == ranked(logits)[i]);
      check(pick.top[i].first, pick.top[i].second);
    }
    check(0, choose_from(logits, {{}, &sampling, {}, {}, 0}, routines).logprob);
  });
}

TEST_CASE("logits that are not finite give no token") {
  for_each_row([](const ModelRoutines& routines, std::vector<float> logits, Random&) {
    for (const float value : {kInfinity, -kInfinity, std::nanf("")}) {
      std::ranges::fill(logits, value);
      const Sampling sampling{.temperature = 1, .top_p = 0.5};
      CHECK(!choose_from(logits, {{}, &sampling, {}}, routines).token.has_value());
      CHECK(!choose_from(logits, {{}, &sampling, {}, {}, 0}, routines).token.has_value());
    }
  });
}

TEST_CASE("a block of the KV cache is shared until it is written") {
  const Size block = KvCache::kBlock;
  KvCache first(64);
  first.reserve(0, 3 * block);
  for (char* memory : first.blocks()) std::fill_n(memory, 64, 'a');

  KvCache second = first.prefix(block + 5);
  CHECK(second.missing(block + 5, 2 * block + 1) == 2);
  second.reserve(block + 5, 2 * block + 1);
  CHECK(second.capacity() == 3 * block);
  CHECK(static_cast<bool>(second.blocks()[0] == first.blocks()[0]));
  CHECK(std::count(second.blocks()[1], second.blocks()[1] + 64, 'a') == 64);
  second.blocks()[1][0] = 'b';
  CHECK(first.blocks()[1][0] == 'a');

  CHECK(second.missing(5, block) == 1);
  first = first.prefix(0);
  CHECK(second.missing(5, block) == 0);
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
