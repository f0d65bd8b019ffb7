"""`Index`: rows made ready for many exact searches."""

import os
import threading
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from halftile import _core
from halftile.arrays import Array, Dtype
from halftile.search import inputs, storage
from halftile.search.call import SearchCall
from halftile.search.nearest import NearestSearch
from halftile.search.parts import Part, extended, joined
from halftile.search.planner import Planner, Work
from halftile.search.queries import Queries
from halftile.search.results import Neighbors, Pairs, RadiusNeighbors


class Index:
    """Rows made ready for exact search.

    Distances come from float64 sums over the stored values, with the same bits on every CPU. Any
    number of threads may search and add at once; a search sees an `add` whole or not at all.

    Parameters
    ----------
    data : array_like of shape (rows, columns)
        float64, float32, float16, BF16, int8 and uint8 are kept as they are. Other types are
        converted to one of those that holds them exactly.
    metric : {"euclidean", "sqeuclidean", "cosine", "dot"}
        Under "dot" the largest product comes first.
    copy : bool
        With False the index borrows `data` where it can, and `data` must not change afterwards.

    Examples
    --------
    >>> import halftile as ht
    >>> index = ht.Index([[0.0, 0.0], [3.0, 4.0]])
    >>> index.add([[3.0, 1.0]])
    range(2, 3)
    >>> index.search([3.0, 0.0], k=2)
    Neighbors(distances=array([[1., 3.]]), indices=array([[2, 0]]))
    """

    def __init__(self, data: Any, *, metric: str = "euclidean", copy: bool = True) -> None:
        self._code = inputs.metric_code("Index", metric)
        rows = inputs.as_data("Index", "data", data)
        if copy or not inputs.is_readable(rows):
            rows = inputs.exact_copy("Index", "data", rows, inputs.stored_dtype(rows.dtype))
        self._parts: tuple[Part, ...] = ()
        # By process: a fork during another thread's `add` leaves that lock held for ever.
        self._adding: dict[int, threading.Lock] = {}
        self._append("Index", "data", rows)

    @property
    def metric(self) -> str:
        return inputs.METRICS[self._code]

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns)."""
        return _shape_of(self._parts)

    @property
    def dtype(self) -> Dtype:
        """The type that the rows are kept in."""
        return self._parts[0].rows.dtype

    @property
    def nbytes(self) -> int:
        """The memory of the rows, borrowed or not, and of the filter's copy."""
        return sum(part.nbytes for part in self._parts)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Index(shape={self.shape}, dtype={self.dtype}, metric={self.metric!r})"

    def add(self, rows: Any) -> range:
        """Copy rows in, after the others. Row numbers never shift.

        It is an error if the index's dtype cannot hold a value exactly. After any error the index
        is as it was.

        Returns
        -------
        range
            The new rows' numbers.
        """
        new = inputs.as_queries("Index.add", "rows", rows, self.shape[1])
        new = inputs.exact_copy("Index.add", "rows", new, self.dtype)
        with self._adding.setdefault(os.getpid(), threading.Lock()):
            first = len(self)
            if len(new):
                self._append("Index.add", "rows", new)
        return range(first, first + len(new))

    def search(self, queries: Any, k: int, *, mask: Any = None) -> Neighbors:
        """Find the k nearest rows to each query.

        Parameters
        ----------
        queries : array_like of shape (n, columns) or (columns,), or None
            None is the index's own rows, each leaving itself out.
        k : int
        mask : array_like of bool, of shape (len(self),), optional
            True for the rows that may be returned.

        Returns
        -------
        distances : float64 ndarray of shape (n, k)
        indices : int64 ndarray of shape (n, k)
            Nearest first. Among equal distances, the lower row comes first.
        """
        op, parts = "Index.search", self._parts
        rows, columns = _shape_of(parts)
        asked = _queries(op, queries, parts)
        allowed = None if mask is None else inputs.checked_mask(op, mask, rows)
        available = rows if allowed is None else int(np.count_nonzero(allowed))
        k = inputs.checked_k(op, k, available, own_rows=queries is None, masked=mask is not None)
        with SearchCall(op, (len(asked), rows, columns)) as call, asked.checked(self.metric):
            planner = Planner(call, self._code, columns)
            search = NearestSearch(planner, Work(asked, k), [part.rows for part in parts], allowed)
            search.visit([part.segment(call) for part in parts])
        return search.found

    def search_radius(self, queries: Any, radius: float) -> RadiusNeighbors:
        """Find every row whose distance from a query is at most `radius`.

        Parameters
        ----------
        queries : array_like of shape (n, columns) or (columns,), or None
            As for `search`.
        radius : float
            In the metric's own unit. Under "dot" it is the lowest product to keep.

        Returns
        -------
        offsets : int64 ndarray of shape (n + 1,)
        distances : float64 ndarray
        indices : int64 ndarray
            Query i has the entries from ``offsets[i]`` up to ``offsets[i + 1]``, nearest first.
        """
        return self._search_radius(queries, radius, on_sum=False)

    def _search_radius(self, queries: Any, radius: float, *, on_sum: bool) -> RadiusNeighbors:
        """With `on_sum`, a Euclidean radius is tested as scikit-learn does: sum <= radius**2."""
        op, parts = "Index.search_radius", self._parts
        asked = _queries(op, queries, parts)
        radius = inputs.checked_radius(op, "radius", radius, self.metric)
        offsets, distances, indices = [np.zeros(1, np.int64)], [], []
        with SearchCall(op, (len(asked), *_shape_of(parts))) as call, asked.checked(self.metric):
            segments = [part.segment(call) for part in parts]
            Planner(call, self._code, self.shape[1]).prepare(segments, Work(asked, radius=radius))
            for start, block, first_id in asked.blocks():
                progress = call.progress(start, len(block), len(asked) or 1)
                with call.zone("search"):
                    starts, ids, values, counts = _core.within(
                        segments, block, first_id, radius, on_sum, None, call.threads, progress
                    )
                call.count(counts)
                offsets.append(starts[1:] + offsets[-1][-1])
                distances.append(values)
                indices.append(ids)
        return RadiusNeighbors(joined(offsets), joined(distances), joined(indices))

    def pairs(self, radius: float) -> Pairs:
        """Find every pair of rows within `radius` of each other, as for de-duplication.

        Returns
        -------
        i, j : int64 ndarray
            With i < j, ordered by i and then by j.
        distances : float64 ndarray
        """
        op, parts = "Index.pairs", self._parts
        rows, columns = _shape_of(parts)
        radius = inputs.checked_radius(op, "radius", radius, self.metric)
        asked = _queries(op, None, parts)
        with SearchCall(op, (rows, rows, columns)) as call, asked.checked(self.metric):
            segments = [part.segment(call) for part in parts]
            work = Work(asked, radius=radius, repeats=0.5)
            Planner(call, self._code, columns).prepare(segments, work)
            with call.zone("search"):
                i, j, distances, counts = _core.pairs(
                    segments, radius, call.threads, call.progress()
                )
            call.count(counts)
        return Pairs(i, j, distances)

    def save(self, path: storage.PathLike) -> None:
        """Write the index to a safetensors file that opens on any CPU. The save is atomic."""
        storage.save(path, self._rows(), self.metric)

    @classmethod
    def load(cls, path: storage.PathLike, *, mmap: bool = False) -> Self:
        """Open a file that `save` wrote.

        With `mmap` the rows stay in the file, and only the filter's copy takes memory. The file
        may then be replaced, as `save` does, but not changed in place. Once `add` has brought
        about half as many rows again, they are all copied to memory.
        """
        rows, metadata = storage.load(path, mmap=mmap)
        return cls(rows, metric=metadata["metric"], copy=False)

    def __getstate__(self) -> dict[str, Any]:
        return storage.to_state(self._rows(), self.metric)

    def __setstate__(self, state: dict[str, Any]) -> None:
        rows, metric = storage.from_state(state)
        Index.__init__(self, rows, metric=metric, copy=False)

    def _rows(self) -> Array:
        return joined([part.rows for part in self._parts])

    def _append(self, op: str, name: str, rows: Array) -> None:
        parts = extended(self._parts, rows, self._code)
        with (
            SearchCall(op, (0, *rows.shape), quiet=True) as call,
            inputs.naming_bad_values(op, self.metric, **{name: rows}),
        ):
            for part in parts:
                if part not in self._parts:
                    part.segment(call)
        self._parts = parts


def _shape_of(parts: Sequence[Part]) -> tuple[int, int]:
    last = parts[-1]
    return last.first_id + len(last.rows), last.rows.shape[1]


def _queries(op: str, queries: Any, parts: Sequence[Part]) -> Queries:
    if queries is None:
        return Queries(op, [part.rows for part in parts], own=True)
    return Queries(op, [inputs.as_queries(op, "queries", queries, _shape_of(parts)[1])], own=False)
