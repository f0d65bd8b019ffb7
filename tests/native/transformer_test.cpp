// Whole transformers of each kind against plain loops in float64, under both heads.
#include <cmath>
#include <numeric>

#include "models/lm_head.h"
#include "models/pooling_head.h"
#include "support/coverage.h"
#include "support/random_transformer.h"
#include "support/reference_transformer.h"

namespace halftile::test {
namespace {

using Kind = RandomTransformer::Kind;

// The values are near 1, and about a hundred roundings lie on the way of each. Their errors add up
// as a random walk's steps do.
double tolerance(Format format) {
  return format == Format::float32 ? 100 * 0x1p-23
                                   : 30 * (format == Format::int8 ? 0x1p-6 : 0x1p-8);
}

// Calls body(settings, format) with each instruction set as the highest, in each mode of a model.
void for_each_arithmetic(const auto& body) {
  int level = -1;
  for_each_real_kernel([&](const Multiplier& kernel) {
    if (std::exchange(level, kernel.level) == kernel.level) return;
    for (const Format format : {Format::float32, Format::bfloat16, Format::int8}) {
      INFO("format ", static_cast<int>(format));
      body(Settings{.tuning = Tuning::off, .max_isa = level}, format);
    }
  });
}

std::vector<Token> some_tokens(Size count) {
  std::vector<Token> tokens(count);
  for (Size i = 0; i < count; ++i) tokens[i] = (i * i + 3 * i) % RandomTransformer::kVocabulary;
  return tokens;
}

void check_close(std::span<const float> values, const std::vector<double>& expected, double error) {
  REQUIRE(values.size() == expected.size());
  double worst = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double own = std::abs(values[i] - expected[i]);
    if (!(own <= worst)) worst = own;
  }
  CHECK(worst <= error);
}

TEST_SUITE_BEGIN("transformer");

TEST_CASE("pooled vectors are the reference's, and the same alone as among other texts") {
  for_each_arithmetic([](const Settings& settings, Format format) {
    Executor team(3), alone(1);
    for (const auto& [kind, pooling] :
         {std::pair{Kind::bert, Pooling::cls}, std::pair{Kind::modernbert, Pooling::mean},
          std::pair{Kind::llama, Pooling::lasttoken}}) {
      INFO("kind ", static_cast<int>(kind));
      const PoolingHead head{RandomTransformer(settings, format).make(kind), {pooling}};
      const std::vector<Token> tokens = some_tokens(41);
      const std::vector<std::int32_t> lengths = {1, 35, 5};
      std::vector<float> together(3 * head.columns()), one(head.columns());
      head.encode({tokens, lengths}, together.data(), team);

      for (Size text = 0, first = 0; text < 3; first += lengths[text++]) {
        const auto own = std::span(tokens).subspan(first, lengths[text]);
        head.encode({own, std::span(lengths).subspan(text, 1)}, one.data(), alone);
        CHECK(std::equal(one.begin(), one.end(), together.begin() + text * head.columns()));

        const Rows states = reference_states(head.body, own);
        std::vector<double> expected = pooling == Pooling::cls ? states.front() : states.back();
        for (Size j = 0; pooling == Pooling::mean && j < head.columns(); ++j) {
          expected[j] = 0;
          for (const auto& state : states) expected[j] += state[j] / lengths[text];
        }
        check_close(one, expected, tolerance(format));
      }
    }
  });
}

TEST_CASE("logits are the reference's, however a sequence is cut into steps") {
  for_each_arithmetic([](const Settings& settings, Format format) {
    Executor team(3), alone(1);
    for (const Kind kind : {Kind::llama, Kind::gemma4}) {
      INFO("kind ", static_cast<int>(kind));
      RandomTransformer maker(settings, format);
      const Linear output =
          maker.linear(RandomTransformer::kVocabulary, RandomTransformer::kHidden);
      const LmHead model(maker.make(kind), output.weight, {});
      const std::vector<Token> tokens = some_tokens(36);
      const auto last_logits = [&](std::initializer_list<Size> ends, Executor& executor) {
        KvCache cache = model.new_cache();
        std::vector<float> logits(model.vocabulary());
        for (Size first = 0; const Size end : ends) {
          const Sequence sequence{&cache, std::span(tokens).first(end), first, end == 36};
          model.logits({&sequence, 1}, logits.data(), executor);
          first = end;
        }
        return logits;
      };
      const std::vector<float> whole = last_logits({36}, team);
      CHECK(whole == last_logits({3, 35, 36}, alone));
      check_close(whole, reference_linear(output, reference_states(model.body, tokens).back()),
                  tolerance(format));
    }
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
