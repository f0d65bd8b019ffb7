"""``halftile bench dask``: one-thread workers beside one process with as many threads."""

import argparse
import contextlib
import logging
import os
import signal
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

import halftile as ht
from halftile.arrays import Array
from halftile.extras import import_extra
from halftile.io.tables import Column, Table, dimensions, figure, print_paragraph
from halftile.search.dbscan import dbscan
from halftile_bench import dask_growth, options
from halftile_bench.contender import Contender
from halftile_bench.outcome import Outcome
from halftile_bench.race import Schedule
from halftile_bench.run import Run
from halftile_bench.search.datasets import Source
from halftile_bench.search.radii import neighbour_radius, quantile_radius

_CONTENDERS = (
    Contender("halftile", "One process", "halftile", "halftile", {}),
    Contender("dask", "Dask", "distributed", "distributed", {}),
)
_SCHEDULE = Schedule(rounds=3, turn=0, budget=0, behind=0, patience=0)
_CHUNKS_PER_WORKER = 4
_K = 10


@dataclass(frozen=True)
class _Job:
    """Work on `rows`. `lazy` is given `halftile.dask`, and the rows as a Dask array."""

    label: str
    rows: Array
    alone: Callable[[], Sequence[Array]]
    lazy: Callable[[Any, Any], Sequence[Any]]


def _knn(quick: bool) -> _Job:
    count, queries = (20_000, 1000) if quick else (1_000_000, 10_000)
    data = Source("gaussian", count, 128, queries).load()
    return _Job(
        f"knn, gaussian {dimensions(*data.rows.shape)}, {queries:,} queries, k = {_K}",
        data.rows,
        lambda: ht.knn(data.rows, data.queries, _K),
        lambda library, rows: library.knn(rows, data.queries, _K),
    )


def _dbscan(rows: Array, eps: float, kind: str) -> _Job:
    return _Job(
        f"dbscan, {kind}, {dimensions(*rows.shape)}",
        rows,
        lambda: [dbscan(rows, eps, 5).labels],
        lambda library, rows: [library.dbscan(rows, eps, 5)],
    )


def _dense(quick: bool) -> _Job:
    rows = Source("blobs", 5000 if quick else 200_000, 64).load().rows
    return _dbscan(rows, quantile_radius(rows), "dense blobs")


def _sparse(quick: bool) -> _Job:
    """With ten neighbours to a row, a block alone finds few core rows, and every pass has work."""
    rows = Source("gaussian", 2000 if quick else 200_000, 64).load().rows
    return _dbscan(rows, neighbour_radius(rows), "sparse gaussian")


_JOBS = {"knn": _knn, "dbscan": _dense, "dbscan-sparse": _sparse}
_SUITES = (*_JOBS, "growth")


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench dask`` command."""
    parser.description = (
        "Time halftile.dask on a local cluster of one-thread workers, beside one process with as\n"
        "many threads, and check that the two give the same bits."
    )
    parser.set_defaults(run=main, contenders=None, patience=None, plot=None)
    options.add_basic(parser, _SUITES)


def main(args: argparse.Namespace) -> int:
    """Run the benchmark, and return the exit status."""
    for module in ("dask", "distributed", "scipy"):
        import_extra(module, "dask", "this benchmark")
    run = Run("dask", args, _CONTENDERS, _SCHEDULE)
    suites = dict.fromkeys(args.suite or _SUITES)
    with run:
        if timed := [name for name in suites if name in _JOBS]:
            _time_jobs(run, timed, args.quick)
        if "growth" in suites:
            dask_growth.count(run, args.quick)
    return run.status


def _time_jobs(run: Run, names: Sequence[str], quick: bool) -> None:
    workers = ht.machine().threads
    with _local_cluster(workers) as client:
        print_paragraph(
            "Milliseconds, as medians of alternating turns. The rows start in the memory of the "
            "process, or of the workers. Dask's time runs from building the graph to having the "
            "result."
        )
        titles = ["One process", "Dask", "Ratio", "Same bits"]
        table = Table([Column("Work", 50, text=True), *(Column(title, 7) for title in titles)])
        for name in names:
            job = _JOBS[name](quick)
            alone, spread, same = _race(job, client, workers, run.schedule.rounds)
            ratio = alone.seconds / spread.seconds
            times = (figure(1e3 * outcome.seconds) for outcome in (alone, spread))
            table.add([job.label, *times, f"{ratio:.2f}×", "yes" if same else "NO"])
            run.record(name, {"halftile": alone, "dask": spread}, work=job.label, same_bits=same)
            run.status |= not same
            run.summarise(f"{name}: Dask vs one process", min, [ratio])


@contextlib.contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    """A client of a cluster that listens on the loopback interface only."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _race(job: _Job, client: Any, workers: int, rounds: int) -> tuple[Outcome, Outcome, bool]:
    """The times of one process and of the workers, and whether every answer had the same bits."""
    import dask
    import dask.array as da

    import halftile.dask

    chunks = np.array_split(job.rows, _CHUNKS_PER_WORKER * workers)
    scattered = zip(client.scatter(chunks, hash=False), chunks, strict=True)
    rows = da.concatenate([da.from_delayed(f, chunk.shape, chunk.dtype) for f, chunk in scattered])
    rows = rows.persist()
    client.run(_load_halftile)

    alone, spread, same = Outcome(), Outcome(), True
    for _ in range(rounds):
        with _suspended(client.run(os.getpid).values()), _timing(alone):
            expected = job.alone()
        with _timing(spread):
            found = dask.compute(*job.lazy(halftile.dask, rows))
        same &= all(a.tobytes() == b.tobytes() for a, b in zip(found, expected, strict=True))
    return alone, spread, same


def _load_halftile() -> None:
    import halftile.dask  # noqa: F401


@contextlib.contextmanager
def _timing(outcome: Outcome) -> Iterator[None]:
    start = perf_counter()
    yield
    outcome.turns.append(perf_counter() - start)


@contextlib.contextmanager
def _suspended(workers: Collection[int]) -> Iterator[None]:
    """Even an idle worker takes some of a core."""
    try:
        for pid in workers:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGCONT)
