#include "search/screen.h"

#include <optional>

namespace halftile {

Screen::Screen(const Segment& segment, const Projection& fitted, double most_marked,
               Executor& executor)
    : projection(fitted),
      most_marked(most_marked),
      quantized(segment.filter, projection.to, segment.positions()) {
  const std::vector<int> leaves = segment.tree.leaves();
  executor.run(std::ssize(leaves), [&](Size task, const Worker&) {
    const Node& leaf = segment.tree.nodes[leaves[task]];
    Points points(segment.metric, 1);
    Projector projector(projection, leaf.rows);
    quantized.fill(leaf, [&](Size position, char* to) {
      const Size i = (position - leaf.begin) % Projector::kBatch;
      const auto row = [&](Size ahead) -> const Point& {
        segment.read(position + ahead, points[0]);
        return points[0];
      };
      if (i == 0) projector.project(std::min(Projector::kBatch, leaf.end - position), row);
      return projector.round_row(i, to);
    });
  });
}

namespace {

// A point's image, and how far its codes may be from that.
struct Image {
  std::vector<double> values;
  double error;
};

Image image_of(const Point& point, const Projection& projection, Projector& projector) {
  projector.project(1, [&](Size) -> const Point& { return point; });
  Image image{{projector.image(0), projector.image(0) + projection.to.columns()}, 0};
  std::vector<float> codes(projection.to.padded());
  const QueryTerms terms = projector.round_query(0, reinterpret_cast<char*>(codes.data()));
  image.error = terms.square == kInfinity ? kInfinity : terms.error;
  return image;
}

}  // namespace

double share_met(const Segment& segment, const Projection* projection, const Matrix& queries,
                 std::span<const double> limits) {
  constexpr Size kPanels = 48;
  const Metric& metric = segment.metric;
  Points points(metric, queries.rows), row(metric, 1);
  std::optional<Projector> projector;
  if (projection) projector.emplace(*projection, 1);
  std::vector<Image> asked, held;
  for (Size q = 0; q < queries.rows; ++q) {
    metric.read(queries, q, points[q]);
    if (projection) asked.push_back(image_of(points[q], *projection, *projector));
  }
  const auto passes = [&](Size q) {
    const auto squared = metric.routines().rows[static_cast<int>(Dtype::float64)].squared_distance;
    const double reach = segment.margins.distance_at(limits[q]) / projection->unit();
    return std::ranges::any_of(held, [&](const Image& image) {
      const char* values = reinterpret_cast<const char*>(image.values.data());
      const double square = squared(asked[q].values.data(), values, projection->to.columns());
      return std::sqrt(square) <= reach + asked[q].error + image.error;
    });
  };

  const std::vector<int> leaves = segment.tree.leaves();
  Size met = 0;
  for (Size i = 0; i < kPanels; ++i) {
    const int index = leaves[sample_at(i, kPanels, std::ssize(leaves))];
    const Node& leaf = segment.tree.nodes[index];
    const Size nr = segment.filter.nr, first = leaf.begin + i % ceil_div(leaf.rows, nr) * nr;
    held.clear();
    for (Size at = first; projection && at < std::min<Size>(first + nr, leaf.end); ++at) {
      segment.read(at, row[0]);
      held.push_back(image_of(row[0], *projection, *projector));
    }
    for (Size q = 0; q < queries.rows; ++q) {
      const bool reaches =
          segment.tree.is_flat() || metric.box_cost(points[q], segment.box(index)) <= limits[q];
      met += reaches && (!projection || passes(q));
    }
  }
  return 1.0 * met / (kPanels * queries.rows);
}

}  // namespace halftile
