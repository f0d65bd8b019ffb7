"""``halftile bench index``: what it costs to change an index, to filter it and to open it."""

import argparse
import math
import tempfile
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

import halftile as ht
from halftile.io.tables import Column, figure
from halftile_bench import options
from halftile_bench.race import Schedule
from halftile_bench.run import Run
from halftile_bench.search.contenders import CONTENDERS
from halftile_bench.search.datasets import Data, Source

_SCHEDULE = Schedule(rounds=5, turn=0.05, budget=math.inf, behind=math.inf, patience=math.inf)
_COLUMNS, _K = 384, 10
_QUERY_COUNTS = 1, 10, 100, 1000
_WARM_UP_QUERIES = 64  # An index adapts to single queries within this many.
_CHANGES = "add", "upsert", "remove"


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench index`` command."""
    parser.description = "Time changes to an index, searches among some of its rows, and loading."
    parser.set_defaults(run=_main, plot=None, patience=None, contenders=["halftile", "faiss"])
    options.add_basic(parser, _SUITES)
    parser.add_argument(
        "--rows", type=options.positive, metavar="N", help="in the index (default: 1,000,000)"
    )


def _main(args: argparse.Namespace) -> int:
    rows = max(args.rows or (5000 if args.quick else 1_000_000), 1000)
    with Run("index", args, CONTENDERS, _SCHEDULE) as run:
        for name in dict.fromkeys(args.suite or _SUITES):
            _SUITES[name](run, rows)
    _data.cache_clear()
    return run.status


@lru_cache(maxsize=1)
def _data(rows: int) -> Data:
    """The queries serve as new rows too."""
    return Source("gaussian", rows, _COLUMNS, max(rows // 8, *_QUERY_COUNTS)).load()


def _build(rows: int, count: int | None = None) -> ht.Index:
    """With scattered ids, which are dearer to look up than row numbers."""
    data = _data(rows).rows[:count]
    return ht.Index(data, ids=_ids(len(data)), copy=False)


def _ids(count: int) -> Any:
    return np.arange(count) * 0x1E3779B97F4A7C15 % 2**61  # odd, so no two are the same


def _interleaved(run: Run, calls: list[partial[Any]], queries: int) -> list[float]:
    """The median seconds of each search for so many queries, over turns that follow a warm-up."""
    turns: list[list[float]] = [[] for _ in calls]
    for call in calls * math.ceil(_WARM_UP_QUERIES / queries):
        call()
    for _ in range(run.schedule.rounds):
        for call, seconds in zip(calls, turns, strict=True):
            count, start = 0, perf_counter()
            while not count or perf_counter() - start < run.schedule.turn:
                call()
                count += 1
            seconds.append((perf_counter() - start) / count)
    return list(map(median, turns))


def _change(index: ht.Index, kinds: Sequence[str], new_rows: Any) -> tuple[float, float]:
    """Change one row at a time, and return the mean and the longest seconds."""
    rng, ids, longest, total = np.random.default_rng(0), index.ids.tolist(), 0.0, 0.0
    unused = iter((rng.permutation(len(kinds)) + max(ids) + 1).tolist())
    for kind, row, share in zip(kinds, new_rows, rng.random(len(kinds)).tolist(), strict=False):
        at = int(share * len(ids))
        ids[at], ids[-1] = ids[-1], ids[at]
        if kind == "add":
            ids.append(next(unused))
        start = perf_counter()
        if kind == "remove":
            index.remove(ids[-1])
        else:
            (index.add if kind == "add" else index.upsert)(row, ids=ids[-1])
        seconds = perf_counter() - start
        longest, total = max(longest, seconds), total + seconds
        if kind == "remove":
            ids.pop()
    return total / len(kinds), longest


def _changes(run: Run, rows: int) -> None:
    caption = (
        "Mean microseconds for a change of one row, with the longest in milliseconds. Each kind "
        "changes an eighth of a new index, so replacing and removing include a merge of all of it."
    )
    columns = [Column("Rows", 9), *(Column(f"`{kind}`", 14) for kind in _CHANGES)]
    means: list[float] = []
    with run.table("Changes", caption, columns) as table:
        for count in sorted({max(rows // 100, 1000), max(rows // 10, 1000), rows}):
            queries = _data(rows).queries
            costs = [
                _change(_build(rows, count), [kind] * (count // 8), queries) for kind in _CHANGES
            ]
            cells = (f"{figure(1e6 * mean)} ({figure(1e3 * longest)})" for mean, longest in costs)
            table.add([f"{count:,}", *cells])
            run.record("changes", rows=count, seconds=dict(zip(_CHANGES, costs, strict=True)))
            means = [1e6 * mean for mean, _ in costs]
    run.summarise("A change in the largest index: slowest kind", max, means, "{:.1f} µs")


def _churn(run: Run, rows: int) -> None:
    queries, changed = _data(rows).queries, _build(rows)
    kinds = np.random.default_rng(0).choice(_CHANGES, rows // 10).tolist()
    caption = (
        f"Milliseconds for a search of {rows:,} rows after mixed changes, beside a new index of "
        "the same rows. The first count is near the worst, since a merge of them all soon follows."
    )
    columns = [Column(name, 9) for name in ("Changes", "Queries", "Changed", "New", "Ratio")]
    ratios, sizes = [], []
    with run.table("After many changes", caption, columns) as table:
        for start, stop in pairwise([0, len(kinds) * 9 // 10, len(kinds)]):
            _change(changed, kinds[start:stop], queries[::-1][start:])
            fresh = ht.Index(changed.get(changed.ids), ids=changed.ids, copy=False)
            for count in _QUERY_COUNTS:
                calls = [partial(index.search, queries[:count], _K) for index in (changed, fresh)]
                after, new = _interleaved(run, calls, count)
                if not all(map(np.array_equal, *(call() for call in calls))):
                    run.note("The two indexes gave different answers.")
                    run.status = 1
                ratios.append(after / new)
                times = figure(1e3 * after), figure(1e3 * new), f"{ratios[-1]:.2f}×"
                table.add([f"{stop:,}", f"{count:,}", *times])
                run.record("churn", changes=stop, queries=count, changed=after, new=new)
            sizes.append(changed.nbytes / fresh.nbytes)
    run.summarise("Search time after the changes: worst", max, ratios)
    run.summarise("Memory after the changes: worst", max, sizes)


def _filters(run: Run, rows: int) -> None:
    order, queries = np.random.default_rng(0).permutation(rows), _data(rows).queries
    share = max(rows // 100, _K)
    groups, documents = np.char.mod("group %d", order // share), order // _K
    metadata, mask = {"group": groups, "document": documents}, order < share
    index = ht.Index(_data(rows).rows, ids=_ids(rows), metadata=metadata, copy=False)
    limits: dict[str, dict[str, Any]] = {
        "All": {},
        "`mask`": {"mask": mask},
        "`among`": {"among": index.ids[mask]},
        "`where`, one": {"where": {"group": "group 0"}},
        "`where`, many": {"where": {"document": np.unique(documents[mask]).tolist()}},
    }
    caption = (
        f"Milliseconds for a search of {rows:,} rows, and of a random 1% with its share of that. "
        f"`where` names one string, or an integer for every {_K} of the allowed rows."
    )
    columns = [Column("Queries", 9), *(Column(name, 13) for name in limits)]
    shares, ratios = [], []
    with run.table("Among 1% of the rows", caption, columns) as table:
        for count in _QUERY_COUNTS:
            calls = [
                partial(index.search, queries[:count], _K, **limit) for limit in limits.values()
            ]
            full, *limited = _interleaved(run, calls, count)
            shares += [seconds / full for seconds in limited]
            cells = (f"{figure(1e3 * seconds)} ({seconds / full:.1%})" for seconds in limited)
            table.add([f"{count:,}", figure(1e3 * full), *cells])
            mask_time, among, *where = limited
            ratios += [seconds / among for seconds in where]
            run.record(
                "filters", queries=count, full=full, mask=mask_time, among=among, where=where
            )
    run.summarise("1% of the rows: largest share of a full search", max, shares, "{:.1%}")
    run.summarise("1% of the rows: `where` over `among`, worst", max, ratios)


def _open(run: Run, rows: int) -> None:
    data = _data(rows)
    caption = (
        f"Milliseconds for a new process to open {rows:,} rows from the page cache and answer one "
        "query. halftile checks the file against its checksums, and faiss has none."
    )
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "halftile"), Path(folder, "faiss")
        _build(rows).save(ours)
        ways = {"`Index.load`": (_load, ours, False), "with `mmap`": (_load, ours, True)}
        if "faiss-cpu" in run.facts["versions"]:
            _write_faiss(theirs, data.rows)
            ways["faiss `read_index`"] = _read_faiss, theirs, False
            ways["with `IO_FLAG_MMAP_IFC`"] = _read_faiss, theirs, True
        turns: dict[str, list[float]] = {name: [] for name in ways}
        nearest = _ids(rows)[ht.knn(data.rows, data.queries[0], 1).indices.item()]
        for _ in range(run.schedule.rounds):
            for name, (function, path, mmap) in ways.items():
                if turn := run.alone(function, path, mmap, data.queries[:1]):
                    turns[name].append(turn[0])
                    run.status |= bool(turn[1] != nearest)
    seconds = {name: median(times) for name, times in turns.items() if times}
    with run.table("Opening", caption, [Column("Way", 24, text=True), Column("ms", 7)]) as table:
        for name, value in seconds.items():
            table.add([name, figure(1e3 * value)])
    run.record("open", rows=rows, seconds=seconds)
    if len(seconds) == 4:
        read, mapped, faiss_read, faiss_mapped = seconds.values()
        run.summarise("Opening: share of faiss's time", max, [read / faiss_read])
        run.summarise("Mapping: share of faiss's time to read", max, [mapped / faiss_read])
        run.summarise("Mapping: share of faiss's time to map", max, [mapped / faiss_mapped])


def _load(path: Path, mmap: bool, query: Any) -> tuple[float, int]:
    start = perf_counter()
    index = ht.Index.load(path, mmap=mmap)
    found = index.search(query, _K).indices
    return perf_counter() - start, int(found[0, 0])


def _write_faiss(path: Path, rows: Any) -> None:
    import faiss

    index = faiss.IndexIDMap(faiss.IndexFlatL2(_COLUMNS))
    index.add_with_ids(rows, _ids(len(rows)))
    faiss.write_index(index, str(path))


def _read_faiss(path: Path, mmap: bool, query: Any) -> tuple[float, int]:
    import faiss

    start = perf_counter()
    index = faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC if mmap else 0)
    _, found = index.search(query, _K)
    return perf_counter() - start, int(found[0, 0])


_SUITES = {"changes": _changes, "churn": _churn, "filters": _filters, "open": _open}
