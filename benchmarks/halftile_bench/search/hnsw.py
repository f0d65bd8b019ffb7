"""From how many queries on does faiss's HNSW, with its building counted, beat an exact search?"""

import math
from dataclasses import asdict, dataclass
from importlib import util
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import halftile as ht
from halftile.io.errors import CommandError
from halftile.io.tables import Column, figure
from halftile_bench.run import Run
from halftile_bench.search.datasets import Source

_K = 10
_RECALLS = (0.95, 0.99)
_GRAPHS = ((16, 40), (32, 40))  # M and efConstruction: a quick graph, and faiss's usual one
_WIDTHS = (10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 160, 192, 256, 384, 512)  # efSearch
_TURNS = 3


@dataclass(frozen=True)
class _Line:
    """A search's seconds, as those to build and those for each query."""

    build: float
    query: float
    setting: str = ""

    def overtakes(self, exact: "_Line") -> float:
        """The number of queries from which it is the faster."""
        gain = exact.query - self.query
        return max(self.build - exact.build, 0) / gain if gain > 0 else math.inf


def crossover(run: Run, quick: bool, fashion_mnist: Path) -> None:
    """Print where the two lines cross, for several numbers of rows and two recalls."""
    if util.find_spec("faiss") is None:
        run.note("HNSW was left out: faiss-cpu is not installed.")
        return run.print_notes()
    sources = [Source("wordnet", rows, 384, 2000) for rows in (3000, 10_000, 33_000, 80_000)]
    caption = (
        f"k = {_K}. Building is in milliseconds, and a query in microseconds, in a batch. HNSW has "
        "the graph and the narrowest search with which it overtakes soonest at that recall."
    )
    titles = ("Recall", "Exact: build", "query", "HNSW: build", "query", "Overtakes at")
    columns = [
        Column("Data", 21, text=True),
        *map(Column, titles),
        Column("Setting", 12, text=True),
    ]
    with run.table("Exact search against HNSW", caption, columns) as table:
        for source in [Source("blobs", 1000, 32, 100)] if quick else sources:
            lines = run.alone(_lines, source, fashion_mnist)
            if isinstance(lines, str):
                run.note(f"{source.name} was left out: {lines}")
            if not isinstance(lines, tuple):
                continue
            exact, graphs = lines
            for recall, graph in graphs.items():
                queries = graph.overtakes(exact)
                times = (1e3 * exact.build, 1e6 * exact.query, 1e3 * graph.build, 1e6 * graph.query)
                where = "never" if math.isinf(queries) else f"{float(f'{queries:.2g}'):,.0f}"
                table.add(
                    [source.label, f"{recall:.0%}", *map(figure, times), where, graph.setting]
                )
                facts: dict[str, Any] = {
                    "exact": asdict(exact),
                    "hnsw": asdict(graph),
                    "overtakes": queries,
                }
                run.record("hnsw", work=source.label, recall=recall, **facts)
    return None


def _timed(call: Any, *arguments: Any, turns: int = _TURNS) -> tuple[float, Any]:
    times = []
    for _ in range(turns):
        start = perf_counter()
        result = call(*arguments)
        times.append(perf_counter() - start)
    return min(times), result


def _lines(source: Source, fashion_mnist: Path) -> tuple[_Line, dict[float, _Line]] | str:
    """The exact search's line and the best HNSW's for each recall, or why there is no data."""
    try:
        data = source.load(fashion_mnist)
    except CommandError as error:
        return str(error)
    rows, queries = data.rows, data.queries
    # Where HNSW can win there are many queries, so the index gets any screen that those repay.
    with ht.profile() as profile:
        index = ht.Index(rows, copy=False)
        index.search(np.tile(queries, (5, 1)), _K)
    seconds, truth = _timed(index.search, queries, _K)
    exact = _Line(sum(call.zones.get("build", 0) for call in profile.calls), seconds / len(queries))

    import faiss  # only now, since its idle threads spin

    faiss.omp_set_num_threads(ht.machine().threads)
    lines: dict[float, list[_Line]] = {}
    for links, effort in _GRAPHS:
        graph = faiss.IndexHNSWFlat(source.columns, links)
        graph.hnsw.efConstruction = effort
        build, _ = _timed(graph.add, rows, turns=1)
        wanted = list(_RECALLS)
        for graph.hnsw.efSearch in _WIDTHS:
            found = graph.search(queries, _K)[1]
            recall = (found[:, :, None] == truth.indices[:, None, :]).sum() / found.size
            while wanted and recall >= wanted[0]:
                query = _timed(graph.search, queries, _K)[0] / len(queries)
                line = _Line(build, query, f"M={links}, ef={graph.hnsw.efSearch}")
                lines.setdefault(wanted.pop(0), []).append(line)
            if not wanted:
                break
    return exact, {
        recall: min(each, key=lambda line: (line.overtakes(exact), line.query))
        for recall, each in lines.items()
    }
