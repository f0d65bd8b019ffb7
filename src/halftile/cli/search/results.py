"""Each search's answer as a `Result`. Rows are given by number, and by name as well if named."""

from collections.abc import Callable, Sequence

import numpy as np

from halftile.arrays import Array
from halftile.cli.writers import Field, Result
from halftile.search.dbscan import Clusters
from halftile.search.results import Neighbors, Pairs, RadiusNeighbors

Names = Sequence[str] | None


def of_neighbors(found: Neighbors | RadiusNeighbors, query_names: Names, names: Names) -> Result:
    """One row for each neighbour of each query, nearest first."""
    if isinstance(found, RadiusNeighbors):
        offsets = found.offsets
    else:
        offsets = np.arange(0, found.indices.size + 1, found.indices.shape[1])

    def query(rows: Array) -> Array:
        return np.searchsorted(offsets, rows, "right") - 1

    fields = [
        *_rows("query", "query_id", query, query_names),
        Field("rank", lambda rows: rows - offsets[query(rows)] + 1),
        *_rows("neighbor", "neighbor_id", found.indices.take, names),
        Field("distance", found.distances.take),
    ]
    named = {"query_ids": query_names, "ids": names}
    return Result(found.indices.size, fields, found._asdict(), named)


def of_pairs(found: Pairs, names: Names) -> Result:
    """One row for each pair."""
    fields = [
        *_rows("i", "i_id", found.i.take, names),
        *_rows("j", "j_id", found.j.take, names),
        Field("distance", found.distances.take),
    ]
    return Result(len(found.i), fields, found._asdict(), {"ids": names})


def of_clusters(found: Clusters, names: Names) -> Result:
    """One row for each row of the data."""
    fields = [
        *_rows("row", "id", lambda rows: rows, names),
        Field("cluster", found.labels.take),
        Field("core", found.core.view(np.int8).take),
    ]
    return Result(len(found.labels), fields, found._asdict(), {"ids": names})


def _rows(
    title: str, id_title: str, numbers: Callable[[Array], Array], names: Names
) -> list[Field]:
    return [Field(title, numbers), *([] if names is None else [Field(id_title, numbers, names)])]
