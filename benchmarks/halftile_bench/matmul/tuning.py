"""What the tuner gains, what it misses of a much wider grid, and what it costs."""

from typing import NamedTuple

import numpy as np

import halftile as ht
from halftile import _core
from halftile.gemm.offline_tuning import Calls, Layer, MockLayer, compare
from halftile.io.tables import Column, Table, dimensions, print_heading, print_paragraph
from halftile_bench.matmul.suites import Selection
from halftile_bench.run import Run

_FIRST_CALLS = 100
_FINAL_ROUNDS = 41


class _Figures(NamedTuple):
    winner: str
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
    titles = ("vs default", "vs best", "Cost")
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
    mock, backend = MockLayer(layer), ht.get_config()["backend"]
    _core.set_tuning_file(b"")  # this process is ours, and its winners are not the user's
    default, tuned, best = (Calls(mock, m, backend, kind) for kind in ("off", "afresh", "wide"))
    default.settle()
    pairs = [(tuned.once(), default.once()) for _ in range(_FIRST_CALLS)]
    cost = sum(pair[0] for pair in pairs) / sum(pair[1] for pair in pairs) - 1
    tuned.settle()
    best.settle()
    distinct = {calls.record.config: calls.seconds for calls in (default, tuned, best)}
    times = dict(zip(distinct, compare(list(distinct.values()), _FINAL_ROUNDS), strict=True))
    ours, usual = times[tuned.record.config], times[default.record.config]
    return _Figures(tuned.record.config, usual / ours, min(times.values()) / ours, cost)
