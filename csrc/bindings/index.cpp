// What an index needs besides searches. Calls on id tables keep the GIL, so they never overlap.
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/common.h"
#include "search/gather.h"
#include "search/id_table.h"
#include "search/tree.h"

namespace halftile::bindings {
namespace {

// A table, with its rows and its removals.
using Versioned = std::tuple<IdTable*, Size, Size>;

IdTable::Version version_of(const Versioned& versioned) {
  const auto [table, rows, removed] = versioned;
  require(table && rows >= 0 && rows <= table->capacity() && removed >= 0 &&
              removed <= std::ssize(table->removals()),
          "a version of the table");
  return {rows, removed};
}

std::span<const std::int64_t> ids_of(nb::handle ids) {
  const Array array(ids);
  require(array.ndim() == 1, "a list of ids");
  return {array.items<const std::int64_t>(array.shape[0]), std::size_t(array.shape[0])};
}

void build_table(IdTable* self, nb::handle ids, Size first_id, Size capacity) {
  require(capacity > 0 && capacity <= Tree::kMaxRows && first_id >= 0, "1 to 2**30 rows");
  const auto* const items =
      ids.is_none() ? nullptr : Array(ids).items<const std::int64_t>(capacity);
  new (self) IdTable(items, first_id, capacity);
}

// Rows are numbered through the tables. Returns how many of the ids are present.
Size find_ids(const std::vector<Versioned>& tables, nb::handle wanted, nb::handle numbers) {
  const auto ids = ids_of(wanted);
  const std::span places(Array(numbers).items<std::int64_t>(ids.size()), ids.size());
  std::ranges::fill(places, -1);
  for (Size offset = 0; const Versioned& table : tables) {
    const IdTable::Version version = version_of(table);
    std::get<0>(table)->find(version, ids, offset, places.data());
    offset += version.rows;
  }
  return std::ssize(places) - std::ranges::count(places, -1);
}

std::vector<Size> remove_ids(const std::vector<Versioned>& tables, nb::handle ids) {
  std::vector<Size> removed;
  for (const Versioned& table : tables) {
    removed.push_back(std::get<0>(table)->remove(version_of(table), ids_of(ids)).removed);
  }
  return removed;
}

void clear_removed(const Versioned& table, nb::handle mask) {
  const auto [rows, removed] = version_of(table);
  bool* const present = Array(mask).items<bool>(rows);
  for (const Size row : std::get<0>(table)->removals().first(removed)) {
    require(row < rows, "a version of the table");
    present[row] = false;
  }
}

void gather(nb::handle data, nb::handle picked, nb::handle out, int threads) {
  const Matrix rows = Array(data).matrix(), to = Array(out).matrix();
  const auto picks = ids_of(picked);
  require(rows.cols > 0 && rows.has_dense_rows(), "dense rows");
  require(std::ranges::all_of(picks, [&](Size row) { return row >= 0 && row < rows.rows; }),
          "rows that exist");
  require(to.dtype == rows.dtype && to.cols == rows.cols && to.rows == std::ssize(picks) &&
              to.has_dense_rows() && to.row_stride == to.cols * size_of(to.dtype),
          "room for the rows");
  char* const memory = Array(out).writable();
  run(threads, [&](Executor& executor) { gather_rows(rows, picks, memory, executor); });
}

}  // namespace

void bind_index(nb::module_& module) {
  nb::class_<IdTable>(module, "IdTable")
      .def("__init__", build_table, nb::arg().none(), nb::arg(), nb::arg(), nb::keep_alive<1, 2>())
      .def_prop_ro("nbytes", &IdTable::bytes);
  module.def("find_ids", find_ids);
  module.def("remove_ids", remove_ids);
  module.def("clear_removed", clear_removed);
  module.def("gather_rows", gather);
}

}  // namespace halftile::bindings
