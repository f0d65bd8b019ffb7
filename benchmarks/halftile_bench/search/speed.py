"""Race a search suite's cases, and print its table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from halftile.io.errors import CommandError
from halftile.io.tables import (
    Column,
    figure,
    magnitude,
)
from halftile_bench.outcome import Outcome, Outcomes, speedup
from halftile_bench.race import race
from halftile_bench.run import Run
from halftile_bench.search.datasets import Data, Source
from halftile_bench.search.jobs import Clustering, SearchJob


@dataclass(frozen=True)
class Case:
    """A data set, the job to make of it, and a word that tells it from others on the same data."""

    source: Source
    make_job: Callable[[Data], SearchJob]
    variant: str = ""

    @property
    def label(self) -> str:
        """The case's name in the table."""
        return f"{self.source.label} {self.variant}".strip()


@dataclass(frozen=True)
class Suite:
    """One table: its title and caption, its type of job, its peers (best first) and its cases."""

    title: str
    caption: str
    job_type: type[SearchJob]
    peers: tuple[str, ...]
    cases: Sequence[Case]


def run_suite(run: Run, name: str, suite: Suite, fashion_mnist: Path) -> None:
    """Time the cases of a suite, printing each as it finishes, and sum them up."""
    lanes = run.lanes(suite.peers, suite.job_type) if suite.cases else []
    if not lanes:
        return
    columns = [
        Column("Data", max(len(case.label) for case in suite.cases), text=True),
        *(Column(lane.contender.label, 11) for lane in lanes),
        *map(Column, ("vs best", "Checked", "Survivors")),
    ]
    ratios = []
    kernels: dict[str, list[str]] = {}
    with run.table(suite.title, suite.caption, columns) as table:
        for case in suite.cases:
            try:
                data = case.source.load(fashion_mnist)
            except CommandError as error:
                run.note(f"{case.source.name} was left out: {error}")
                continue
            job = case.make_job(data)
            outcomes = race(job, lanes, run.schedule)
            table.add([case.label, *_cells(job, outcomes)])
            _record(run, name, case, job, outcomes)
            if kernel := outcomes.get("halftile", Outcome()).diagnosis.kernel:
                kernels.setdefault(kernel, []).append(case.label)
            ratios.append(speedup(outcomes))
        for kernel, labels in kernels.items():
            where = f" for {', '.join(labels)}" if len(kernels) > 1 else ""
            run.note(f"halftile used `{kernel}`{where}.")
    run.summarise_ratios(f"{suite.title} vs best peer", ratios)


def _cells(job: SearchJob, outcomes: Outcomes) -> list[str]:
    ratio = speedup(outcomes)
    survivors = outcomes.get("halftile", Outcome()).diagnosis.counts.get("survivors")
    return [
        *map(_entry, outcomes.values()),
        "" if ratio is None else f"{ratio:.2f}×",
        f"{len(job.checked):,}",
        "" if survivors is None else figure(survivors / job.queries_per_call),
    ]


def _entry(outcome: Outcome) -> str:
    if outcome.failure == "stopped":
        return f"> {figure(1e3 * outcome.seconds)}"
    if outcome.failure:
        return outcome.failure
    checks = outcome.checks
    check = magnitude(checks["error"]) if "error" in checks else f"{checks['differ']:.0f}"
    return f"{figure(1e3 * outcome.seconds)} ({check})"


def _record(run: Run, suite: str, case: Case, job: SearchJob, outcomes: Outcomes) -> None:
    facts: dict[str, float] = {"queries": len(job.queries), "checked": len(job.checked)}
    for name, outcome in outcomes.items():
        if (recall := outcome.checks.get("recall", 1)) < 1:
            run.note(f"The recall of {name} on {case.label} is {recall:.3%}.")
    if isinstance(job, Clustering):
        facts["eps"] = job.eps
        clusters = {name: o.checks["clusters"] for name, o in outcomes.items() if o.checks}
        if len(set(clusters.values())) > 1:
            counts = ", ".join(f"{name} {count}" for name, count in clusters.items())
            run.note(f"The numbers of clusters differ on {case.label}: {counts}.")
    run.record(suite, outcomes, work=case.label, shape=job.rows.shape, **facts)
