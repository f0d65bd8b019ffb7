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
from halftile.search.labels import SavedLabels
from halftile.search.parts import Part
from halftile.search.planner import Planner
from halftile.search.queries import Queries
from halftile.search.results import Neighbors, Pairs, RadiusNeighbors, empty_neighbors
from halftile.search.segments import Work


class _Scope(NamedTuple):
    """What one search is of."""

    contents: Contents
    queries: Queries
    allowed: Array | None  # by row number
    available: int  # the rows that may be returned
    own_ids: Array | None  # if the queries are the index's rows, and the core does not know it


class Index:
    """Rows made ready for exact search, each with an id.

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
    """

    def __init__(
        self, data: Any, *, ids: Any = None, metric: str = "euclidean", copy: bool = True
    ) -> None:
        inputs.metric_code("Index", metric)
        rows = inputs.as_data("Index", "data", data, may_be_empty=True)
        given = None if ids is None else for_rows("Index", ids, len(rows)).copy()
        if copy or not inputs.is_readable(rows):
            rows = inputs.exact_copy("Index", "data", rows, inputs.stored_dtype(rows.dtype))
        next_id = len(rows) if given is None else int(given.max(initial=-1)) + 1
        self._restore(storage.Saved(rows, given, next_id, metric, frames.titles_of(data)))
        with inputs.naming_bad_values("Index", metric, data=rows):
            self._build("Index", self._contents.parts, len(self))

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
        """The memory of the rows, borrowed or not, of their ids and of the filter's copy."""
        return self._contents.nbytes

    @property
    def ids(self) -> Array:
        """The ids, read-only, in the order in which their rows were last written."""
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
        rows = contents.take(_numbers_of("Index.get", "ids", ids, contents))
        return rows[0] if is_whole(ids) else rows

    def add(self, rows: Any, *, ids: Any = None, round: bool = False) -> range | Array:
        """Copy new rows in, after the others.

        Parameters
        ----------
        rows : array_like of shape (n, columns) or (columns,)
        ids : array_like of int, optional
            None of them may be present. By default they follow the largest id ever used.
        round : bool
            Whether to round a value that the index's dtype cannot hold, instead of refusing it.

        Returns
        -------
        range or int64 ndarray
            The new rows' ids: a range, unless they were given.
        """
        op = "Index.add"
        new = self._stored(op, rows, round)
        given = None if ids is None else for_rows(op, ids, len(new)).copy()
        with self._lock():
            contents = self._contents
            if given is not None:
                numbers, present = contents.find(given)
                if present:
                    raise ValueError(
                        f"{op}: the id {given[numbers >= 0][0]} is present already; to replace its "
                        "row, call upsert"
                    )
            elif contents.next_id + len(new) - 1 > HIGHEST:
                raise ValueError(
                    f"{op}: the ids after {contents.next_id - 1} would pass what int64 can hold; "
                    "pass ids"
                )
            self._commit(op, contents.extended(new, given), len(new))
        return range(contents.next_id, contents.next_id + len(new)) if given is None else given

    def upsert(self, rows: Any, *, ids: Any, round: bool = False) -> None:
        """Add rows, in place of any that have their ids. The arguments are those of `add`."""
        op = "Index.upsert"
        new = self._stored(op, rows, round)
        given = for_rows(op, ids, len(new))
        with self._lock():
            self._commit(op, self._contents.without(given).extended(new, given), len(new))

    def remove(self, ids: Any) -> int:
        """Remove the rows of one id or of many, and return how many of them were present."""
        op = "Index.remove"
        given = as_ids(op, "ids", ids)
        with self._lock():
            before = len(self)
            self._commit(op, self._contents.without(given), len(given))
            return before - len(self)

    def search(
        self, queries: Any, k: int, *, mask: Any = None, among: Any = None, pad: bool = False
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
        pad : bool
            With fewer than k rows to return, fill up with the id -1 and an infinitely bad distance,
            instead of raising an error.

        Returns
        -------
        distances : float64 ndarray of shape (n, k)
        indices : int64 ndarray of shape (n, k)
            The ids, nearest first. Among equal distances, the lower id comes first.
        """
        op, own = "Index.search", queries is None
        k = inputs.whole_k(op, k)
        contents, asked, allowed, count, own_ids = self._scope(op, queries, mask, among)
        if k > count - own and not pad:
            source, remedy = _limit(mask, among), "pass pad=True to get what there is"
            raise inputs.too_few_rows(op, k, source, count, own_rows=own, remedy=remedy)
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
        self, queries: Any, radius: float, *, mask: Any = None, among: Any = None
    ) -> RadiusNeighbors:
        """Find every row whose distance from a query is at most `radius`.

        Parameters
        ----------
        queries, mask, among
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
        return self._search_radius(queries, radius, mask, among, on_sum=False)

    def _search_radius(
        self, queries: Any, radius: float, mask: Any = None, among: Any = None, *, on_sum: bool
    ) -> RadiusNeighbors:
        """With `on_sum`, a Euclidean radius is tested as scikit-learn does: sum <= radius**2."""
        op = "Index.search_radius"
        radius = inputs.checked_radius(op, "radius", radius, self.metric)
        contents, asked, allowed, count, own_ids = self._scope(op, queries, mask, among)
        with _call(op, asked, contents) as call, asked.checked(self.metric):
            if not count:
                asked.check(self.metric)
            work = Work(asked, radius=radius)
            search = IndexSearch(call, self._code, contents, work, allowed, count)
            found = search.within(on_sum=on_sum)
        return found if own_ids is None else index_search.within_but_own(found, own_ids)

    def pairs(self, radius: float) -> Pairs:
        """Find every pair of rows within `radius` of each other, as for de-duplication.

        Returns
        -------
        i, j : int64 ndarray
            Ids with i < j, ordered by i and then by j.
        distances : float64 ndarray
        """
        op = "Index.pairs"
        radius = inputs.checked_radius(op, "radius", radius, self.metric)
        contents, asked, _, count, _ = self._scope(op, None, None, None)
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
        self._contents = Contents(like, saved.next_id).sealed(saved.rows, saved.ids)
        self._labels = None if saved.labels is None else SavedLabels(saved.labels, self.ids)
        self._titles = saved.titles
        self._locks: dict[int, threading.Lock] = {}

    def _saved(self) -> storage.Saved:
        contents = self._contents
        labels = None if self._labels is None else self._labels.following(contents.ids)
        are_numbers = not contents.removed and all(part.ids is None for part in contents.parts)
        ids = None if are_numbers else contents.ids
        return storage.Saved(
            contents.rows(), ids, contents.next_id, self.metric, self._titles, labels
        )

    def _rows(self) -> Array:
        return self._contents.rows()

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

    def _commit(self, op: str, contents: Contents, count: int) -> None:
        contents = contents.tidied()
        is_merged = contents.tail is None and contents.parts[-1:] != self._contents.parts[-1:]
        if is_merged or profiling.active():
            old = *self._contents.parts, contents.tail
            with inputs.naming_bad_values(op, self.metric):
                self._build(op, [part for part in contents.parts if part not in old], count)
        self._contents = contents

    def _build(self, op: str, parts: Sequence[Part], count: int) -> None:
        """Give new parts their segments, so that no search has to wait for them."""
        columns = self.shape[1]
        with SearchCall(op, (0, count, columns), quiet=True) as call:
            planner = Planner(call, self._code, columns)
            for part in parts:
                part.segment(planner)

    def _scope(self, op: str, queries: Any, mask: Any, among: Any) -> _Scope:
        contents = self._contents
        if queries is None and (
            contents.removed or any(p.ids is not None for p in contents.parts[:-1])
        ):
            # A copy costs little beside a search for every row, and lets that be a self-join.
            contents = contents.only(contents.present)
        allowed = None
        if mask is not None:
            allowed = contents.by_number(inputs.checked_mask(op, mask, len(contents)))
        if among is not None:
            listed = contents.mask_of(_numbers_of(op, "among", among, contents))
            allowed = listed if allowed is None else listed & allowed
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


def _numbers_of(op: str, name: str, ids: Any, contents: Contents) -> Array:
    wanted = as_ids(op, name, ids)
    numbers, present = contents.find(wanted)
    if present < len(wanted):
        raise KeyError(f"{op}: {name} has {wanted[numbers < 0][0]}, which is not in the index")
    return numbers


def _limit(mask: Any, among: Any) -> str:
    """What says how many rows a search may return."""
    if among is None:
        return "the data has" if mask is None else "the mask allows"
    return "among allows" if mask is None else "the mask and among allow"
