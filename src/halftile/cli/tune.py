"""``halftile tune``: tune layers ahead of time, and see whether another back end is faster."""

import argparse
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import halftile as ht
from halftile import _core, tuning
from halftile.gemm.offline_tuning import Calls, Layer, MockLayer, compare
from halftile.io.errors import CommandError, reporting_models
from halftile.io.tables import Column, Table, dimensions, figure, print_paragraph
from halftile.models.checkpoint.matrices import find_matrices

_ROUNDS = 7
_WORTH_A_SETTING = 1.05


def run(args: argparse.Namespace) -> int:
    """Tune every layer at every M, printing each as it finishes."""
    layers = _layers(args)
    backends = ht.machine().backends
    print_paragraph(f"GFLOP/s on {ht.machine().threads} threads. Winners go to {_writable_file()}")
    table = Table(
        [
            Column("M×N×K", 22, text=True),
            *(Column(title, 8) for title in ("Default", "Tuned", *backends[1:])),
            Column("Winner", 40, text=True),
        ]
    )
    gains = []
    _core.clear_plan_cache()  # a plan that has settled would not be tuned again
    try:
        for layer in layers:
            mock = MockLayer(layer)
            gains += [_tune(mock, m, backends, args.wide, table) for m in args.rows]
    except MemoryError:
        raise CommandError(f"not enough memory to tune {dimensions(layer.n, layer.k)}") from None
    print_paragraph(_advice(backends, gains, args.unpacked))
    return 0


def _layers(args: argparse.Namespace) -> list[Layer]:
    shapes = [(shape, args.gated) for shape in args.shapes]
    if args.weights is not None:
        with reporting_models():
            matrices = find_matrices(args.weights)
        for matrix in matrices:
            shapes.append((matrix.shape, False))
            if "gate" in matrix.name:
                shapes.append((matrix.shape, True))
    if not shapes:
        raise CommandError("nothing to tune: give shapes such as 2048x640, or --weights MODEL")
    dtypes = np.dtype(args.dtype), np.dtype(args.x_dtype or args.dtype)
    return [
        Layer(n, k, *dtypes, gated, not args.unpacked) for (n, k), gated in dict.fromkeys(shapes)
    ]


def _tune(
    mock: MockLayer, m: int, backends: Sequence[str], wide: bool, table: Table
) -> dict[str, float]:
    """Tune one product under each setting, and return each back end's speed over the default's."""
    default, tuned = Calls(mock, m, "auto", "off"), {}
    default.settle()
    for setting in ("auto", *backends[1:]):
        untuned = Calls(mock, m, setting, "off")
        untuned.settle()
        if setting in ("auto", untuned.record.backend):
            tuned[setting] = Calls(mock, m, setting, "wide" if wide else "afresh")
    trials = {setting: calls.settle() for setting, calls in tuned.items()}

    times = compare([calls.seconds for calls in (default, *tuned.values())], _ROUNDS)
    seconds, winner = (
        dict(zip(("default", *tuned), times, strict=True)),
        tuned["auto"].record.config,
    )
    if winner == default.record.config:
        seconds["default"] = seconds["auto"]

    n, k, _, _, gated, _ = mock.layer
    rates = {name: figure(2 * (1 + gated) * m * n * k / s / 1e9) for name, s in seconds.items()}
    table.add(
        [
            dimensions(m, n, k) + (" gated" if gated else ""),
            *(rates.get(name, "declines") for name in ("default", "auto", *backends[1:])),
            winner if trials["auto"] else "nothing to tune at this size",
        ]
    )
    return {name: seconds["auto"] / seconds.get(name, seconds["auto"]) for name in backends[1:]}


def _writable_file() -> Path:
    path = tuning.results_file()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()
    except OSError as error:
        raise CommandError(
            f"cannot write to {path}: {error.strerror}; set HALFTILE_CACHE_DIR to a folder that "
            "can be written"
        ) from error
    return path


def _advice(backends: Sequence[str], gains: Sequence[dict[str, float]], unpacked: bool) -> str:
    if len(backends) == 1:
        return "This build has only the native back end; `make onednn` adds oneDNN's two."
    means = {name: statistics.geometric_mean(row[name] for row in gains) for name in backends[1:]}
    best = max(means, key=means.__getitem__)
    if unpacked or means[best] < _WORTH_A_SETTING:
        return "Keep the backend setting at auto."
    return (
        f"The {best} back end is {means[best]:.2f} times as fast on these layers. To use it, set "
        f"HALFTILE_BACKEND={best} or call halftile.set_config(backend={best!r}). A row's last bits "
        "may then depend on its batch."
    )
