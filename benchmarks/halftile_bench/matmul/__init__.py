"""``halftile bench matmul``: Gemma's shapes, or a checkpoint's, beside the peers and ceilings."""

import argparse
from contextlib import closing

import halftile as ht
from halftile import cpu
from halftile.cli.errors import CommandError
from halftile.cli.tables import figure, print_paragraph
from halftile_bench import options
from halftile_bench.matmul import backends, compression, memory, speed, tuning
from halftile_bench.matmul.contenders import CONTENDERS
from halftile_bench.matmul.models import MODELS, checkpoint_layers, gemma_layers
from halftile_bench.matmul.roofline import Roofline
from halftile_bench.matmul.suites import SUITES, Selection
from halftile_bench.matmul.summary import speed_targets
from halftile_bench.race import Schedule
from halftile_bench.run import Run
from halftile_bench.worker import Worker

_FULL = Schedule(rounds=11, turn=0.02, budget=8, behind=3, patience=8)
_QUICK = Schedule(rounds=3, turn=0.01, budget=1, behind=3, patience=2)


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench matmul`` command."""
    parser.description = "Time matrix products beside the peers and this machine's ceilings."
    parser.set_defaults(run=main)
    options.add_common(parser, [*SUITES, "memory", "compression", "tuning"], CONTENDERS)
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
    selection = _select(args)
    has_weights = args.weights is not None
    usual = ["packed"] if args.quick or has_weights else [*SUITES, "memory"]
    suites = args.suite or ([] if args.backend else usual)
    compared = _backends(args.backend)

    with run, closing(Worker()) as worker:
        roofline = Roofline(worker, selection.rotation, 2 * run.schedule.turn)
        run.facts.update(weights=args.weights, rotation=selection.rotation, ceilings=roofline.rates)
        _print_key(roofline, args.weights)

        results = []
        for name, suite in SUITES.items():
            if name in suites:
                results += speed.run_suite(run, name, suite(selection), roofline)
        speed.print_first_calls(results)

        has_bf16 = ht.machine().has_bf16
        targets = speed_targets(results, has_bf16, roofline.bf16_is_faster)
        if "memory" in suites:
            targets += memory.run_suite(run, selection)
        if compared:
            targets += backends.run_suite(run, selection, roofline, compared)
        if "compression" in suites:
            targets += compression.run_suite(run, selection)
        if "tuning" in suites:
            targets += tuning.run_suite(run, selection)
        machine = f"a CPU {'with' if has_bf16 else 'without'} BF16 instructions"
        run.summarise(targets, machine, with_goals=not (args.quick or has_weights))
        if exceeded := sum(result.exceeds_ceiling for result in results):
            print_paragraph(f"A contender exceeded the ceiling in {exceeded} of the cells.")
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


def _select(args: argparse.Namespace) -> Selection:
    models = args.model or (["270m"] if args.quick else MODELS)
    if args.weights is not None:
        layers = checkpoint_layers(args.weights)
    else:
        layers = gemma_layers(models)
        if args.quick:
            layers = [layer for layer in layers if layer.name.endswith(("up", "down"))]
    last_level = max(cpu.report().caches)
    rotation = max(2**27, 2 * last_level) if args.quick else max(2**28, 4 * last_level)
    return Selection(models, layers, args.rows, rotation, args.quick)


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
