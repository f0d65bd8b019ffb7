"""The memory of an index, of a search and of DBSCAN, and how it and the time grow with the rows.

Every measurement is of halftile alone, in a new process.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import halftile as ht
from halftile import cpu
from halftile.io.tables import Column, Table, figure, print_heading, print_paragraph
from halftile_bench.footprint import measure, megabytes
from halftile_bench.run import Run
from halftile_bench.search.datasets import Source
from halftile_bench.search.radii import quantile_radius
from halftile_bench.turns import Diagnosis


@dataclass(frozen=True)
class _SearchCost:
    seconds: float
    index_ratio: float
    search_bytes: int | None
    knn_bytes: int | None
    kernel: str


@dataclass(frozen=True)
class _ClusteringCost:
    seconds: float
    peak_bytes: int | None


def search_memory(run: Run, quick: bool, _: Path) -> None:
    """Measure an index and a search, on wide data and on data that crowds the filter."""
    rows, queries = (5000, 200) if quick else (100_000, 5000)
    sources = [Source("gaussian", rows, columns, queries) for columns in (128, 384)]
    sources.append(Source("tight-blobs", rows // 2, 128, queries))
    costs = _search_table(run, "memory", "Memory", sources)
    int8 = {kernel.name for kernel in cpu.FILTER_KERNELS if kernel.b == "int8"}
    ratios = [cost.index_ratio for cost in costs if cost.kernel in int8]
    work = "Index bytes over the rows' with the int8 filter: largest"
    run.summarise(work, max, ratios)
    _summarise_peaks(run, "Search", costs)


def search_scale(run: Run, quick: bool, _: Path) -> None:
    """Measure a search again at ten times the rows."""
    rows, queries = (2000, 200) if quick else (100_000, 5000)
    sources = [Source("gaussian", count, 64, queries) for count in (rows, 10 * rows)]
    costs = _search_table(run, "scale", "Ten times the rows", sources)
    growth = [costs[1].seconds / costs[0].seconds] if len(costs) == 2 else []
    run.summarise("Ten times the rows: time", max, growth)
    _summarise_peaks(run, "Ten times the rows", costs[1:])


def clustering_memory(run: Run, quick: bool, _: Path) -> None:
    """Measure DBSCAN where every row is a neighbour of every other."""
    rows = 1000 if quick else 20_000
    sources = [Source("gaussian", count, 64) for count in (rows, 2 * rows, 4 * rows)]
    caption = "`eps` takes in all the data, so lists of neighbours would grow quadratically."
    costs = _clustering_table(run, "memory", "Memory when dense", caption, sources, dense=True)
    _summarise_growth(run, "Dense, four times the rows: memory", costs)


def clustering_scale(run: Run, quick: bool, _: Path) -> None:
    """Measure DBSCAN again at ten times the rows."""
    rows = 500 if quick else 50_000
    sources = [Source("blobs", count, 64) for count in (rows, 10 * rows)]
    caption = "`eps` is the 1% quantile of the distances, so a row has ten times the neighbours."
    costs = _clustering_table(run, "scale", "Ten times the rows", caption, sources, dense=False)
    growth = [costs[1].seconds / costs[0].seconds] if len(costs) == 2 else []
    run.summarise("Ten times the rows: time", max, growth)
    _summarise_growth(run, "Ten times the rows: memory", costs)


def _search_table(run: Run, suite: str, title: str, sources: list[Source]) -> list[_SearchCost]:
    print_heading(title)
    print_paragraph(
        f"{sources[0].queries:,} queries, k = 10. The time is to build and search, and the index's "
        "bytes are relative to the rows'. MB are the peak beyond the inputs, index and results."
    )
    numbers = (Column(name, 7) for name in ("ms", "Index", "`search` MB", "`knn` MB"))
    table = Table([Column("Data", 22, text=True), *numbers, Column("Filter", 20, text=True)])
    costs = []
    for source in sources:
        indexed, streamed = run.alone(_index_cost, source), run.alone(_knn_bytes, source)
        if indexed is None:
            continue
        seconds, ratio, peak, kernel = indexed
        costs.append(_SearchCost(seconds, ratio, peak, streamed, kernel))
        peaks = megabytes(peak), megabytes(streamed)
        table.add([source.label, figure(1e3 * seconds), f"{ratio:.2f}×", *peaks, kernel])
        run.record(suite, work=source.label, **asdict(costs[-1]))
    run.print_notes()
    return costs


def _clustering_table(
    run: Run, suite: str, title: str, caption: str, sources: list[Source], *, dense: bool
) -> list[_ClusteringCost]:
    print_heading(title)
    print_paragraph(f"{caption} Memory is the peak beyond the data.")
    numbers = (Column(name, 7) for name in ("ms", "MB", "Bytes a row"))
    table = Table([Column("Data", 18, text=True), *numbers])
    costs = []
    for source in sources:
        cost = run.alone(_clustering_cost, source, dense)
        if cost is None:
            continue
        costs.append(cost)
        peak = cost.peak_bytes
        per_row = "n/a" if peak is None else f"{peak / source.rows:,.0f}"
        table.add([source.label, figure(1e3 * cost.seconds), megabytes(peak), per_row])
        run.record(suite, work=source.label, **asdict(cost))
    run.print_notes()
    return costs


def _summarise_peaks(run: Run, subject: str, costs: list[_SearchCost]) -> None:
    peaks = [peak for cost in costs for peak in (cost.search_bytes, cost.knn_bytes)]
    sizes = [peak / 1e6 for peak in peaks if peak is not None]
    run.summarise(f"{subject}: largest extra memory", max, sizes, "{:.0f} MB")


def _summarise_growth(run: Run, work: str, costs: list[_ClusteringCost]) -> None:
    peaks = [cost.peak_bytes for cost in costs if cost.peak_bytes]
    growth = [peaks[-1] / peaks[0]] if len(peaks) > 1 else []
    run.summarise(work, max, growth)


def _beyond_results(search: Callable[[], Any]) -> tuple[float, int | None]:
    (distances, indices), seconds, peak = measure(search)
    return seconds, None if peak is None else max(0, peak - distances.nbytes - indices.nbytes)


def _index_cost(source: Source) -> tuple[float, float, int | None, str]:
    data = source.load()
    index, building, _ = measure(lambda: ht.Index(data.rows))
    with ht.profile() as profile:
        searching, peak = _beyond_results(lambda: index.search(data.queries, 10))
    kernel = Diagnosis.of(profile.calls).kernel
    return building + searching, index.nbytes / data.rows.nbytes, peak, kernel


def _knn_bytes(source: Source) -> int | None:
    data = source.load()
    return _beyond_results(lambda: ht.knn(data.rows, data.queries, 10))[1]


def _clustering_cost(source: Source, dense: bool) -> _ClusteringCost:
    from halftile.cluster import DBSCAN

    rows = source.load().rows
    model = DBSCAN(eps=1000.0 if dense else quantile_radius(rows), min_samples=5)
    _, seconds, peak = measure(lambda: model.fit(rows))
    return _ClusteringCost(seconds, peak)
