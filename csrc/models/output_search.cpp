#include "models/output_search.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "gemm/convert.h"
#include "gemm/plan.h"

namespace halftile {
namespace {

constexpr Size kPartBytes = 16 << 20;  // in float32, while it is being packed
constexpr Size kRowsPerTask = 64;

// The panels that are made true first. Their best logits are what the others must be able to beat.
constexpr Size kLeadingPanels = 4;
constexpr Size kLargestTopK = 64;

constexpr float kRuledOut = -std::numeric_limits<float>::infinity();

double dot(std::span<const float> a, std::span<const float> b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                               std::multiplies<double>());
}

double length_of(std::span<const float> x) { return std::sqrt(dot(x, x)); }

// The mean of a sample of the rows. Any vector would be correct.
std::vector<float> centre_of(const PackedWeight& weight) {
  const Size count = std::min<Size>(weight.rows(), 256);
  std::vector<float> centre(weight.cols()), row(weight.cols());
  for (Size i = 0; i < count; ++i) {
    weight.read_row(i * weight.rows() / count, row.data());
    for (Size k = 0; k < weight.cols(); ++k) centre[k] += row[k] / count;
  }
  return centre;
}

// A bound on one product's own error, relative to the lengths of its operands. It covers a state in
// two terms of at least 63 levels each, and float32 sums that need not round to nearest.
double product_error(Size depth) {
  return std::sqrt(depth + kRotationBlock) / (4 * 63 * 63) + (depth + 64) * 0x1p-22;
}

// How many of the largest logits a choice depends on.
Size depth_of(const Sampling& sampling) { return sampling.temperature == 0 ? 1 : sampling.top_k; }

template <class Lists, class Projection = std::identity>
std::vector<Size> union_of(const Lists& lists, Projection panels = {}) {
  std::vector<Size> all;
  for (const auto& list : lists) std::ranges::copy(std::invoke(panels, list), back_inserter(all));
  std::ranges::sort(all);
  all.erase(std::ranges::unique(all).begin(), all.end());
  return all;
}

}  // namespace

OutputSearch::OutputSearch(const PackedWeight& weight, const Settings& settings, Executor& executor)
    : settings_(settings),
      routines_(model_routines(weight.panels().routines())),
      nr_(weight.panels().layout().nr),
      centre_(centre_of(weight)),
      radii_(weight.rows()) {
  settings_.tuning = Tuning::off;  // a few panels would mislead the tuner about the whole product
  const Size cols = weight.cols();
  const Size part_rows =
      std::min(round_up(kPartBytes / (4 * cols) + 1, kRowsPerTask), weight.rows());
  const double centre_length = length_of(centre_), error = product_error(cols);
  const Buffer buffer(4 * part_rows * cols);
  float* const rows = buffer.data<float>();

  for (Size first = 0; first < weight.rows(); first += part_rows) {
    const Size count = std::min(part_rows, weight.rows() - first);
    executor.run_ranges(count, kRowsPerTask, [&](Size begin, Size end, const Worker&) {
      weight.read_rows(first + begin, end - begin, rows + begin * cols);
      for (Size n = begin; n < end; ++n) {
        for (Size k = 0; k < cols; ++k) rows[n * cols + k] -= centre_[k];
      }
    });
    const Matrix centred{buffer.data(), Dtype::float32, count, cols, 4 * cols, 4};
    const PackedWeight& part = *parts_.emplace_back(
        std::make_unique<PackedWeight>(centred, Format::int4, settings, executor));
    executor.run_ranges(count, kRowsPerTask, [&](Size begin, Size end, const Worker&) {
      std::vector<float> kept((end - begin) * cols);
      part.read_rows(begin, end - begin, kept.data());
      for (Size n = begin; n < end; ++n) {
        const std::span row(rows + n * cols, cols), lost(&kept[(n - begin) * cols], cols);
        for (Size k = 0; k < cols; ++k) lost[k] -= row[k];
        const double residual = length_of(lost);
        radii_[first + n] = residual + 2 * error * (length_of(row) + residual + centre_length);
      }
    });
  }
}

bool OutputSearch::serves(const Output& output) {
  const Size depth = depth_of(*output.sampling);
  return depth > 0 && depth <= kLargestTopK && !output.wants_logprobs();
}

Size OutputSearch::bytes() const {
  Size sum = sizeof(float) * (radii_.size() + centre_.size());
  for (const auto& part : parts_) sum += part->bytes();
  return sum;
}

std::vector<OutputSearch::Lead> OutputSearch::estimate(const Call& call, Executor& executor) const {
  Problem product = call.product;
  product.row_terms = 2;
  for (const auto& part : parts_) {
    product.b[0] = part->operand();
    multiply(product, settings_, executor);
    product.out += part->rows() * sizeof(float);
  }

  std::vector<Lead> leads(call.outputs.size());
  executor.run(std::ssize(leads), [&](Size i, const Worker&) {
    const Output& output = call.outputs[i];
    const std::span<float> logits = output.logits;
    std::vector<float> state(centre_.size());
    copy_rows(product.a.block(i, 0, 1, product.k()), Dtype::float32,
              reinterpret_cast<char*>(state.data()), 0, parts_[0]->panels().routines());
    const float shared = dot(state, centre_);
    for (float& logit : logits) logit += shared;
    apply_mask(logits, output);

    std::vector<std::pair<float, Size>> tops(ceil_div(std::ssize(logits), nr_));
    for (Size p = 0; p < std::ssize(tops); ++p) {
      const std::span<float> panel = panel_of(logits, p);
      tops[p] = {routines_.largest(panel.data(), std::ssize(panel)), p};
    }
    const Size wanted = serves(output) ? depth_of(*output.sampling) : 0;
    const auto end = tops.begin() + std::min(std::max(wanted, kLeadingPanels), std::ssize(tops));
    std::ranges::partial_sort(tops, end, std::greater());
    for (auto top = tops.begin(); top != end; ++top) leads[i].panels.push_back(top->second);
    leads[i].length = length_of(state);
  });
  make_true(call, union_of(leads, &Lead::panels), executor);
  return leads;
}

// The panels in which a token's upper bound reaches the true logits that its choice depends on.
OutputSearch::Panels OutputSearch::contenders(const Output& output, const Lead& lead,
                                              float soft_cap) const {
  const std::span<float> logits = output.logits;
  std::vector<float> bounds(logits.size(), kRuledOut);
  const auto adjust_bounds = [&](float slack) {
    if (soft_cap != 0) {
      routines_.soft_cap(bounds.data(), std::ssize(bounds), soft_cap);
      for (float& bound : bounds) bound += slack * soft_cap;  // it is monotonic only to rounding
    }
    adjust(bounds, output);
  };
  for (const Size p : lead.panels) std::ranges::copy(panel_of(logits, p), &bounds[p * nr_]);
  adjust_bounds(0);
  std::vector<float> known;
  for (const Size p : lead.panels) std::ranges::copy(panel_of(bounds, p), back_inserter(known));
  const float floor = kth_largest(known, depth_of(*output.sampling));

  // A bound that is not a number proves nothing, so it counts as infinite.
  for (Size n = 0; n < std::ssize(bounds); ++n) {
    const float bound = logits[n] + lead.length * radii_[n];
    bounds[n] = bound == bound ? bound : -kRuledOut;
  }
  adjust_bounds(0x1p-18f);
  Panels panels;
  for (Size p = 0; p * nr_ < std::ssize(bounds); ++p) {
    const std::span<float> panel = panel_of(bounds, p);
    const float top = routines_.largest(panel.data(), std::ssize(panel));
    if (top >= floor && top != kRuledOut) panels.push_back(p);
  }
  return panels;
}

void OutputSearch::make_true(const Call& call, const Panels& panels, Executor& executor) const {
  if (panels.empty()) return;
  Problem product = call.product;
  product.only_panels = panels;
  multiply(product, settings_, executor);
}

void OutputSearch::guess(const Call& call, Executor& executor) const { estimate(call, executor); }

void OutputSearch::find(const Call& call, Executor& executor) const {
  const std::vector<Lead> leads = estimate(call, executor);
  std::vector<Panels> each(leads.size());
  executor.run(std::ssize(leads), [&](Size i, const Worker&) {
    each[i] = contenders(call.outputs[i], leads[i], call.soft_cap);
  });
  Panels rest;
  std::ranges::set_difference(union_of(each), union_of(leads, &Lead::panels), back_inserter(rest));
  make_true(call, rest, executor);
}

}  // namespace halftile
