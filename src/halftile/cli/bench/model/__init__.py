"""``halftile bench model``: a whole language model, accelerated and in plain PyTorch."""

import argparse
from collections.abc import Sequence
from importlib import metadata

import numpy as np

import halftile as ht
from halftile.cli.bench import options
from halftile.cli.bench.model import sources
from halftile.cli.bench.model.contenders import (
    CHECKED_TOKENS,
    CONTENDERS,
    FORMS,
    REFERENCE,
    Continuation,
)
from halftile.cli.bench.model.results import GENERATION_GOALS, Results
from halftile.cli.bench.race import Lane, Schedule, race
from halftile.cli.bench.run import Run
from halftile.cli.bench.worker import WorkerError
from halftile.cli.tables import print_paragraph

_FULL = Schedule(rounds=15, turn=0.1, budget=30, behind=3, patience=10)
_QUICK = Schedule(rounds=3, turn=0.02, budget=2, behind=3, patience=2)

_PROMPT_TOKENS = 256
_NEW_TOKENS = 16


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench model`` command."""
    parser.description = "Time a language model with halftile, and in PyTorch's float32 and BF16."
    parser.set_defaults(run=main)
    parser.add_argument(
        "name",
        nargs="?",
        metavar="NAME",
        help="a causal language model's Hugging Face name or folder, or a configuration with "
        f"random weights: {', '.join(sources.RANDOM)} (default: {sources.SMOLLM2}, and "
        "gemma3-tiny with --quick)",
    )
    options.add_common(parser, ["generation", "prompt"], CONTENDERS)
    for flag, default, what in (
        ("--prompt-tokens", _PROMPT_TOKENS, "the length of the prompt"),
        ("--new-tokens", _NEW_TOKENS, "the tokens generated in one turn"),
    ):
        help_text = f"{what} (default: {default})"
        parser.add_argument(
            flag, type=options.positive, default=default, metavar="N", help=help_text
        )


def main(args: argparse.Namespace) -> int:
    """Run the benchmark, and return the exit status."""
    run = Run("model", args, CONTENDERS, _QUICK if args.quick else _FULL)
    name = args.name or ("gemma3-tiny" if args.quick else sources.SMOLLM2)
    results = Results({"generation": args.new_tokens, "prompt": args.prompt_tokens})
    positions = 1 + max(CHECKED_TOKENS, *results.tokens.values())

    with sources.checkpoint(name, positions) as source:
        run.facts["model"] = name
        run.facts["versions"]["transformers"] = metadata.version("transformers")
        # The prompt comes last, since a contender that is stopped in it has to load again.
        jobs = {
            "generation": Continuation(source, 1, args.new_tokens),
            "prompt": Continuation(source, args.prompt_tokens, 1),
        }
        jobs = {suite: job for suite, job in jobs.items() if suite in (args.suite or jobs)}
        with run:
            _print_key(name, args)
            lanes = run.lanes(FORMS, Continuation)
            results.errors = _errors(run, lanes, next(iter(jobs.values())))
            for suite, job in jobs.items():
                outcomes = results.outcomes[suite] = race(job, lanes, run.schedule)
                run.record(suite, outcomes, tokens=results.tokens[suite])
                if any(o.failure and FORMS[n].accelerated for n, o in outcomes.items()):
                    run.status = 1
            results.print([lane.contender for lane in lanes])
            run.print_notes()

            has_bf16 = ht.machine().has_bf16
            usual = (args.prompt_tokens, args.new_tokens) == (_PROMPT_TOKENS, _NEW_TOKENS)
            run.summarise(
                results.targets(name, has_bf16),
                f"a CPU {'with' if has_bf16 else 'without'} BF16 instructions",
                with_goals=usual and name in GENERATION_GOALS and not args.quick,
            )
    return run.status


def _errors(run: Run, lanes: Sequence[Lane], job: Continuation) -> dict[str, float]:
    """Return the distance of each contender's logits from float32's, over the norm of those."""
    if all(lane.contender.name != REFERENCE for lane in lanes):
        run.note(f"The logits' error needs {REFERENCE} among the contenders.")
        return {}
    logits = {}
    for lane in lanes:
        name = lane.contender.name
        try:
            logits[name] = lane.worker_for(job).call(FORMS[name].logits, job.source)
        except WorkerError as error:
            run.note(f"{lane.contender.label} {error.kind}: {error}")
    if REFERENCE not in logits:
        return {}
    reference = logits[REFERENCE].astype(np.float64)
    norm = np.linalg.norm(reference)
    errors = {name: float(np.linalg.norm(each - reference) / norm) for name, each in logits.items()}
    run.record("logits", tokens=CHECKED_TOKENS, errors=errors)
    return errors


def _print_key(name: str, args: argparse.Namespace) -> None:
    print_paragraph(f"Model: {name}{', with random weights' if name in sources.RANDOM else ''}")
    print_paragraph(
        f"Speeds are medians of interleaved calls to `generate`: for {args.new_tokens} tokens "
        f"after one, and for one after a prompt of {args.prompt_tokens}. halftile packs BF16 for "
        "both models. Peak memory is the whole process's, with loading and mapped files, and "
        "private memory is what it holds apart from files. The error is the relative root mean "
        f"square against PyTorch float32, in the centred logits of {CHECKED_TOKENS} random tokens."
    )
