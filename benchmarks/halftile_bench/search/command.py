"""The options and the course of a run, which the benchmarks of search and clustering share."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from halftile.io.errors import CommandError
from halftile.io.tables import print_paragraph
from halftile_bench import ceilings, options
from halftile_bench.contender import Contender
from halftile_bench.race import Schedule
from halftile_bench.run import Run
from halftile_bench.search import datasets
from halftile_bench.search.speed import Suite, run_suite

_FULL = Schedule(rounds=5, turn=0.1, budget=8, behind=1.25, patience=12)
_QUICK = Schedule(rounds=2, turn=0.02, budget=1, behind=1.25, patience=2)


@dataclass(frozen=True)
class Benchmark:
    """A search benchmark.

    Attributes
    ----------
    name : str
        The command's name.
    contenders : sequence of Contender
        The libraries that can take part.
    suites : callable
        Given whether the run is quick, returns the races by name. A quick run takes the first.
    solo_suites : mapping
        Measurements of halftile alone. Each takes the run, whether it is quick, and
        Fashion-MNIST's folder.
    has_ceiling : bool
        Whether its picture shows the CPU's int8 peak.
    """

    name: str
    contenders: Sequence[Contender]
    suites: Callable[[bool], dict[str, Suite]]
    solo_suites: Mapping[str, Callable[[Run, bool, Path], None]]
    has_ceiling: bool = False

    def configure(self, parser: argparse.ArgumentParser) -> None:
        """Make `parser` this benchmark's command."""
        suites = self.suites(False)
        names = dict.fromkeys(case.source.name for suite in suites.values() for case in suite.cases)
        parser.set_defaults(run=self.main)
        options.add_common(parser, [*suites, *self.solo_suites], self.contenders)
        options.add_names(parser, "--data", names, "race on these data sets only")
        parser.add_argument(
            "--columns",
            nargs="+",
            type=options.positive,
            metavar="N",
            help="race only on the data sets that have this many columns",
        )
        parser.add_argument(
            "--fashion-mnist",
            type=Path,
            metavar="FOLDER",
            help=f"where Fashion-MNIST's IDX files are (default: {datasets.FASHION_MNIST})",
        )

    def main(self, args: argparse.Namespace) -> int:
        """Run the benchmark, and return the exit status."""
        run = Run(self.name, args, self.contenders, _QUICK if args.quick else _FULL)
        suites, solo = self._select(args)
        if args.fashion_mnist is not None:
            datasets.read_fashion_mnist(args.fashion_mnist)  # A bad folder fails before the run.
        folder = args.fashion_mnist or datasets.FASHION_MNIST

        with run:
            if self.has_ceiling and (args.json or args.plot):
                # It is measured before any contender's process competes for a core.
                rates = [ceilings.arithmetic("int8", 0.02) for _ in range(9)]
                run.facts["ceilings"] = {"int8": median(rates)}
            if suites:
                print_paragraph(
                    "Times are milliseconds to build and search, as medians of interleaved turns. "
                    "In brackets: how many answers differ from float64, among an even sample of "
                    "the queries (Checked). Survivors are the rows per query that pass the filter."
                )
            for name, suite in suites.items():
                run_suite(run, name, suite, folder)
            for name in solo:
                self.solo_suites[name](run, args.quick, folder)
        return run.status

    def _select(self, args: argparse.Namespace) -> tuple[dict[str, Suite], list[str]]:
        every = self.suites(args.quick)
        if args.suite:
            names = args.suite
        elif args.data or args.columns:
            names = list(every)
        else:
            names = list(every)[:1] if args.quick else [*every, *self.solo_suites]

        suites = {}
        for name, suite in every.items():
            cases = [
                case
                for case in suite.cases
                if (not args.data or case.source.name in args.data)
                and (not args.columns or case.source.columns in args.columns)
            ]
            if name in names and cases:
                suites[name] = replace(suite, cases=cases)
        solo = [name for name in self.solo_suites if name in names]
        if not suites and not solo:
            raise CommandError("no case of the chosen suites matches --data and --columns")
        return suites, solo
