// What an index needs besides searches. Calls on id tables keep the GIL, so they never overlap.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings/common.h"
#include "search/gather.h"
#include "search/id_table.h"
#include "search/tree.h"

namespace halftile::bindings {
namespace {

// A table as it was at some moment.
struct IdTableVersion {
  IdTableVersion(std::shared_ptr<IdTable> table, Size rows, Size tombstones)
      : table(std::move(table)), unchecked{rows, tombstones} {}

  IdTable::Version version() const {
    const auto [rows, tombstones] = unchecked;
    require(rows >= 0 && rows <= table->capacity() && tombstones >= 0 &&
                tombstones <= std::ssize(table->tombstones()),
            "a version of the table");
    return unchecked;
  }

  std::shared_ptr<IdTable> table;
  IdTable::Version unchecked;  // a change that is abandoned takes its tombstones back
};

std::span<const std::int64_t> list_of(Array array) {
  require(array.ndim() == 1, "a list of integers");
  return {array.items<const std::int64_t>(array.shape[0]), std::size_t(array.shape[0])};
}

std::span<const std::int64_t> rows_among(Array array, Size count) {
  const auto rows = list_of(array);
  require(std::ranges::all_of(rows, [&](Size row) { return row >= 0 && row < count; }),
          "rows that exist");
  return rows;
}

void build_table(IdTable* self, std::optional<Array> ids, Size first_id, Size capacity) {
  require(capacity > 0 && capacity <= Tree::kMaxRows && first_id >= 0, "1 to 2**30 rows");
  new (self) IdTable(ids ? ids->items<const std::int64_t>(capacity) : nullptr, first_id, capacity);
}

// Rows are numbered through the tables. Returns how many of the ids are present.
Size find_ids(const std::vector<IdTableVersion>& tables, Array wanted, Array numbers) {
  const auto ids = list_of(wanted);
  const std::span places(numbers.items<std::int64_t>(ids.size()), ids.size());
  std::ranges::fill(places, -1);
  for (Size offset = 0; const IdTableVersion& each : tables) {
    each.table->find(each.version(), ids, offset, places.data());
    offset += each.version().rows;
  }
  return std::ssize(places) - std::ranges::count(places, -1);
}

std::vector<IdTableVersion> remove_ids(std::vector<IdTableVersion> tables, Array ids) {
  for (IdTableVersion& each : tables) {
    each.unchecked = each.table->remove(each.version(), list_of(ids));
  }
  return tables;
}

void clear_tombstones(const IdTableVersion& self, Array mask) {
  const auto [rows, tombstones] = self.version();
  bool* const present = mask.items<bool>(rows);
  for (const Size row : self.table->tombstones().first(tombstones)) {
    require(row < rows, "a version of the table");
    present[row] = false;
  }
}

void gather(Array data, Array picked, Array out, Array placed, int threads) {
  const Matrix rows = data.matrix(), to = out.matrix();
  const auto picks = rows_among(picked, rows.rows), places = rows_among(placed, to.rows);
  require(rows.cols > 0 && rows.has_dense_rows(), "dense rows");
  require(to.dtype == rows.dtype && to.cols == rows.cols && places.size() == picks.size() &&
              to.has_dense_rows() && to.row_stride == to.cols * size_of(to.dtype),
          "room for the rows");
  char* const memory = out.writable();
  run(threads, [&](Executor& executor) { gather_rows(rows, picks, memory, places, executor); });
}

}  // namespace

void bind_index(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<IdTable>(module, "IdTable")
      .def("__init__", build_table, "ids"_a.none(), "first_id"_a, "capacity"_a,
           nb::keep_alive<1, 2>())
      .def_prop_ro("nbytes", &IdTable::bytes);
  nb::class_<IdTableVersion>(module, "IdTableVersion")
      .def(nb::init<std::shared_ptr<IdTable>, Size, Size>(), "table"_a, nb::kw_only(), "rows"_a,
           "tombstones"_a)
      .def_prop_ro(
          "table", [](const IdTableVersion& self) { return self.table; }, nb::rv_policy::automatic)
      .def_prop_ro("rows", [](const IdTableVersion& self) { return self.unchecked.rows; })
      .def_prop_ro("tombstones",
                   [](const IdTableVersion& self) { return self.unchecked.tombstones; })
      .def("clear_tombstones", clear_tombstones, "present"_a);
  module.def("find_ids", find_ids, "tables"_a, "ids"_a, "numbers"_a);
  module.def("remove_ids", remove_ids, "tables"_a, "ids"_a);
  module.def("gather_rows", gather, "rows"_a, nb::kw_only(), "picks"_a, "out"_a, "places"_a,
             "threads"_a);
}

}  // namespace halftile::bindings
