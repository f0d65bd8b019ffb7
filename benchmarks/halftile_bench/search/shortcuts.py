"""halftile against itself: what each shortcut gains.

Each case runs in a new process, where the two ways take turns. Set-up is timed with the search.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

import halftile as ht
from halftile import config
from halftile._core import SegmentLayout
from halftile.io.errors import CommandError
from halftile.io.tables import Column, Table, figure, print_heading, print_paragraph
from halftile.search import filters, planner, plans
from halftile.search.dbscan import dbscan
from halftile_bench.race import Schedule
from halftile_bench.run import Run
from halftile_bench.search.datasets import Data, Source
from halftile_bench.search.radii import quantile_radius

_K = 10
_FEWEST_ROUNDS = 3
_KEY = (
    "Times are milliseconds with set-up, as medians of interleaved calls, and the gain is the "
    "median of each round's. Pairs are those multiplied in full, as a share of those without."
)

_Search = Callable[[], Sequence[Any]]


@dataclass(frozen=True)
class _Ways:
    """One search without a shortcut and as the planner chooses, and a test that answers agree."""

    without: _Search
    chosen: _Search
    agree: Callable[[Sequence[Any], Sequence[Any]], bool]


@dataclass(frozen=True)
class _Gain:
    seconds_without: float
    seconds: float
    ratio: float  # the median over the rounds
    rounds: int
    pairs: float  # that met the filter, as a share of those without the shortcut
    agree: bool
    reason: str


def screen_in_search(run: Run, quick: bool, fashion_mnist: Path) -> None:
    """Time `knn` with the screen turned off, and with the planner free to use it."""
    sources = [
        Source("fashion", 60_000, 784, 5000),
        Source("gpt2", 50_257, 768, 5000),
        Source("gaussian", 100_000, 128, 5000),
        Source("gaussian", 100_000, 384, 5000),
    ]
    sources = [Source("gaussian", 2000, 384, 200)] if quick else sources
    print_heading("The screen")
    print_paragraph(f"{sources[0].queries:,} queries, k = {_K}. {_KEY}")
    ways = partial(_knn_ways, k=_K, without={"screen": False})
    _summarise_screen(run, _table(run, "screen", ways, sources, fashion_mnist))


def screen_in_clustering(run: Run, quick: bool, fashion_mnist: Path) -> None:
    """Time DBSCAN with the screen turned off, and with the planner free to use it."""
    sources = [
        Source("fashion", 40_000, 784),
        Source("blobs", 50_000, 512),
        Source("gaussian", 20_000, 384),
    ]
    sources = [Source("gaussian", 1000, 384)] if quick else sources
    print_heading("The screen")
    print_paragraph(f"`min_samples=5`, and `eps` at the 1% quantile of the distances. {_KEY}")
    _summarise_screen(run, _table(run, "screen", _dbscan_ways, sources, fashion_mnist))


def self_join(run: Run, quick: bool, fashion_mnist: Path) -> None:
    """Time `knn` of the data against itself, and of the same rows as separate queries."""
    sources = [
        Source("fashion", 60_000, 784),
        Source("gpt2", 50_257, 768),
        Source("wordnet", 82_115, 384),
        Source("gaussian", 100_000, 128),
        Source("gaussian", 50_000, 384),
    ]
    sources = [Source("gaussian", 4096, 64)] if quick else sources
    print_heading("The self-join")
    print_paragraph(
        f"Every row's {_K} nearest. Without the shortcut, the queries are in reverse order. {_KEY}"
    )
    ratios = [gain.ratio for _, gain in _table(run, "once", _own_ways, sources, fashion_mnist)]
    run.summarise_ratios("Own rows vs separate queries", ratios)


def the_rest(run: Run, quick: bool, fashion_mnist: Path) -> None:
    """Time each other shortcut, on the work that suits it best."""
    sentences, images = Source("wordnet", 33_000, 384, 2000), Source("fashion", 30_000, 784, 2000)
    normal, plane = Source("gaussian", 100_000, 128, 1000), Source("uniform", 200_000, 3, 2000)
    clumps = Source("clumps", 20_000, 128, 5000)

    def knn(k: int = _K, **without: Any) -> Callable[[Data], _Ways]:
        return partial(_knn_ways, k=k, without=without)

    cases = {
        "The tree": (knn(layout=SegmentLayout.flat), [plane, images]),
        "No tree, k = 100": (knn(100, layout=SegmentLayout.tree), [sentences, normal]),
        "Guessed limits, k = 100": (knn(100, caution=math.inf), [sentences, normal]),
        "The 4-bit copy": (_single_ways, [Source("wordnet", 82_000, 384, 100)]),
        "Copying out 2% of the rows": (_masked_ways, [normal]),
    }
    for kernel in filters.candidates(sentences.columns, config.current()).filters:
        cases[f"`{kernel.name}`"] = knn(skipped_filter=kernel.name), [sentences, clumps]
    print_heading("The other shortcuts")
    print_paragraph(_KEY)
    for name, (ways, sources) in cases.items():
        print_paragraph(name)
        sources = [Source("gaussian", 4096, 64, 110)] if quick else sources
        gains = _table(run, "shortcuts", ways, sources, fashion_mnist)
        run.summarise(f"{name}: best cell", max, [gain.ratio for _, gain in gains])


def _summarise_screen(run: Run, gains: Sequence[tuple[Source, _Gain]]) -> None:
    for name, work in ("fashion", "Fashion-MNIST"), ("gaussian", "Gaussian, worst"):
        ratios = [gain.ratio for source, gain in gains if source.name == name]
        run.summarise(f"Screen on vs off: {work}", min, ratios)


def _table(
    run: Run, suite: str, ways: Callable[[Data], _Ways], sources: list[Source], fashion_mnist: Path
) -> list[tuple[Source, _Gain]]:
    numbers = (Column(name, 7) for name in ("Without", "With", "Gain", "Pairs", "Rounds"))
    table = Table([Column("Data", 19, text=True), *numbers])
    gains = []
    for source in sources:
        gain = run.alone(_compare, ways, source, fashion_mnist, run.schedule)
        if isinstance(gain, str):
            run.note(f"{source.name} was left out: {gain}")
        if not isinstance(gain, _Gain):
            continue
        label = source.label
        times = (figure(1e3 * seconds) for seconds in (gain.seconds_without, gain.seconds))
        table.add([label, *times, f"{gain.ratio:.2f}×", f"{gain.pairs:.0%}", str(gain.rounds)])
        run.record(suite, work=label, **asdict(gain))
        run.note(f"{label}: {gain.reason}." if gain.agree else f"{label}: THE ANSWERS DIFFER.")
        run.status |= not gain.agree
        gains.append((source, gain))
    run.print_notes()
    return gains


def _compare(
    make_ways: Callable[[Data], _Ways], source: Source, fashion_mnist: Path, schedule: Schedule
) -> _Gain | str:
    """The gain, or why the data cannot be had."""
    try:
        ways = make_ways(source.load(fashion_mnist))
    except CommandError as error:
        return str(error)
    searches = (ways.without, ways.chosen)
    times: tuple[list[float], list[float]] = ([], [])
    answers: list[Sequence[Any]] = [(), ()]
    deadline = perf_counter() + schedule.budget
    with ht.profile() as profile:
        for done in range(schedule.rounds):
            if done >= _FEWEST_ROUNDS and perf_counter() > deadline:
                break
            for way in (1, 0) if done % 2 else (0, 1):
                start = perf_counter()
                answers[way] = searches[way]()
                times[way].append(perf_counter() - start)
    without, chosen = profile.calls[0], profile.calls[len(profile.calls) // len(times[0]) - 1]
    return _Gain(
        seconds_without=median(times[0]),
        seconds=median(times[1]),
        ratio=median(before / after for before, after in zip(*times, strict=True)),
        rounds=len(times[0]),
        pairs=chosen.counts["pairs"] / without.counts["pairs"],
        agree=ways.agree(*answers),
        reason=chosen.reason,
    )


def _identical(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    return all(map(np.array_equal, ours, theirs))


def _off_and_on(search: _Search, without: dict[str, Any]) -> _Ways:
    def run_without() -> Sequence[Any]:
        with planner.overriding(**without):
            return search()

    return _Ways(run_without, search, _identical)


def _knn_ways(data: Data, k: int, without: dict[str, Any]) -> _Ways:
    return _off_and_on(lambda: ht.knn(data.rows, data.queries, k), without)


def _dbscan_ways(data: Data) -> _Ways:
    eps = quantile_radius(data.rows)
    return _off_and_on(lambda: dbscan(data.rows, eps, 5), {"screen": False})


def _single_ways(data: Data) -> _Ways:
    index = ht.Index(data.rows)
    for _ in range(plans.SINGLE_SEARCHES):
        index.search(data.queries[0], _K)
    return _off_and_on(
        lambda: [index.search(query, _K).indices for query in data.queries], {"coarse_copy": False}
    )


def _masked_ways(data: Data) -> _Ways:
    index, mask = ht.Index(data.rows), np.arange(len(data.rows)) % 50 == 0
    return _off_and_on(lambda: index.search(data.queries, _K, mask=mask), {"copy_out": False})


def _own_ways(data: Data) -> _Ways:
    # In another order, so that the planner takes them for any other queries.
    rows, separate = data.rows, data.rows[::-1].copy()

    def agree(without: Sequence[Any], chosen: Sequence[Any]) -> bool:
        return _identical([part[::-1] for part in without], chosen)

    return _Ways(lambda: ht.knn(rows, separate, _K), lambda: ht.knn(rows, rows, _K), agree)
