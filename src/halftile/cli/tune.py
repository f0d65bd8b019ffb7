"""``halftile tune``: tune layers ahead of time, and see whether another back end is faster."""

import argparse
import functools
import math
import statistics
from collections.abc import Sequence

import numpy as np

import halftile as ht
from halftile.cli.checkpoints import find_matrices
from halftile.cli.errors import CommandError
from halftile.cli.tables import Column, Table, dimensions, figure, print_paragraph
from halftile.gemm import rehearsal, store
from halftile.gemm.plan import Plan
from halftile.gemm.recipes import Recipe
from halftile.gemm.rehearsal import Layer, Rehearsal

_ROUNDS = 7
_WORTH_A_SETTING = 1.05


def run(args: argparse.Namespace) -> int:
    """Tune every layer at every M, printing each as it finishes."""
    layers = _layers(args)
    backends = ht.machine().backends
    print_paragraph(f"GFLOP/s on {ht.machine().threads} threads. Winners go to {store.folder()}")
    table = Table(
        [
            Column("M×N×K", 22, text=True),
            *(Column(title, 8) for title in ("Default", "Tuned", *backends[1:])),
            Column("Winner", 40, text=True),
        ]
    )
    gains = []
    try:
        for layer in layers:
            stage = Rehearsal(layer)
            gains += [_tune(stage, m, backends, args.wide, table) for m in args.rows]
    except MemoryError:
        raise CommandError(f"not enough memory to tune {dimensions(layer.n, layer.k)}") from None
    print_paragraph(_advice(backends, gains, args.unpacked))
    return 0


def _layers(args: argparse.Namespace) -> list[Layer]:
    shapes = [(shape, args.gated) for shape in args.shapes]
    if args.weights is not None:
        for matrix in find_matrices(args.weights):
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
    stage: Rehearsal, m: int, backends: Sequence[str], wide: bool, table: Table
) -> dict[str, float]:
    """Tune one product under each setting, and return each back end's speed over the default's."""
    plans = {"auto": stage.plan(m, "auto")}
    plans |= {
        backend: plan
        for backend in backends[1:]
        if stage.serving(plan := stage.plan(m, backend)) == backend
    }
    timers = {setting: stage.timer(plan) for setting, plan in plans.items()}
    winners = {}
    for setting, plan in plans.items():
        if plan.tuned:
            candidates = plan.work.wide() if wide else plan.work.likely()
            winners[setting] = rehearsal.winner(candidates, timers[setting])
            _keep(plan, winners[setting])
        else:
            winners[setting] = plan.work.likely()[0]

    entries = [("auto", plans["auto"].work.likely()[0]), *winners.items()]
    timings = [functools.partial(timers[setting], recipe) for setting, recipe in entries]
    default, *rest = rehearsal.compare(timings, _ROUNDS)
    seconds = dict(zip(winners, rest, strict=True))
    if winners["auto"] == entries[0][1]:
        default = seconds["auto"]

    shape, gated = plans["auto"].shape, stage.layer.gated
    rates = {
        name: figure(2 * (1 + gated) * math.prod(shape) / time / 1e9)
        for name, time in {"default": default, **seconds}.items()
    }
    table.add(
        [
            dimensions(*shape) + (" gated" if gated else ""),
            *(rates.get(name, "declines") for name in ("default", "auto", *backends[1:])),
            str(winners["auto"]) if plans["auto"].tuned else "nothing to tune at this size",
        ]
    )
    return {name: seconds["auto"] / seconds.get(name, seconds["auto"]) for name in backends[1:]}


def _keep(plan: Plan, winner: Recipe) -> None:
    try:
        store.save(plan.work.key, winner)
    except OSError as error:
        raise CommandError(
            f"cannot write to {store.folder()}: {error.strerror}; set HALFTILE_CACHE_DIR to a "
            "folder that can be written"
        ) from error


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
