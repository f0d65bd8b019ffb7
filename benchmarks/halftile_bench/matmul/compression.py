"""Compressed weights against plain ones, whichever halftile would choose."""

import itertools
import time
from collections.abc import Callable, Sequence
from statistics import geometric_mean

import halftile as ht
from halftile.gemm.offline_tuning import compare
from halftile.gemm.packed import pack_as
from halftile.io.tables import Column, Table, dimensions, print_heading, print_paragraph
from halftile_bench.matmul.jobs import Array, Linear, Weights
from halftile_bench.matmul.suites import Selection
from halftile_bench.run import Run

_ROWS = (1, 2, 4, 16, 128, 512)
_ROUNDS = 21
_TURN = 0.01


def run_suite(run: Run, selection: Selection) -> None:
    """Print the table, and sum it up."""
    rows = selection.rows or _ROWS
    print_heading("Compression")
    print_paragraph("The bytes of compressed weights over plain ones', and their speed at each M.")
    width = max(len(layer.name) for layer in selection.layers)
    titles = ("Bytes", *(f"M = {m}" for m in rows))
    table = Table([Column("Work", width, text=True), Column("N×K", 11), *map(Column, titles)])
    shares: list[float] = []
    gains: list[tuple[int, float]] = []
    for layer in selection.layers:
        weights = Weights(layer.n, layer.k, selection.rotation, stored=layer.stored)
        if measured := run.alone(_measure, weights, rows):
            share, gain = measured
            cells = (f"{ratio:.2f}×" for ratio in gain.values())
            table.add([layer.name, dimensions(layer.n, layer.k), f"{share:.3f}", *cells])
            run.record("compression", work=layer.name, bytes=share, gains=gain)
            shares.append(share)
            gains += gain.items()
    run.print_notes()
    one, many = ([g for m, g in gains if m == 1], [g for m, g in gains if m >= 128])
    run.summarise("Compressed vs plain, M = 1: geometric mean", geometric_mean, one)
    run.summarise("Compressed vs plain, M ≥ 128: geometric mean", geometric_mean, many)
    run.summarise("Compressed bytes over plain: largest", max, shares, "{:.3f}×")


def _measure(weights: Weights, rows: Sequence[int]) -> tuple[float, dict[int, float]]:
    ht.set_config(autotune=False)  # so that the plain ones stay so
    plain, compressed = (
        [pack_as(w, name) for w in weights.matrices(2)] for name in ("bfloat16", "bfloat12")
    )
    gains = {}
    for m in rows:
        x = Linear(m, weights).x()
        before, after = compare([_turn(x, plain), _turn(x, compressed)], _ROUNDS)
        gains[m] = before / after
    return sum(w.nbytes for w in compressed) / sum(w.nbytes for w in plain), gains


def _turn(x: Array, rotation: Sequence[ht.PackedWeight]) -> Callable[[], float]:
    weights = itertools.cycle(rotation)

    def seconds() -> float:
        calls, start = 0, time.perf_counter()
        while time.perf_counter() - start < _TURN:
            ht.linear(x, next(weights))
            calls += 1
        return (time.perf_counter() - start) / calls

    return seconds
