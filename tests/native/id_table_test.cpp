// The id table against a map, through a history whose earlier versions must all stay readable.
#include "search/id_table.h"

#include <doctest.h>

#include <map>

#include "support/random.h"

namespace halftile::test {
namespace {

struct Snapshot {
  IdTable::Version version;
  std::map<std::int64_t, Size> rows;  // by id
};

void require_holds(IdTable& table, const Snapshot& snapshot, const std::vector<std::int64_t>& ids) {
  constexpr Size kOffset = 1000;
  std::vector<std::int64_t> places(ids.size(), -1), expected;
  table.find(snapshot.version, ids, kOffset, places.data());
  for (const std::int64_t id : ids) {
    expected.push_back(snapshot.rows.contains(id) ? kOffset + snapshot.rows.at(id) : -1);
  }
  REQUIRE(places == expected);
}

Snapshot without(IdTable& table, Snapshot snapshot, const std::vector<std::int64_t>& ids) {
  snapshot.version = table.remove(snapshot.version, ids);
  for (const std::int64_t id : ids) snapshot.rows.erase(id);
  REQUIRE(snapshot.version.rows - snapshot.version.tombstones == std::ssize(snapshot.rows));
  return snapshot;
}

TEST_SUITE_BEGIN("id_table");

TEST_CASE("every version keeps its rows, whatever is added, removed or abandoned later") {
  std::vector<std::int64_t> pool{INT64_MIN, INT64_MAX, -1};
  for (std::int64_t i = 0; i < 40; ++i) pool.push_back(i << 57), pool.push_back(i + 1);
  Random random;
  for (const Size capacity : {1, 2, 30, 200}) {
    std::vector<std::int64_t> ids(capacity);
    IdTable table(ids.data(), 0, capacity);
    std::vector<Snapshot> history(1);
    while (history.back().version.rows < capacity) {
      Snapshot next = history.back();
      const std::int64_t id = random.pick(pool);
      if (random.coin()) without(table, next, {random.pick(pool), random.pick(pool)});
      next = without(table, next, {id, random.pick(pool), id});
      ids[next.version.rows] = id;
      next.rows[id] = next.version.rows++;
      history.push_back(next);
      require_holds(table, next, pool);
    }
    for (const Snapshot& snapshot : history) require_holds(table, snapshot, pool);
  }
}

TEST_CASE("without ids, the rows count from the first id") {
  IdTable table(nullptr, 5, 3);
  const std::vector<std::int64_t> ids{INT64_MIN, -1, 4, 5, 6, 7, 8, INT64_MAX};
  const Snapshot whole{{3, 0}, {{5, 0}, {6, 1}, {7, 2}}};
  require_holds(table, without(table, whole, {6, 8, INT64_MIN}), ids);
  require_holds(table, whole, ids);
  require_holds(table, without(table, whole, ids), ids);
}

TEST_SUITE_END();

}  // namespace
}  // namespace halftile::test
