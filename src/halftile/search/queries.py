"""A search's queries, in blocks that the core can read."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from halftile.arrays import Array
from halftile.search import inputs

_SAMPLE_SIZE = 24


class Block(NamedTuple):
    start: int  # its place among the queries
    rows: Array
    first_id: int  # its place in the data, or -1 if the queries are not the data's own rows


class Queries:
    """The rows of some arrays, one after another. With `own` they are the data itself."""

    def __init__(self, op: str, arrays: Sequence[Array], *, own: bool) -> None:
        self.own = own
        self._op, self._name, self._arrays = op, "data" if own else "queries", arrays
        self._count = sum(map(len, arrays))

    def __len__(self) -> int:
        return self._count

    def blocks(self, skipped: int = 0) -> Iterator[Block]:
        """At least one block, unless the first few queries are `skipped` and none is left."""
        first = 0
        for array in self._arrays:
            cut = min(max(skipped - first, 0), len(array))
            if cut < len(array) or not skipped:
                for start, rows in inputs.readable_blocks(self._op, self._name, array, cut):
                    yield Block(first + start, rows, first + start if self.own else -1)
            first += len(array)

    def equal(self, arrays: Sequence[Array]) -> bool:
        """Whether the queries are these rows, in their order. They have the same columns."""
        if self.own:
            return True
        (rows,), first = self._arrays, 0
        if len(rows) != sum(map(len, arrays)) or rows.dtype != arrays[0].dtype:
            return False
        for array in arrays:
            for start, block in inputs.blocks(array):
                # By their bits, since under flush-to-zero all subnormals compare equal.
                if block.tobytes() != rows[first + start : first + start + len(block)].tobytes():
                    return False
            first += len(array)
        return True

    def resemble(self, rows: Array) -> bool:
        """A quick guess at `equal`."""
        return len(self) == len(rows) and np.array_equal(self._arrays[0][:1], rows[:1])

    def checked(self, metric: str) -> AbstractContextManager[None]:
        """For a search of rows that were checked before."""
        named = {} if self.own else {"queries": self._arrays[0]}
        return inputs.naming_bad_values(self._op, metric, **named)

    def check(self, metric: str) -> None:
        """For a search that has no rows to read them against."""
        inputs.check_values(self._op, self._name, self._arrays[0], metric)

    def sample(self) -> Array:
        """A few of the queries, for estimates only: a value may be rounded."""
        rows = self._arrays[0]
        picks = np.random.default_rng(0).choice(len(rows), min(_SAMPLE_SIZE, len(rows)), False)
        with np.errstate(all="ignore"):  # values are checked later, when their rows are known
            return np.nan_to_num(rows[picks].astype(np.float64, order="C"))
