"""How DBSCAN's tasks and bytes grow with a cluster, counted by running its graph in one process."""

from typing import Any

from halftile.arrays import Array
from halftile.io.tables import Column
from halftile.search.dbscan import dbscan
from halftile_bench.run import Run
from halftile_bench.search.datasets import Source
from halftile_bench.search.radii import neighbour_radius

_CHUNKS = 200


def count(run: Run, quick: bool) -> None:
    """Print a row for each size of cluster."""
    source = Source("uniform", 2000 if quick else 1_000_000, 3)
    rows = source.load().rows
    eps = neighbour_radius(rows)
    expected = dbscan(rows, eps, 5).labels
    caption = (
        f"DBSCAN on {source.label}, planned for each number of one-thread workers and run in this "
        "process. The bytes are those of every task's inputs, as if none were on its worker."
    )
    titles = ("Workers", "Tasks", "A worker", "MB", "MB a worker", "Times the data")
    with run.table("Growth", caption, [Column(title, 7) for title in titles]) as table:
        for workers in (2,) if quick else (2, 10, 30, 100):
            labels, inputs = _run_as_planned(rows, eps, workers)
            tasks, nbytes, same = len(inputs), sum(inputs), bool((labels == expected).all())
            figures = workers, tasks, tasks / workers, nbytes / 1e6, nbytes / 1e6 / workers
            table.add([f"{each:,.0f}" for each in (*figures, nbytes / rows.nbytes)])
            run.record("growth", workers=workers, tasks=tasks, bytes=nbytes, same_bits=same)
            run.status |= not same


def _run_as_planned(rows: Array, eps: float, workers: int) -> tuple[Array, list[int]]:
    """The labels, and the bytes that each of halftile's tasks was given."""
    import dask
    import dask.array as da
    from dask.callbacks import Callback
    from dask.sizeof import sizeof

    import halftile.dask

    inputs = []

    def note(key: Any, graph: Any, state: Any) -> None:
        if "halftile-" in str(key):
            inputs.append(sum(sizeof(state["cache"][each]) for each in graph[key].dependencies))

    data = da.from_array(rows, chunks=(len(rows) // _CHUNKS, -1), name=False)
    with dask.config.set(scheduler="synchronous", num_workers=workers), Callback(pretask=note):
        return halftile.dask.dbscan(data, eps, 5).compute(), inputs
