"""Check before a search that its answer exists and fits in memory."""

import numpy as np

import halftile as ht
from halftile import system
from halftile.arrays import Array
from halftile.io.errors import CommandError
from halftile.io.messages import counted
from halftile.io.readers.vectors import Vectors
from halftile.search import inputs
from halftile.search.limits import Where

_NEIGHBOR_BYTES = 16
_MATCH_BYTES = 32  # A match is 24 bytes while it is being sorted, and the estimate may be low.
_SAMPLE = 1000
_SAMPLE_MATCHES = 1 << 22


def check_neighbors(k: int, rows: int, queries: int | None, source: object) -> None:
    """Check k against the rows of `source`. With no queries, each row is one."""
    if k > rows - (queries is None):
        besides = ", and each leaves itself out" if queries is None else ""
        raise CommandError(f"-k is {k:,}, but {source} has {counted(rows, 'row')}{besides}")
    require_neighbors(k, queries or rows, "queries", "lower -k, or split the queries")


def require_neighbors(k: int, count: int, noun: str, remedy: str) -> None:
    """Check the room for k neighbours of each of `count` rows or queries."""
    what = f"{k:,} neighbours for each of {count:,} {noun}"
    system.require_memory(_NEIGHBOR_BYTES * k * count, what, remedy)


def check_filter(data: Vectors, *, dense: bool = False) -> None:
    """Check the room for the filter's copy, and for one that makes the rows readable or `dense`."""
    rows = data.rows
    is_ready = inputs.is_readable(rows) and (rows.flags.c_contiguous or not dense)
    converted = 0 if is_ready else inputs.stored_dtype(rows.dtype).itemsize
    what = f"searching all of {data.path} at once"
    system.require_memory(rows.size * (1 + converted), what, "`halftile knn` reads it in pieces")


def check_matches(
    index: ht.Index,
    queries: Array,
    radius: float,
    *,
    pairs: bool = False,
    where: Where | None = None,
) -> None:
    """Estimate from a sample of the queries how many rows lie within `radius` of them all."""
    share = len(queries) / (2 if pairs else 1)
    available = system.available_memory()
    if _MATCH_BYTES * share * len(index) <= available:
        return
    sample = np.random.default_rng(0).choice(len(queries), min(len(queries), _SAMPLE), False)
    step, matches = max(_SAMPLE_MATCHES // len(index), 1), 0
    for start in range(0, len(sample), step):
        some = queries[np.sort(sample[start : start + step])]
        with ht.config_context(progress=False):
            found = index.search_radius(some, radius, where=where)
        matches += len(found.indices) - pairs * len(some)
        # Refuse as soon as the rest of the sample could not bring the estimate down far enough.
        if _MATCH_BYTES * matches / len(sample) * share > available:
            estimate = int(float(f"{matches / (start + len(some)) * share:.2g}"))
            system.require_memory(
                _MATCH_BYTES * estimate,
                f"about {estimate:,} {'pairs' if pairs else 'matches'}",
                f"{'raise' if index.metric == 'dot' else 'lower'} --radius",
            )
