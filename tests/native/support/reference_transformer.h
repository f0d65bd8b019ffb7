// A transformer in float64, a token at a time. Every activation is taken to be SiLU.
#pragma once

#include <span>

#include "models/transformer.h"

namespace halftile::test {

using Rows = std::vector<std::vector<double>>;

std::vector<double> reference_linear(const Linear& linear, const std::vector<double>& x);
Rows reference_states(const Transformer& model, std::span<const Token> tokens);

}  // namespace halftile::test
