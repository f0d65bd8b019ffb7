"""Measures the table of costs that the search's plans weigh, for this CPU."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import halftile as ht
from halftile import _core, config
from halftile.io.tables import Column
from halftile.search import costs, filters, planner
from halftile_bench.run import Run

_NARROW, _WIDE = 64, 384  # two widths tell a step's cost for a row from that for a value
_VALUES = 16 << 20  # so that the rows do not fit in a cache
_QUERIES = 320
_TURNS = 3


def print_costs(run: Run, quick: bool, fashion_mnist: Path) -> None:
    """Print this CPU's table beside the one in use."""
    measured = run.alone(_measure, _VALUES // (64 if quick else 1))
    if measured is None:
        return
    caption = (
        "The fields of `halftile.search.costs.Costs` on one core, in nanoseconds but for the last. "
        "Plans need them only within a factor of two."
    )
    columns = [Column("Step", 16, text=True), Column("Measured", 9), Column("In use", 9)]
    with run.table("The machine's costs", caption, columns) as table:
        for (name, here), used in zip(
            measured.items(), asdict(costs.DEFAULT).values(), strict=True
        ):
            unit = 1 if name == "kernel_slowdown" else 1e9
            table.add([name, f"{here * unit:.3g}", f"{used * unit:.3g}"])
            run.record("machine", work=name, measured=here, used=used)


def _best(call: Callable[[], Any], **options: Any) -> float:
    def once() -> float:
        start = perf_counter()
        call()
        return perf_counter() - start

    with planner.overriding(**options):
        return min(once() for _ in range(_TURNS))


def _by_width(rows: np.ndarray, kernel: filters.Filter) -> dict[str, float]:
    """The seconds of each step for one row or one pair, at the rows' width."""
    count, flat = len(rows), _core.SegmentLayout.flat
    fixed = {"filter": kernel, "screen": False, "coarse_copy": False, "always_sweep": True}
    queries, cached = -rows[:_QUERIES], rows[: _QUERIES * 2]
    build = partial(ht.Index, rows, copy=False)
    rounding = _best(build, layout=flat, **fixed)
    with planner.overriding(layout=flat, **fixed):
        index = build()
        # A filter with a huge margin passes every pair, and a radius of 0 passes none.
        with planner.overriding(margin_width=1e9):
            blind = ht.Index(cached)
    picks = np.random.default_rng(0).permutation(count)[: count // 8]
    sweep = _best(lambda: index.search_radius(queries, 0), **fixed)
    with ht.profile() as profile:
        nearest = _best(lambda: index.search(queries, 100), **fixed)
    counts = profile.calls[0].counts
    return {
        "round": rounding / count,
        "tree": (_best(build, layout=_core.SegmentLayout.tree, **fixed) - rounding) / count,
        "stream": _best(lambda: index.search_radius(queries[0], 0), **fixed) / count,
        "pair": sweep / count / _QUERIES,
        "measure": _best(lambda: blind.search_radius(queries, 0), **fixed) / len(cached) / _QUERIES,
        # This counts the measuring too, which overlaps the wait for memory.
        "fetch": _best(lambda: ht.knn(rows[::-7], queries[0], 1)) / len(rows[::-7]),
        "copy": _best(lambda: rows[picks]) / len(picks),
        "beyond sweep": (nearest - sweep) / counts["hits"],
        "survivors": counts["survivors"] / counts["hits"],
    }


def _measure(values: int) -> dict[str, float]:
    ht.set_config(threads=1)
    random, kernel = (
        np.random.default_rng(0),
        filters.candidates(_WIDE, config.current()).filters[0],
    )
    narrow, wide = (
        _by_width(random.standard_normal((values // columns, columns), np.float32), kernel)
        for columns in (_NARROW, _WIDE)
    )

    def line(step: str) -> tuple[float, float]:
        slope = (wide[step] - narrow[step]) / (_WIDE - _NARROW)
        return max(narrow[step] - _NARROW * slope, 0), max(slope, 0)

    (tree_row, tree_value), (measure_pair, measure_value) = line("tree"), line("measure")
    test_pair, product = line("pair")
    table = costs.Costs(
        stream_byte=wide["stream"] / costs.row_bytes(kernel, _WIDE),
        fetch_value=wide["fetch"] / _WIDE,
        copy_value=wide["copy"] / _WIDE,
        round_value=wide["round"] / _WIDE,
        tree_row=tree_row,
        tree_value=tree_value,
        measure_pair=measure_pair,
        measure_value=measure_value,
        test_pair=test_pair,
        hit=max(narrow["beyond sweep"] - narrow["survivors"] * narrow["fetch"], 0),
        kernel_slowdown=product * kernel.rate,
    )
    return asdict(table)
