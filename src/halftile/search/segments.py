"""A segment, the work that it is asked to do, and what samples have shown of the two."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from halftile import _core
from halftile.arrays import Array
from halftile.search.filters import Filter
from halftile.search.queries import Queries


@dataclass(frozen=True)
class Work:
    """What segments are to be asked: the `k` nearest rows, or all within a `radius`."""

    queries: Queries
    k: int = 10
    radius: float | None = None
    repeats: float = 1  # times that a query meets a row: a half in a triangle, infinity in an index

    @property
    def count(self) -> float:
        return len(self.queries) * self.repeats


class Trial(NamedTuple):
    """A search for some of the queries. The counts are the means for one."""

    queries: Array
    limits: Array  # the highest cost that each wants
    pairs: float
    hits: float
    survivors: float


@dataclass
class Findings:
    """What samples have shown of a segment, under one k or radius."""

    asked: tuple[int, float | None]
    trial: Trial | None = None
    reached: float | None = None  # the share of the panels that the boxes leave
    passed: float | None = None  # the share that a screen would leave


class Segment(_core.Segment):
    """A segment that remembers its samples, so that later searches need not repeat them."""

    def __init__(
        self, kernel: Filter, metric: int, rows: Array, first_id: int, width: float, threads: int
    ) -> None:
        super().__init__(kernel, metric, rows, first_id, width, threads)
        self.rows = rows
        self.ids: Array | None = None
        self.reason = ""  # for its filter
        self.single_searches = itertools.count(1)
        self.coarse: tuple[Segment, int] | None = None  # a 4-bit copy, and the most k that it suits
        self.screen_room = math.inf  # in bytes
        self._findings: Findings | None = None

    @property
    def nbytes(self) -> int:
        return super().nbytes + (self.coarse[0].nbytes if self.coarse else 0)

    @functools.cached_property
    def directions(self) -> float:
        """About how many directions the rows vary in."""
        return 1 / max(self.concentration(), 0.5 / self.shape[1])

    def set_ids(self, ids: Array) -> None:
        super().set_ids(ids)
        self.ids = ids

    def findings(self, work: Work) -> Findings:
        findings, asked = self._findings, (work.k, work.radius)
        if findings is None or findings.asked != asked:
            findings = self._findings = Findings(asked)
        return findings
