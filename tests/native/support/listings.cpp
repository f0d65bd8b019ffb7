#include "support/listings.h"

#include <cinttypes>
#include <cstdio>

#include "search/dbscan.h"
#include "search/nearest.h"
#include "support/search_rows.h"

namespace halftile::test {
namespace {

void print_entry(const auto& kernel, const char* role, int a_levels, int b_levels, int b_bits) {
  const auto type = [](Dtype dtype) {
    return dtype == Dtype::float32 ? "float32" : dtype == Dtype::bfloat16 ? "bfloat16" : "int8";
  };
  std::string needs;
  for (const std::string& name : feature_names(kernel.needs)) {
    needs += (needs.empty() ? "\"" : ", \"") + name + '"';
  }
  std::printf(R"({"role": "%s", "name": "%s", "isa": "%s", "needs": [%s], "a": "%s", "b": "%s", )"
              R"("mr": %d, "nr": %d, "k_step": %d, "a_levels": %d, "b_levels": %d, "b_bits": %d})"
              "\n",
              role, kernel.name, kernel.isa, needs.c_str(), type(kernel.a), type(kernel.b),
              kernel.mr, kernel.nr, kernel.k_step, a_levels, b_levels, b_bits);
}

// FNV-1a.
class Hash {
 public:
  template <class T>
  void add(const T* items, Size count) {
    const auto* bytes = reinterpret_cast<const unsigned char*>(items);
    for (Size i = 0; i < count * Size{sizeof(T)}; ++i) state_ = (state_ ^ bytes[i]) * 0x100000001b3;
  }
  std::uint64_t value() const { return state_; }

 private:
  std::uint64_t state_ = 0xcbf29ce484222325;
};

std::uint64_t search(const Filter& filter, MetricType metric, const Matrix& rows) {
  constexpr Size kQueries = 20, kNeighbours = 7;
  Executor executor(1);
  const Segment segment(rows, metric, filter, executor);
  const Segment* const segments[] = {&segment};
  const Matrix queries = rows.block(0, 0, kQueries, rows.cols);
  Hash hash;

  std::vector<double> values(kQueries * kNeighbours);
  std::vector<std::int64_t> ids(values.size());
  find_nearest(segments, {queries, kNeighbours, values.data(), ids.data()}, executor);
  hash.add(values.data(), values.size());
  hash.add(ids.data(), ids.size());

  const double radius = values[kNeighbours - 1];  // so a pair lies exactly on it
  const Matches matches =
      find_within(segments, queries, -1, Radius(segment.metric, radius, false), executor);
  hash.add(matches.values.begin(), matches.values.size());
  hash.add(matches.ids.begin(), matches.ids.size());

  if (metric != MetricType::dot) {
    std::vector<std::int64_t> labels(rows.rows);
    const Guarded core(rows.rows);
    dbscan(segment, {radius, 7, nullptr, labels.data(), reinterpret_cast<bool*>(core.data())},
           executor);
    hash.add(labels.data(), labels.size());
    hash.add(core.data(), core.size());
  }
  return hash.value();
}

}  // namespace

void list_kernels() {
  for (const Multiplier& kernel : multipliers()) print_entry(kernel, "matmul", 0, 0, 0);
  for (const Filter& kernel : filters()) {
    print_entry(kernel, "filter", kernel.a_levels, kernel.b_levels, kernel.b_bits);
  }
}

void list_searches() {
  constexpr Size kWidths[] = {5, 16, 37, 70, 99};
  Random random;
  int number = 0;
  for (MetricType metric :
       {MetricType::euclidean, MetricType::sqeuclidean, MetricType::cosine, MetricType::dot}) {
    for (Dtype dtype : kStoredTypes) {
      const Size columns = kWidths[number++ % std::size(kWidths)];
      const SearchRows rows(90, columns, dtype, Edge::back,
                            [&](Size, Size) { return random.signed_unit(); });
      for (const Filter& filter : filters()) {
        if (!filter.fallback_reason.empty()) continue;
        std::printf("metric %d, type %d, %td columns: %016" PRIx64 "\n", static_cast<int>(metric),
                    static_cast<int>(dtype), columns, search(filter, metric, rows.view()));
      }
    }
  }
}

}  // namespace halftile::test
