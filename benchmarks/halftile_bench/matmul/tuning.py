"""What the tuner gains, what it misses of a much wider grid, and what it costs."""

import functools
import os
import tempfile
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

import halftile as ht
from halftile.cli.tables import Column, Table, dimensions, print_heading, print_paragraph
from halftile.gemm import rehearsal
from halftile.gemm.recipes import Recipe
from halftile.gemm.rehearsal import Layer, Rehearsal
from halftile_bench.matmul.suites import Selection
from halftile_bench.run import Run

_FIRST_CALLS = 100
_FINAL_ROUNDS = 41


class _Figures(NamedTuple):
    winner: str
    grid: int
    over_default: float
    of_best: float
    cost: float


def run_suite(run: Run, selection: Selection) -> None:
    """Print the table, and sum it up."""
    bf16, f32 = np.dtype(ht.bfloat16), np.dtype(np.float32)
    cells = [
        (m, Layer(layer.n, layer.k, bf16, bf16))
        for layer in selection.layers
        for m in selection.rows_of(layer)
        if layer.name.endswith(("up", "down")) and (selection.rows or m >= 128)
    ]
    cells += [(n, Layer(n, n, f32, f32, packed=False)) for n in selection.sides([512, 1024])]
    print_heading("Tuning")
    print_paragraph(
        "The speed of the tuner's choice over the default's, and over that of the best in a grid. "
        f"The cost is the time of the first {_FIRST_CALLS} calls over that of untuned ones, made "
        "in turns with them."
    )
    titles = ("vs default", "Grid", "vs best", "Cost")
    columns = [Column("M×N×K", 24, text=True), *(Column(title, 6) for title in titles)]
    table = Table([*columns, Column("Choice", 40, text=True)])
    rows = []
    for m, layer in cells:
        if (row := run.alone(_measure, m, layer)) is None:
            continue
        name = dimensions(m, layer.n, layer.k) + ("" if layer.packed else " unpacked")
        cost = f"{row.cost:+.0%}"
        table.add(
            [
                name,
                f"{row.over_default:.2f}×",
                str(row.grid),
                f"{row.of_best:.2f}×",
                cost,
                row.winner,
            ]
        )
        run.record("tuning", work=name, **row._asdict())
        rows.append(row)
    run.print_notes()
    run.summarise_ratios("Tuned vs default", [row.over_default for row in rows])
    run.summarise("Tuned vs best of the grid: worst cell", min, (row.of_best for row in rows))
    run.summarise("Cost of tuning: worst cell", max, (row.cost for row in rows), "{:.0%}")


def _measure(m: int, layer: Layer) -> _Figures:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HALFTILE_CACHE_DIR"] = folder  # this process is ours, and must start untuned
        stage = Rehearsal(layer)
        plan = stage.plan(m, ht.get_config()["backend"])
        grid, seconds, call = plan.work.wide(), stage.timer(plan), stage.caller(plan)
        untuned = stage.caller(rehearsal.with_recipe(plan, grid[0]))
        untuned()
        pairs = [(call(), untuned()) for _ in range(_FIRST_CALLS)]

    recipes = grid[0], plan.tuner.next, _best_of(grid, seconds)
    distinct = list(dict.fromkeys(recipes))
    timings = [functools.partial(seconds, recipe) for recipe in distinct]
    times = dict(zip(distinct, rehearsal.compare(timings, _FINAL_ROUNDS), strict=True))
    default, tuned, _ = (times[recipe] for recipe in recipes)
    cost = sum(pair[0] for pair in pairs) / sum(pair[1] for pair in pairs) - 1
    return _Figures(str(recipes[1]), len(grid), default / tuned, min(times.values()) / tuned, cost)


def _best_of(grid: Sequence[Recipe], seconds: Callable[[Recipe], float]) -> Recipe:
    """Drop the slower two thirds until one is left. Each timing is beside one of the default."""
    ratios: dict[Recipe, list[float]] = {recipe: [] for recipe in grid}
    while len(ratios) > 1:
        for _ in range(max(1, 48 // len(ratios))):
            for recipe, timings in ratios.items():
                timings.append(seconds(recipe) / seconds(grid[0]))
        kept = sorted(ratios, key=lambda recipe: median(ratios[recipe]))[: (len(ratios) + 2) // 3]
        ratios = {recipe: ratios[recipe] for recipe in kept}
    return next(iter(ratios))
