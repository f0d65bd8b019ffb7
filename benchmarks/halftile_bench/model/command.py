"""The course of a run of ``halftile bench model``."""

import argparse
from importlib import metadata

from halftile.io.tables import print_paragraph
from halftile_bench.model import ERROR_TOKENS, accuracy, sources
from halftile_bench.model.contenders import CONTENDERS, FORMS, Continuation
from halftile_bench.model.results import Results
from halftile_bench.race import Schedule, race
from halftile_bench.run import Run

_FULL = Schedule(rounds=15, turn=0.1, budget=30, behind=3, patience=10)
_QUICK = Schedule(rounds=3, turn=0.02, budget=2, behind=3, patience=2)


def main(args: argparse.Namespace) -> int:
    """Run the benchmark, and return the exit status."""
    run = Run("model", args, CONTENDERS, _QUICK if args.quick else _FULL)
    name = args.name or ("gemma3-tiny" if args.quick else sources.SMOLLM2)
    results = Results({"generation": args.new_tokens, "prompt": args.prompt_tokens})
    checked = args.error_tokens or (accuracy.PIECE if args.quick else ERROR_TOKENS)
    positions = 1 + max(accuracy.PIECE, *results.tokens.values())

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
            _print_key(name, args, checked)
            lanes = run.lanes(FORMS, Continuation)
            job = next(iter(jobs.values()))
            results.errors, results.centred = accuracy.measure(run, lanes, job, checked)
            for suite, job in jobs.items():
                outcomes = results.outcomes[suite] = race(job, lanes, run.schedule)
                count = results.tokens[suite]
                run.record(suite, outcomes, tokens=count, work=f"{name}, {count} tokens")
                if any(o.failure and FORMS[n].accelerated for n, o in outcomes.items()):
                    run.status = 1
            results.print([lane.contender for lane in lanes])
            run.print_notes()
            results.summarise(run)
    return run.status


def _print_key(name: str, args: argparse.Namespace, checked: int) -> None:
    print_paragraph(f"Model: {name}{', with random weights' if name in sources.RANDOM else ''}")
    print_paragraph(
        f"Speeds are medians of interleaved calls to `generate`: for {args.new_tokens} tokens "
        f"after one, and for one after a prompt of {args.prompt_tokens}. Packed copies are always "
        "BF16. Peak memory is the whole process's, with loading and mapped files, and "
        "private memory is what it holds apart from files. The error is the relative root mean "
        f"square against PyTorch float32, in the logits of {checked:,} random tokens. The centred "
        "error leaves out each position's mean logit, which does not reach the probabilities."
    )
