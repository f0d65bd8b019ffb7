"""Race a suite's cells, and print the tables of speeds and of first calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from halftile.cli.tables import (
    Column,
    Table,
    dimensions,
    figure,
    magnitude,
    print_heading,
    print_paragraph,
    print_table,
)
from halftile_bench.matmul.contenders import CONTENDERS
from halftile_bench.matmul.jobs import Linear, Product
from halftile_bench.matmul.roofline import Roofline
from halftile_bench.matmul.suites import Suite
from halftile_bench.outcome import Outcome, Outcomes, speedup
from halftile_bench.race import Lane, race
from halftile_bench.run import Run


@dataclass(frozen=True)
class Result:
    """A cell's outcomes, and the seconds that its ceiling allows in each round."""

    suite: str
    job: Linear | Product
    outcomes: Outcomes
    ceiling_turns: list[float]

    @property
    def ceiling(self) -> float | None:
        """The median of the ceiling's turns."""
        return median(self.ceiling_turns) if self.ceiling_turns else None

    def share(self, name: str = "halftile") -> float | None:
        """Return a contender's speed as a fraction of the ceiling."""
        outcome = self.outcomes.get(name)
        if outcome is None or outcome.failure or self.ceiling is None:
            return None
        return self.ceiling / outcome.seconds

    @property
    def exceeds_ceiling(self) -> bool:
        """Whether a contender was faster than the ceiling, which shows that it is too low."""
        return any((self.share(name) or 0) > 1 for name in self.outcomes)


def run_suite(run: Run, name: str, suite: Suite, roofline: Roofline) -> list[Result]:
    """Time the cells of a suite, printing each as it finishes."""
    lanes = run.lanes(suite.peers, type(suite.cells[0][1])) if suite.cells else []
    if not lanes:
        return []
    as_time = name == "call"
    print_heading(suite.title)
    print_paragraph(f"{suite.caption} {'Microseconds' if as_time else 'GFLOP/s'} (error).")
    table = Table(
        [
            Column("Work", max(len(label) for label, _ in suite.cells), text=True),
            Column("M×N×K", max(len(dimensions(*job.shape)) for _, job in suite.cells)),
            *(Column(lane.contender.label, 11) for lane in lanes),
            Column("vs best"),
            Column("Ceiling"),
            Column("Share"),
        ]
    )
    results = []
    for label, job in suite.cells:
        result = _race_cell(run, name, job, lanes, roofline)
        table.add([label, dimensions(*job.shape), *_cells(result, as_time)])
        if result.exceeds_ceiling:
            run.note("`!` marks a ceiling that a contender exceeded, so it was measured too low.")
        run.record(
            name,
            result.outcomes,
            work=label,
            shape=job.shape,
            operations=job.operations,
            ceiling_seconds=result.ceiling,
            ceiling_turns=result.ceiling_turns,
            exceeds_ceiling=result.exceeds_ceiling,
        )
        results.append(result)
    run.print_notes()
    return results


def print_first_calls(results: Sequence[Result]) -> None:
    """Print how much longer each contender's first call at a shape took than its later ones."""
    rows = []
    for contender in CONTENDERS:
        outcomes = (result.outcomes.get(contender.name, Outcome()) for result in results)
        extras = [
            1e3 * max(0, outcome.first_call - outcome.seconds)
            for outcome in outcomes
            if outcome.first_call and not outcome.failure and outcome.turns != [outcome.first_call]
        ]
        if extras:
            typical, largest = f"{median(extras):.2f}", f"{max(extras):.2f}"
            rows.append((contender.label, str(len(extras)), typical, largest))
    if rows:
        print_heading("First calls")
        print_paragraph("Milliseconds by which the first call in a cell outlasted the usual one.")
        print_table(("Contender", "Cells", "Median", "Largest"), rows)


def _race_cell(
    run: Run, suite: str, job: Linear | Product, lanes: Sequence[Lane], roofline: Roofline
) -> Result:
    turns: list[dict[str, float]] = []
    outcomes = race(
        job, lanes, run.schedule, lambda turn: turns.append(roofline.least_seconds(job, turn))
    )
    # Compressed weights are fewer bytes to read, and so have a higher ceiling.
    read = outcomes.get("halftile", Outcome()).diagnosis.counts.get("weight_bytes")
    scales = {"memory": min(read / job.streamed_bytes, 1)} if read and job.streamed_bytes else {}
    ceilings = [max(scales.get(kind, 1) * time for kind, time in turn.items()) for turn in turns]
    return Result(suite, job, outcomes, ceilings)


def _cells(result: Result, as_time: bool) -> list[str]:
    def value(seconds: float) -> str:
        return figure(1e6 * seconds if as_time else result.job.operations / seconds / 1e9)

    def entry(outcome: Outcome) -> str:
        if outcome.failure == "stopped":
            return f"{'>' if as_time else '<'} {value(outcome.seconds)}"
        return outcome.failure or f"{value(outcome.seconds)} ({magnitude(outcome.checks['error'])})"

    ratio, share = speedup(result.outcomes), result.share()
    flag = "! " if result.exceeds_ceiling else ""
    return [
        *map(entry, result.outcomes.values()),
        "" if ratio is None else f"{ratio:.2f}×",
        "" if result.ceiling is None else flag + value(result.ceiling),
        "" if share is None else f"{share:.0%}",
    ]
