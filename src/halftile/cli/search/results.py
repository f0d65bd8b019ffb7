"""Each search's answer as a `Result`. A row is given by its number, and then by any labels."""

from collections.abc import Callable

import numpy as np

from halftile.arrays import Array
from halftile.io.readers.vectors import Labels
from halftile.io.writers import Field, Result
from halftile.search.results import Neighbors, Pairs, RadiusNeighbors


def of_neighbors(found: Neighbors | RadiusNeighbors, queries: Labels, data: Labels) -> Result:
    """One row for each neighbour of each query, nearest first."""
    if isinstance(found, RadiusNeighbors):
        offsets = found.offsets
    else:
        offsets = np.arange(0, found.indices.size + 1, found.indices.shape[1])

    def query(rows: Array) -> Array:
        return np.searchsorted(offsets, rows, "right") - 1

    fields = [
        *_rows("query", "query_", query, queries),
        Field("rank", lambda rows: rows - offsets[query(rows)] + 1),
        *_rows("neighbor", "neighbor_", found.indices.take, data),
        Field("distance", found.distances.take),
    ]
    arrays = [*found._asdict().items(), *_arrays(queries, "query_ids", "query_"), *_arrays(data)]
    return Result(found.indices.size, fields, arrays)


def of_pairs(found: Pairs, data: Labels) -> Result:
    """One row for each pair."""
    fields = [
        *_rows("i", "i_", found.i.take, data),
        *_rows("j", "j_", found.j.take, data),
        Field("distance", found.distances.take),
    ]
    return Result(len(found.i), fields, [*found._asdict().items(), *_arrays(data)])


def of_groups(rows: Array, groups: Array, keep: Array, data: Labels) -> Result:
    """One row for each of the data's `rows` that is in a group."""
    fields = [
        *_rows("row", "", rows.take, data),
        Field("group", groups.take),
        Field("keep", keep.view(np.int8).take),
    ]
    arrays = [("rows", rows), ("groups", groups), ("keep", keep), *_arrays(data)]
    return Result(len(rows), fields, arrays)


def of_clusters(arrays: dict[str, Array], columns: dict[str, Array], data: Labels) -> Result:
    """One row for each row of the data: its entry in ``arrays["labels"]``, then the `columns`."""
    fields = [
        *_rows("row", "", lambda rows: rows, data),
        Field("cluster", arrays["labels"].take),
        *(Field(title, values.take) for title, values in columns.items()),
    ]
    return Result(len(arrays["labels"]), fields, [*arrays.items(), *_arrays(data)])


def _rows(
    title: str, prefix: str, numbers: Callable[[Array], Array], labels: Labels
) -> list[Field]:
    named = [] if labels.names is None else [Field(f"{prefix}id", numbers, labels.names)]
    carried = [Field(prefix + t, numbers, cells, True) for t, cells in labels.carried.items()]
    return [Field(title, numbers), *named, *carried]


def _arrays(labels: Labels, key: str = "ids", prefix: str = "data_") -> list[tuple[str, Array]]:
    named = [] if labels.names is None else [(key, labels.names)]
    return named + [(prefix + title, cells) for title, cells in labels.carried.items()]
