"""``halftile bench duplicates``: the exact search beside an approximate index, and at scale."""

import argparse
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np

import halftile as ht
from halftile.io.tables import Column, figure
from halftile_bench.contender import Call, Contender, Ways
from halftile_bench.footprint import measure, megabytes
from halftile_bench.run import Run
from halftile_bench.search.command import Benchmark
from halftile_bench.search.datasets import Data, Rows, Source
from halftile_bench.search.jobs import SearchJob
from halftile_bench.search.speed import Case, Suite

_RADIUS = 0.1
_NEIGHBORS = 10  # that the approximate index is asked for
_BLOCK = 1024
_FLOAT32_SLACK = 1e-3  # far above the error of a float32 cosine
_SCALE_RADIUS = 0.02


class Deduplication(SearchJob):
    """Drop each row that has a kept one within a cosine radius. The answer is a bool for each."""

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        self.checked = np.arange(len(self.rows))
        self.dropped = _greedy(len(self.rows), _close_pairs(self.rows))

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """The recall is the share of the true duplicates that were dropped."""
        recall = answer[self.dropped].mean() if self.dropped.any() else 1
        differ = np.count_nonzero(answer != self.dropped)
        return {"differ": int(differ), "recall": float(recall), "dropped": int(answer.sum())}


def _close_pairs(rows: Rows) -> Iterable[tuple[int, int]]:
    """NumPy's float32 products propose the pairs, and float64 decides."""
    units = rows / np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)
    narrow = units.astype(np.float32)
    for start in range(0, len(rows), _BLOCK):
        cosines = narrow[start : start + _BLOCK] @ narrow[: start + _BLOCK].T
        later, earlier = np.nonzero(cosines >= 1 - _RADIUS - _FLOAT32_SLACK)
        later += start
        inside = 1 - np.einsum("ij,ij->i", units[later], units[earlier]) <= _RADIUS
        yield from zip(later[inside].tolist(), earlier[inside].tolist(), strict=True)


def _greedy(count: int, pairs: Iterable[tuple[int, int]]) -> Any:
    """`pairs` has each row with its neighbours, in the order of the rows."""
    dropped = [False] * count
    for row, neighbor in pairs:
        dropped[row] |= neighbor < row and not dropped[neighbor]
    return np.array(dropped)


def _halftile(job: Deduplication) -> Ways:
    return {"": lambda: ht.duplicates(job.rows, _RADIUS, metric="cosine").duplicate_of >= 0}


def _usearch(dtype: str | None, job: Deduplication) -> Ways:
    from usearch.index import Index

    def run() -> Any:
        (count, columns), threads = job.rows.shape, ht.machine().threads
        index = Index(ndim=columns, metric="cos", dtype=dtype)
        index.add(np.arange(count), job.rows, threads=threads)
        found = index.search(job.rows, _NEIGHBORS, threads=threads)
        rows, places = np.nonzero(found.distances <= _RADIUS)
        return _greedy(count, zip(rows.tolist(), found.keys[rows, places].tolist(), strict=True))

    return {dtype or "default": run}


def _contender(name: str, module: str, ways: Callable[[Deduplication], Ways]) -> Contender:
    return Contender(name, name, module, module, {Deduplication: ways})


_CONTENDERS = (
    _contender("halftile", "halftile", _halftile),
    _contender("usearch-int8", "usearch", partial(_usearch, "i8")),
    _contender("usearch", "usearch", partial(_usearch, None)),
)


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench duplicates`` command."""
    parser.description = "Time the search for duplicates beside usearch's index, and check both."
    Benchmark("duplicates", _CONTENDERS, _suites, {"scale": _scale}).configure(parser)


def _suites(quick: bool) -> dict[str, Suite]:
    source = Source("duplicates", 1000, 64) if quick else Source("wordnet", 35_000, 384)
    caption = (
        f"A cosine radius of {_RADIUS}. usearch builds its graph with its default settings, and is "
        f"asked for {_NEIGHBORS} neighbours of each row. An answer differs if a row is wrongly "
        "kept or wrongly dropped."
    )
    peers, cases = ("usearch-int8", "usearch"), [Case(source, Deduplication)]
    return {"main": Suite("Duplicates", caption, Deduplication, peers, cases)}


def _scale(run: Run, quick: bool, _: Path) -> None:
    source = Source("gaussian", 5000 if quick else 1_000_000, 16)
    caption = (
        f"A twentieth of the rows are near copies of others, and the radius is {_SCALE_RADIUS}. "
        "Memory is the peak beyond the data."
    )
    titles = "Seconds", "CPU seconds", "MB", "Dropped"
    columns = [Column("Data", 24, text=True), *(Column(title, 8) for title in titles)]
    with run.table("Many rows", caption, columns) as table:
        if (cost := run.alone(_measure, source)) is not None:
            seconds, cpu, peak, dropped = cost
            table.add([source.label, figure(seconds), figure(cpu), megabytes(peak), f"{dropped:,}"])
            facts: Any = {"seconds": seconds, "cpu_seconds": cpu, "peak_bytes": peak}
            run.record("scale", work=source.label, dropped=dropped, **facts)


def _measure(source: Source) -> tuple[float, float, int | None, int]:
    rows, rng = source.load().rows, np.random.default_rng(0)
    copies, originals = rng.permutation(len(rows))[: len(rows) // 20 * 2].reshape(2, -1)
    rows[copies] = rows[originals] + rows[copies] / 10
    start = process_time()
    found, seconds, peak = measure(partial(ht.duplicates, rows, _SCALE_RADIUS, metric="cosine"))
    return seconds, process_time() - start, peak, int(np.count_nonzero(found.duplicate_of >= 0))
