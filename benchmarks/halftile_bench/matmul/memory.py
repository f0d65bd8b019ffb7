"""The bytes of packed weights, and the scratch that a call takes."""

from collections.abc import Sequence
from itertools import product

import numpy as np

import halftile as ht
from halftile.io.tables import Column, dimensions, figure
from halftile_bench.footprint import measure, megabytes
from halftile_bench.matmul.jobs import Linear, Weights
from halftile_bench.matmul.suites import Selection
from halftile_bench.run import Run


def run_suite(run: Run, selection: Selection) -> None:
    """Print both tables, and sum them up."""
    _packed_bytes(run, selection)
    _scratch(run, selection)


def _packed_bytes(run: Run, selection: Selection) -> None:
    caption = "A packed matrix after calls with 1 and 128 rows, beside its BF16 bytes."
    work = Column("Work", max(len(layer.name) for layer in selection.layers), text=True)
    columns = [work, Column("N×K", 11), Column("Pack ms"), Column("Ratio")]
    weights = [Weights(layer.n, layer.k, 0, stored=layer.stored) for layer in selection.layers]
    ratios = []
    with run.table("Packed bytes", caption, columns) as table:
        measured = run.alone(_pack_all, weights) or ()
        for layer, (nbytes, seconds) in zip(selection.layers, measured, strict=False):
            shape = layer.n, layer.k
            ratios.append(nbytes / (2 * layer.n * layer.k))
            table.add([layer.name, dimensions(*shape), figure(1e3 * seconds), f"{ratios[-1]:.3f}"])
            run.record("memory", work=layer.name, shape=shape, packed_bytes=nbytes, seconds=seconds)
    run.summarise("Packed bytes over BF16 bytes: largest", max, ratios, "{:.3f}×")


def _scratch(run: Run, selection: Selection) -> None:
    sizes, k = ((128, 1024), 256) if selection.quick else ((2048, 8192), 1024)
    caption = "MB by which a new process grows during its first `linear`, given an `out`."
    columns = [Column("M×N×K", 14), Column("Packed"), Column("Unpacked")]
    peaks: dict[bool, list[int]] = {True: [], False: []}
    with run.table("Scratch", caption, columns) as table:
        for m, n in zip(sizes, sizes, strict=True) if selection.quick else product(sizes, sizes):
            job = Linear(m, Weights(n, k, rotation=0))
            row = {packed: run.alone(_peak_bytes, job, packed) for packed in peaks}
            table.add([dimensions(*job.shape), *map(megabytes, row.values())])
            run.record(
                "memory", shape=job.shape, scratch_packed=row[True], scratch_unpacked=row[False]
            )
            for packed, peak in row.items():
                if peak is not None:
                    peaks[packed].append(peak)
    growth = [(max(column) - column[0]) / 1e6 for column in peaks.values() if column]
    work = f"Scratch growth at {sizes[1] // sizes[0]} times M and N"
    run.summarise(work, max, growth, "{:.1f} MB")


def _pack_all(all_weights: Sequence[Weights]) -> list[tuple[int, float]]:
    return [_pack(weights) for weights in all_weights]


def _pack(weights: Weights) -> tuple[int, float]:
    matrix = weights.matrix(0)
    packed, seconds, _ = measure(lambda: ht.pack(matrix))
    for m in (1, 128):
        ht.linear(Linear(m, weights).x(), packed)
    return packed.nbytes, seconds


def _peak_bytes(job: Linear, packed: bool) -> int | None:
    x, matrix = job.x(), job.weights.matrix(0)
    w = ht.pack(matrix) if packed else matrix
    out = np.ones((job.m, job.weights.n), ht.bfloat16)
    return measure(lambda: ht.linear(x, w, out=out))[2]
