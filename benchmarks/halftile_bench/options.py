"""The options that every benchmark takes."""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from halftile.io.arguments import positive as positive
from halftile_bench.contender import Contender
from halftile_bench.race import Schedule


def add_names(parser: argparse.ArgumentParser, flag: str, names: Iterable[str], what: str) -> None:
    """Add an option that takes one or more of `names`."""
    choices = list(names)
    parser.add_argument(
        flag,
        nargs="+",
        action="extend",
        choices=choices,
        metavar="NAME",
        help=f"{what}: {', '.join(choices)}",
    )


def add_basic(parser: argparse.ArgumentParser, suites: Iterable[str]) -> None:
    """Add the options that choose suites, set the length of the run and save the results."""
    parser.add_argument("--quick", action="store_true", help="a few seconds, with no download")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every measurement here")
    add_names(parser, "--suite", suites, "run only these suites")
    parser.add_argument(
        "--rounds", type=positive, metavar="N", help="run N rounds, however long they take"
    )


def add_common(
    parser: argparse.ArgumentParser, suites: Iterable[str], contenders: Sequence[Contender]
) -> None:
    """Add the basic options, and those of a race among several contenders."""
    add_basic(parser, suites)
    parser.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help="draw the first suite, or those named by --suite, as .png, .svg or .pdf",
    )
    add_names(
        parser,
        "--contenders",
        (contender.name for contender in contenders),
        "time these in place of each suite's own",
    )
    parser.add_argument(
        "--patience",
        type=positive,
        metavar="SECONDS",
        help="stop no peer sooner than this, however much faster another peer was",
    )


def adjust(schedule: Schedule, args: argparse.Namespace) -> Schedule:
    """Apply ``--rounds`` and ``--patience`` to a benchmark's own schedule."""
    if args.rounds:
        schedule = replace(schedule, rounds=args.rounds, budget=float("inf"))
    if args.patience:
        schedule = replace(schedule, patience=args.patience)
    return schedule
