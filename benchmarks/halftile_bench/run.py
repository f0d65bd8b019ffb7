"""One run of a benchmark: its contenders' processes, its tables, its summary and its JSON file."""

import argparse
import json
import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from statistics import geometric_mean
from typing import Any, Self, TypeVar

import halftile as ht
from halftile import cpu
from halftile.io import outputs
from halftile.io.picture import Picture
from halftile.io.tables import Column, Table, print_heading, print_paragraph, print_table
from halftile_bench import footprint, options, plot
from halftile_bench.contender import Contender
from halftile_bench.outcome import Outcomes
from halftile_bench.race import Lane, Schedule
from halftile_bench.worker import WorkerError

T = TypeVar("T")

FORMAT_VERSION = 1


class Run:
    """The state that a benchmark's suites share. Use it as a context manager.

    Leaving the context prints the summary. It also ends the processes and saves what was
    measured, after Ctrl-C too.

    Attributes
    ----------
    schedule : Schedule
        The benchmark's schedule, adjusted by the options.
    facts : dict
        What the JSON file says besides the results.
    outcomes : list
        The outcomes of every race so far.
    status : int
        The exit status: 1 once halftile itself has failed a job.
    """

    def __init__(
        self,
        benchmark: str,
        args: argparse.Namespace,
        contenders: Sequence[Contender],
        schedule: Schedule,
    ) -> None:
        self._path: Path | None = args.json
        if self._path is not None:
            outputs.check_writable(self._path)
        self._picture = None if args.plot is None else Picture(args.plot, [self._path])
        self._suites: list[str] | None = args.suite
        self._chosen: list[str] | None = args.contenders
        wanted = [c for c in contenders if self._chosen is None or c.name in self._chosen]
        self._installed = {c.name: c for c in wanted if c.is_installed()}
        self._labels = {c.name: c.label for c in contenders}
        self._lanes: dict[str, Lane] = {}
        self._notes: list[str] = []
        self._results: list[dict[str, Any]] = []
        self._summary: list[tuple[str, str, str]] = []
        self.outcomes: list[Outcomes] = []
        self.schedule = options.adjust(schedule, args)
        self.status = 0
        report = cpu.report()
        self.facts: dict[str, Any] = {
            "format": FORMAT_VERSION,
            "benchmark": benchmark,
            "date": datetime.now().astimezone().isoformat(timespec="seconds"),
            "quick": args.quick,
            "cpu": report.model,
            "isa": ht.machine().isa,
            "threads": report.threads,
            "python": platform.python_version(),
            "settings": ht.get_config(),
            "schedule": asdict(self.schedule),
            "versions": {c.package: c.version() for c in self._installed.values()},
            "missing": sorted({c.package for c in wanted if c.name not in self._installed}),
            "summary": [],
        }

    def __enter__(self) -> Self:
        facts = self.facts
        versions = ", ".join(f"{name} {version}" for name, version in facts["versions"].items())
        print(f"## halftile bench {facts['benchmark']}")
        threads = f"{facts['threads']} thread{'' if facts['threads'] == 1 else 's'}"
        print_paragraph(f"{facts['cpu']} ({facts['isa']}), {threads}. {versions}")
        if facts["missing"]:
            print_paragraph(f"Not installed, so left out: {', '.join(facts['missing'])}.")
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        for lane in self._lanes.values():
            lane.close()
        if self._summary and kind is None:
            print_heading("Summary")
            print_table(("Work", "Cells", "Figure"), self._summary)
        # JSON has no NaN or infinity, so they become null.
        text = json.dumps({**self.facts, "results": self._results})
        document = json.loads(text, parse_constant=lambda constant: None)
        if self._path is not None and self._results:
            with outputs.replacing(self._path) as draft:
                draft.write_text(json.dumps(document, indent=1) + "\n")
        if self._picture is not None and kind is None:
            plot.draw(self._picture, [document], self._suites)

    def lanes(self, peers: Iterable[str], job_type: type) -> list[Lane]:
        """Return the lanes of halftile and `peers`, or of the contenders that the user chose."""
        names = dict.fromkeys(["halftile", *peers, *(self._chosen or ())])
        able = [c for name in names if (c := self._installed.get(name)) and job_type in c.ways]
        for contender in able:
            if contender.name not in self._lanes:
                self._lanes[contender.name] = Lane(contender)
        lanes = [self._lanes[contender.name] for contender in able]
        for lane in lanes:
            lane.wait_until_idle()
        return lanes

    def alone(self, function: Callable[..., T], *args: Any) -> T | None:
        """Measure halftile in a fresh process. A failure becomes a footnote and None."""
        if "halftile" not in self._installed:
            return None
        try:
            return footprint.in_fresh_process(function, *args)
        except WorkerError as error:
            self.note(f"halftile {error.kind}: {error}")
            self.status = 1
            return None

    @contextmanager
    def table(self, title: str, caption: str, columns: Sequence[Column]) -> Iterator[Table]:
        """Print a suite's table as its rows are added, and then its footnotes."""
        print_heading(title)
        print_paragraph(caption)
        yield Table(columns)
        self.print_notes()

    def record(self, suite: str, outcomes: Outcomes | None = None, **facts: Any) -> None:
        """Keep a row for the JSON file, and a footnote for each contender that failed in it."""
        row = {"suite": suite, **facts}
        self.outcomes += [outcomes] if outcomes else []
        for name, outcome in (outcomes or {}).items():
            seconds = None if outcome.failure else outcome.seconds
            row.setdefault("contenders", {})[name] = {"seconds": seconds, **asdict(outcome)}
            label = self._installed[name].label
            if outcome.failure == "stopped":
                self.note(f"{label} was stopped when far behind; `--patience` gives it longer.")
            elif outcome.failure:
                self.note(f"{label} {outcome.failure}: {outcome.reason}")
            if outcome.failure and name == "halftile":
                self.status = 1
        self._results.append(row)

    def note(self, text: str) -> None:
        """Add a footnote to the table being printed."""
        if text not in self._notes:
            self._notes.append(text)

    def call_suites(self, suites: object, names: Sequence[str]) -> None:
        """Call the method of `suites` for each name that the user chose, and print its notes."""
        for name in names:
            if name in (self._suites or names):
                getattr(suites, name)()
                self.print_notes()

    def print_by_contender(
        self, title: str, caption: str, titles: Sequence[str], rows: dict[str, list[str]]
    ) -> None:
        """Print a table whose rows are given by the contenders' names."""
        print_heading(title)
        print_paragraph(caption)
        labelled = [[self._labels[name], *cells] for name, cells in rows.items()]
        print_table(["Contender", *titles], labelled)

    def print_notes(self) -> None:
        """Print the footnotes gathered since the last table."""
        if self._notes:
            print("\n" + "\n".join(f"- {note}" for note in self._notes), flush=True)
        self._notes.clear()

    def summarise(
        self,
        work: str,
        statistic: Callable[[list[float]], float],
        values: Iterable[float | None],
        style: str = "{:.2f}×",
    ) -> None:
        """Add a line to the summary, if any of the values was measured."""
        if measured := [value for value in values if value is not None]:
            value = statistic(measured)
            self._summary.append((work, str(len(measured)), style.format(value)))
            self.facts["summary"].append({"work": work, "cells": len(measured), "value": value})

    def summarise_ratios(
        self, work: str, ratios: Sequence[float | None], style: str = "{:.2f}×"
    ) -> None:
        """Add the geometric mean and the least of some ratios to the summary."""
        if len(ratios) == 1:
            self.summarise(work, min, ratios, style)
        else:
            self.summarise(f"{work}: geometric mean", geometric_mean, ratios, style)
            self.summarise(f"{work}: worst cell", min, ratios, style)
