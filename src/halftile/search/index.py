"""`Index`: rows made ready for many exact searches, and for changes between them."""

import os
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from halftile import profiling
from halftile.arrays import Array, Dtype, require_order
from halftile.search import frames, index_search, inputs, storage
from halftile.search.call import SearchCall
from halftile.search.contents import Contents
from halftile.search.ids import HIGHEST, LOWEST, as_ids, for_rows, is_whole
from halftile.search.index_search import IndexSearch
from halftile.search.limits import (
    NO_LIMITS,
    Limits,
    Where,
    allowed_by,
    check_not_empty,
    ids_where,
    numbers_of,
)
from halftile.search.metadata import Columns, as_columns, joined_types
from halftile.search.parts import Part
from halftile.search.planner import Planner
from halftile.search.queries import Queries
from halftile.search.results import Neighbors, Pairs, RadiusNeighbors, empty_neighbors
from halftile.search.segments import Work
from halftile.system import require_memory

_NEIGHBOR_BYTES = 16
_UNCHECKED_BYTES = 64 << 20  # Asking for the free memory takes longer than a small search.


class _Scope(NamedTuple):
    """What one search is of."""

    contents: Contents
    queries: Queries
    allowed: Array | None  # by row number
    available: int  # the rows that may be returned
    own_ids: Array | None  # if the queries are the index's rows, and the core does not know it


class Index:
    """Rows made ready for exact search, each with an id and with any metadata.

    Distances come from float64 sums over the stored values, with the same bits on every CPU. Ties
    go to the lower id, so an answer never depends on how the index came to hold its rows. Any
    number of threads may search and change it at once. A search sees a change whole or not at all,
    and after an error the index is as it was.

    Parameters
    ----------
    data : array_like of shape (rows, columns)
        There may be no rows. float64, float32, float16, BF16, int8 and uint8 are kept as they are.
        Other types are converted to one of those that holds them exactly.
    ids : array_like of int, of shape (rows,), optional
        Different int64 values. By default they are the row numbers.
    metadata : dict or data frame, optional
        Columns by name, each with a cell for each row, or with one value for them all. A column
        holds strings, integers, floats or booleans. None and NaN are missing cells.
    metric : {"euclidean", "sqeuclidean", "cosine", "dot", "haversine"}
        Under "dot" the largest product comes first. "haversine" is the arc between rows of a
        latitude and a longitude, all in radians.
    copy : bool
        With False the index borrows `data` where it can, and `data` must not change afterwards.

    Examples
    --------
    >>> import halftile as ht
    >>> index = ht.Index([[0.0, 0.0], [3.0, 4.0]], ids=[10, 20])
    >>> index.add([[3.0, 1.0]])
    range(21, 22)
    >>> index.search([3.0, 0.0], k=2)
    Neighbors(distances=array([[1., 3.]]), indices=array([[21, 10]]))
    >>> index.remove([10, 11])
    1
    >>> index.search([3.0, 0.0], k=2, among=[20], pad=True)
    Neighbors(distances=array([[ 4., inf]]), indices=array([[20, -1]]))
    >>> index.add([[9.0, 9.0]], metadata={"source": "a.md"})
    range(22, 23)
    >>> index.search([3.0, 0.0], k=1, where={"source": "a.md"}).indices
    array([[22]])
    >>> index.metadata([22, 20])
    {'source': array(['a.md', None], dtype=object)}
    """

    def __init__(
        self,
        data: Any,
        *,
        ids: Any = None,
        metadata: Any = None,
        metric: str = "euclidean",
        copy: bool = True,
    ) -> None:
        inputs.metric_code("Index", metric)
        rows = inputs.as_data("Index", "data", data, may_be_empty=True)
        given = None if ids is None else for_rows("Index", ids, len(rows)).copy()
        columns = as_columns("Index", metadata, len(rows))
        if not inputs.is_readable(rows):
            rows, copy = inputs.readable("Index", "data", rows), False
        kept = np.empty(rows.shape, rows.dtype) if copy else rows  # Building fills a copy in.
        next_id = len(rows) if given is None else int(given.max(initial=-1)) + 1
        self._restore(
            storage.Saved(kept, given, next_id, metric, frames.titles_of(data), columns, {})
        )
        with inputs.naming_bad_values("Index", metric, data=rows):
            self._build("Index", self._contents.parts, len(self), rows if copy else None)

    @property
    def metric(self) -> str:
        return inputs.METRICS[self._code]

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns)."""
        return len(self), self._contents.like.shape[1]

    @property
    def dtype(self) -> Dtype:
        """The type that the rows are kept in."""
        return self._contents.like.dtype

    @property
    def nbytes(self) -> int:
        """The memory of the rows (even if borrowed), ids, metadata and filter's copy."""
        return self._contents.nbytes

    @property
    def ids(self) -> Array:
        """The ids, read-only, in the order in which they were added."""
        return self._contents.ids

    def __len__(self) -> int:
        return len(self._contents)

    def __contains__(self, value: Any) -> bool:
        if not is_whole(value) or not LOWEST <= value <= HIGHEST:
            return False
        return self._contents.find(as_ids("Index", "id", value))[1] == 1

    def __repr__(self) -> str:
        return f"Index(shape={self.shape}, dtype={self.dtype}, metric={self.metric!r})"

    def get(self, ids: Any) -> Array:
        """Copy out the rows of some ids, or the 1-D row of one. An unknown id is a `KeyError`."""
        require_order(ids, "Index.get", "ids")
        contents = self._contents
        rows = contents.take(numbers_of("Index.get", "ids", ids, contents))
        return rows[0] if is_whole(ids) else rows

    def metadata(self, ids: Any = None) -> dict[str, Array]:
        """Copy out the metadata of some ids, or of all in the order of `ids`.

        Returns
        -------
        dict of ndarray
            Each column in the shape of `ids`, so the indices of a search may be passed as they are.
            A missing float is NaN. Any other missing cell is None, in an array of objects. The -1
            that pads a search has only missing cells, unless it is an id of the index.
        """
        op, contents = "Index.metadata", self._contents
        require_order(ids, op, "ids")
        shape = ids.shape if isinstance(ids, np.ndarray) and ids.ndim > 1 else (-1,)
        if ids is None:
            numbers = contents.numbers
        else:
            listed = ids if len(shape) == 1 else ids.ravel()
            numbers = numbers_of(op, "ids", listed, contents, may_pad=True)
        return {
            name: (np.full(len(numbers), None) if cells is None else cells.to_array()).reshape(
                shape
            )
            for name, cells in contents.columns_of(numbers).items()
        }

    def add(
        self, rows: Any, *, ids: Any = None, metadata: Any = None, round: bool = False
    ) -> range | Array:
        """Copy new rows in, after the others.

        Parameters
        ----------
        rows : array_like of shape (n, columns) or (columns,)
        ids : array_like of int, optional
            None of them may be present. By default they follow the largest id ever used.
        metadata : dict or data frame, optional
            It may leave out columns or bring new ones. The cells that no one gives are missing.
        round : bool
            Whether to round a value that the index's dtype cannot hold, instead of refusing it.

        Returns
        -------
        range or int64 ndarray
            The new rows' ids: a range, unless they were given.
        """
        return self._add("Index.add", rows, ids, metadata, round, None)

    def replace(
        self, rows: Any, *, where: Where, ids: Any = None, metadata: Any = None, round: bool = False
    ) -> range | Array:
        """Remove the rows that meet `where` and add others, in one change.

        `metadata` must have the columns of `where`. The rest is as in `add`.

        Examples
        --------
        >>> import halftile as ht
        >>> index = ht.Index([[0], [1], [2]], metadata={"source": ["a.md", "b.md", "a.md"]})
        >>> index.replace([[7], [8], [9]], where={"source": "a.md"}, metadata={"source": "a.md"})
        range(3, 6)
        >>> index.ids
        array([1, 3, 4, 5])
        """
        check_not_empty("Index.replace", where)
        return self._add("Index.replace", rows, ids, metadata, round, where)

    def upsert(self, rows: Any, *, ids: Any, metadata: Any = None, round: bool = False) -> None:
        """Add rows, in the places of any that have their ids. The arguments are those of `add`.

        A row is replaced whole, so the cells that `metadata` does not give become missing.
        """
        op = "Index.upsert"
        new = self._stored(op, rows, round)
        given, columns = for_rows(op, ids, len(new)), as_columns(op, metadata, len(new))
        with self._lock():
            contents, columns = _with_types(op, self._contents, columns)
            self._commit(op, contents.upserted(new, given, columns), len(new))

    def remove(self, ids: Any = None, *, where: Where | None = None) -> int:
        """Remove the rows that have some ids, or that meet `where`, and return how many they were.

        If both are given, a row must satisfy both. An id that is not present is passed over.
        """
        op = "Index.remove"
        if ids is None or where is not None:
            check_not_empty(op, where)
        given = None if ids is None else as_ids(op, "ids", ids)
        with self._lock():
            before = self._contents
            if given is None:
                given = ids_where(op, where, before)
            elif where is not None:
                given = np.intersect1d(given, ids_where(op, where, before))
            self._commit(op, before.without(given), len(given))
            return len(before) - len(self)

    def search(
        self,
        queries: Any,
        k: int,
        *,
        mask: Any = None,
        among: Any = None,
        where: Where | None = None,
        pad: bool = False,
    ) -> Neighbors:
        """Find the k nearest rows to each query.

        Parameters
        ----------
        queries : array_like of shape (n, columns) or (columns,), or None
            None is the index's own rows in the order of `ids`, each leaving itself out.
        k : int
        mask : array_like of bool, of shape (len(self),), optional
            True for the rows that may be returned, in the order of `ids`.
        among : array_like of int, optional
            The ids that may be returned. An unknown one is a `KeyError`.
        where : dict, optional
            For some columns of the metadata, the value that a row must have or a list of those that
            it may have, as in ``{"source": "a.md", "year": [2023, 2024]}``. None is a missing cell.
        pad : bool
            With fewer than k rows to return, fill up with the id -1 and an infinitely bad distance,
            instead of raising an error.

        Returns
        -------
        distances : float64 ndarray of shape (n, k)
        indices : int64 ndarray of shape (n, k)
            The ids, nearest first. Among equal distances, the lower id comes first.
        """
        op, own, limits = "Index.search", queries is None, Limits(mask, among, where)
        k = inputs.whole_k(op, k)
        contents, asked, allowed, count, own_ids = self._scope(op, queries, limits)
        if k > count - own and not pad:
            remedy = "pass pad=True to get what there is"
            raise inputs.too_few_rows(op, k, str(limits), count, own_rows=own, remedy=remedy)
        if (nbytes := _NEIGHBOR_BYTES * k * max(len(asked), 1)) > _UNCHECKED_BYTES:
            require_memory(min(nbytes, 2**100), f"{op}: the result for k={k}", "lower k")
        wanted = max(min(k + (own_ids is not None), count - asked.own), 0)
        with _call(op, asked, contents) as call, asked.checked(self.metric):
            if wanted:
                work = Work(asked, wanted)
                found = IndexSearch(call, self._code, contents, work, allowed, count).nearest()
            else:
                asked.check(self.metric)
                found = empty_neighbors(len(asked), 0)
        if own_ids is not None:
            return index_search.nearest_but_own(found, own_ids, k, self.metric)
        return index_search.padded(found, k, self.metric)

    def search_radius(
        self,
        queries: Any,
        radius: float,
        *,
        mask: Any = None,
        among: Any = None,
        where: Where | None = None,
    ) -> RadiusNeighbors:
        """Find every row whose distance from a query is at most `radius`.

        Parameters
        ----------
        queries, mask, among, where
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
        return self._search_radius(queries, radius, Limits(mask, among, where), on_sum=False)

    def _search_radius(
        self, queries: Any, radius: float, limits: Limits = NO_LIMITS, *, on_sum: bool
    ) -> RadiusNeighbors:
        """With `on_sum`, a Euclidean radius is tested as scikit-learn does: sum <= radius**2."""
        op = "Index.search_radius"
        radius = inputs.checked_radius(op, "radius", radius, self.metric)
        contents, asked, allowed, count, own_ids = self._scope(op, queries, limits)
        with _call(op, asked, contents) as call, asked.checked(self.metric):
            if not count:
                asked.check(self.metric)
            work = Work(asked, radius=radius)
            search = IndexSearch(call, self._code, contents, work, allowed, count)
            found = search.within(on_sum=on_sum)
        return found if own_ids is None else index_search.within_but_own(found, own_ids)

    def pairs(self, radius: float) -> Pairs:
        """Find every pair of rows within `radius` of each other.

        Returns
        -------
        i, j : int64 ndarray
            Ids with i < j, ordered by i and then by j.
        distances : float64 ndarray
        """
        op = "Index.pairs"
        radius = inputs.checked_radius(op, "radius", radius, self.metric)
        contents, asked, _, count, _ = self._scope(op, None, NO_LIMITS)
        with _call(op, asked, contents) as call, asked.checked(self.metric):
            work = Work(asked, radius=radius, repeats=0.5)
            return IndexSearch(call, self._code, contents, work, None, count).pairs()

    def save(self, path: storage.PathLike) -> None:
        """Write the index to a safetensors file that opens on any CPU. The save is atomic."""
        storage.save(path, self._saved())

    @classmethod
    def load(cls, path: storage.PathLike, *, mmap: bool = False, lazy: bool = True) -> Self:
        """Open a file that `save` wrote, and check all of it against its checksums.

        Parameters
        ----------
        path : str or path-like
        mmap : bool
            Leave the rows in the file, which may then be replaced, as `save` does, but not changed
            in place. They are copied to memory when enough rows have been removed or added.
        lazy : bool
            Put off the filter's copy until searches would repay it. Until then, a search with a few
            queries reads every row.
        """
        index = cls._from_saved(storage.load(path, mmap=mmap))
        if not lazy:
            with inputs.naming_bad_values("Index.load", index.metric, rows=index._rows()):
                index._build("Index.load", index._contents.parts, len(index))
        return index

    def __getstate__(self) -> dict[str, Any]:
        return storage.to_state(self._saved())

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = storage.from_state(state)
        self._restore(saved._replace(rows=inputs.readable("Index", "data", saved.rows)))
        with inputs.naming_bad_values("Index", self.metric, data=saved.rows):
            self._build("Index", self._contents.parts, len(self))

    @classmethod
    def _from_saved(cls, saved: storage.Saved) -> Self:
        index = cls.__new__(cls)
        index._restore(saved)
        return index

    def _restore(self, saved: storage.Saved) -> None:
        self._code = inputs.metric_code("Index", saved.metric)
        like = np.empty((0, saved.rows.shape[1]), saved.rows.dtype)
        types = {
            name: None if column is None else column.dtype
            for name, column in saved.metadata.items()
        }
        whole = Part(saved.rows, 0, saved.ids, None, saved.metadata)
        self._contents = Contents(like, types, saved.next_id).sealed(whole)
        self._titles, self._notes = saved.titles, saved.notes
        self._locks: dict[int, threading.Lock] = {}

    def _saved(self) -> storage.Saved:
        contents = self._contents
        are_numbers = not contents.tombstones and all(part.ids is None for part in contents.parts)
        return storage.Saved(
            rows=contents.rows(),
            ids=None if are_numbers else contents.ids,
            next_id=contents.next_id,
            metric=self.metric,
            titles=self._titles,
            metadata=contents.columns_of(contents.numbers),
            notes=self._notes,
        )

    def _rows(self) -> Array:
        return self._contents.rows()

    def _ids_where(self, where: Where) -> Array:
        return ids_where("Index", where, self._contents)

    def _lock(self) -> threading.Lock:
        """One for each process: a fork during another thread's change leaves its lock held."""
        pid = os.getpid()
        return self._locks.get(pid) or self._locks.setdefault(pid, threading.Lock())

    def _stored(self, op: str, rows: Any, round: bool) -> Array:
        """A checked copy of new rows, as the index keeps them."""
        like = self._contents.like
        given = inputs.as_queries(op, "rows", rows, like.shape[1], self._titles)
        if round:
            new = inputs.rounded_copy(op, "rows", given, like.dtype)
        else:
            new = inputs.exact_copy(op, "rows", given, like.dtype, remedy="round=True")
        inputs.check_values(op, "rows", new, self.metric)
        return new

    def _add(
        self, op: str, rows: Any, ids: Any, metadata: Any, round: bool, replaced: Where | None
    ) -> range | Array:
        new = self._stored(op, rows, round)
        given = None if ids is None else for_rows(op, ids, len(new)).copy()
        columns = as_columns(op, metadata, len(new))
        with self._lock():
            contents, columns = _with_types(op, self._contents, columns)
            if replaced is not None:
                old = ids_where(op, replaced, contents)
                if len(new) and (lacking := [name for name in replaced if name not in columns]):
                    raise ValueError(
                        f"{op}: metadata lacks the column {lacking[0]!r}, so where would not find "
                        "the new rows again"
                    )
                contents = contents.without(old)
            _check_new_ids(op, given, len(new), contents)
            self._commit(op, contents.extended(new, given, columns), len(new))
        return range(contents.next_id, contents.next_id + len(new)) if given is None else given

    def _commit(self, op: str, contents: Contents, count: int) -> None:
        if contents.needs_compaction:
            contents = contents.compacted()
        is_merged = contents.tail is None and contents.parts[-1:] != self._contents.parts[-1:]
        if is_merged or profiling.active():
            old = *self._contents.parts, contents.tail
            with inputs.naming_bad_values(op, self.metric):
                self._build(op, [part for part in contents.parts if part not in old], count)
        self._contents = contents

    def _build(
        self, op: str, parts: Sequence[Part], count: int, source: Array | None = None
    ) -> None:
        """Give new parts their segments, so that no search has to wait for them."""
        columns = self.shape[1]
        with SearchCall(op, (0, count, columns), quiet=True) as call:
            planner = Planner(call, self._code, columns)
            for part in parts:
                part.segment(planner, source=None if source is None else source[part.numbers])

    def _scope(self, op: str, queries: Any, limits: Limits) -> _Scope:
        contents = self._contents
        if queries is None and contents.tombstones:
            # A copy costs little beside a search for every row, and lets that be a self-join.
            contents = contents.compacted()
        allowed = allowed_by(op, limits, contents)
        count = len(contents) if allowed is None else int(np.count_nonzero(allowed))
        if queries is not None:
            rows = inputs.as_queries(op, "queries", queries, self.shape[1], self._titles)
            return _Scope(contents, Queries(op, [rows], own=False), allowed, count, None)
        # The allowed rows may be copied out, and then the core cannot tell which a query is.
        arrays = [part.rows for part in contents.parts] or [contents.like]
        own_ids = None if allowed is None else contents.ids
        return _Scope(contents, Queries(op, arrays, own=allowed is None), allowed, count, own_ids)


def _call(op: str, queries: Queries, contents: Contents) -> SearchCall:
    return SearchCall(op, (len(queries), len(contents), contents.like.shape[1]))


def _with_types(op: str, contents: Contents, columns: Columns) -> tuple[Contents, Columns]:
    """The contents with any new columns, and the new cells in the index's types."""
    if not columns:
        return contents, columns
    types, columns = joined_types(op, contents.types, columns)
    return contents.retyped(types), columns


def _check_new_ids(op: str, ids: Array | None, count: int, contents: Contents) -> None:
    if ids is not None:
        numbers, present = contents.find(ids)
        if present:
            raise ValueError(
                f"{op}: the id {ids[numbers >= 0][0]} is present already; to replace its row, "
                "call upsert"
            )
    elif contents.next_id + count - 1 > HIGHEST:
        raise ValueError(
            f"{op}: the ids after {contents.next_id - 1} would pass what int64 can hold; pass ids"
        )
