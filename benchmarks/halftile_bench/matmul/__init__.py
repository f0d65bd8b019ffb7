"""``halftile bench matmul``: Gemma's shapes, or a checkpoint's, beside the peers and ceilings."""

import argparse
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

import halftile as ht
from halftile import cpu
from halftile.io.errors import CommandError
from halftile.io.tables import figure, print_paragraph
from halftile_bench import options
from halftile_bench.matmul import backends, compression, memory, speed, tuning
from halftile_bench.matmul.contenders import CONTENDERS
from halftile_bench.matmul.models import MODELS, Layer, checkpoint_layers, gemma_layers
from halftile_bench.matmul.roofline import Roofline
from halftile_bench.matmul.suites import RACES, Selection
from halftile_bench.race import Schedule
from halftile_bench.run import Run
from halftile_bench.worker import Worker

_FULL = Schedule(rounds=11, turn=0.02, budget=8, behind=3, patience=8)
_QUICK = Schedule(rounds=3, turn=0.01, budget=1, behind=3, patience=2)

SUITES: dict[str, Callable[[Run, Selection], None]] = {
    **{name: partial(speed.run_suite, name) for name in RACES},
    "memory": memory.run_suite,
    "compression": compression.run_suite,
    "tuning": tuning.run_suite,
}


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench matmul`` command."""
    parser.description = "Time matrix products beside the peers and this machine's ceilings."
    parser.set_defaults(run=main)
    options.add_common(parser, SUITES, CONTENDERS)
    options.add_names(parser, "--model", MODELS, "take Gemma's shapes from these only")
    parser.add_argument(
        "-m",
        "--rows",
        nargs="+",
        type=options.positive,
        metavar="M",
        help="the rows of x, and the sides of the squares",
    )
    parser.add_argument(
        "--backend",
        choices=("all", "brgemm", "onednn"),
        help="compare oneDNN's back ends with the native one, in place of the usual suites",
    )
    parser.add_argument(
        "--weights",
        metavar="MODEL",
        help="run a model's own matrices in place of Gemma's shapes: a safetensors file, "
        "the index or folder of a sharded one, or a Hugging Face name",
    )


def main(args: argparse.Namespace) -> int:
    """Run the benchmark, and return the exit status."""
    run = Run("matmul", args, CONTENDERS, _QUICK if args.quick else _FULL)
    models = args.model or (["270m"] if args.quick else MODELS)
    layers = _layers(args, models)
    last_level = max(cpu.report().caches)
    rotation = max(2**27, 2 * last_level) if args.quick else max(2**28, 4 * last_level)
    usual = ["packed"] if args.quick or args.weights is not None else [*RACES, "memory"]
    suites = args.suite or ([] if args.backend else usual)
    compared = _backends(args.backend)

    with run, closing(Worker()) as worker:
        roofline = Roofline(worker, rotation, 2 * run.schedule.turn)
        selection = Selection(models, layers, args.rows, rotation, args.quick, roofline)
        run.facts.update(weights=args.weights, rotation=rotation, ceilings=roofline.rates)
        _print_key(roofline, args.weights)
        for name, run_suite in SUITES.items():
            if name in suites:
                run_suite(run, selection)
        speed.print_first_calls(run.outcomes)
        if compared:
            backends.run_suite(run, selection, compared)
    return run.status


def _backends(choice: str | None) -> tuple[str, ...]:
    if choice is None:
        return ()
    chosen = (ht.machine().backends[1:] or ("onednn",)) if choice == "all" else (choice,)
    try:
        with ht.config_context(backend=chosen[0]):
            return chosen
    except ValueError as error:
        raise CommandError(str(error)) from error


def _layers(args: argparse.Namespace, models: Sequence[str]) -> list[Layer]:
    if args.weights is not None:
        return checkpoint_layers(args.weights)
    layers = gemma_layers(models)
    return [layer for layer in layers if not args.quick or layer.name.endswith(("up", "down"))]


def _print_key(roofline: Roofline, weights: str | None) -> None:
    rates = {kind: figure(rate / 1e9) for kind, rate in roofline.rates.items()}
    if weights is not None:
        print_paragraph(f"Weights: {weights}")
    print_paragraph(
        f"Ceilings: {rates['float32']} GFLOP/s in float32, {rates['bfloat16']} in BF16, and "
        f"{rates['memory']} GB/s from memory. Each cell measures its own again. Figures are "
        "medians of interleaved turns. The error is the largest against float64 in a sample of "
        "the outputs, over the largest of them. PyTorch and oneDNN (prepacked) work in the "
        "weights' type."
    )
