"""Race a suite's cells, and print the tables of speeds and of first calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from halftile.io.tables import (
    Column,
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
from halftile_bench.matmul.suites import RACES, Selection, Suite
from halftile_bench.outcome import Outcome, Outcomes, speedup
from halftile_bench.race import Lane, race
from halftile_bench.run import Run


@dataclass(frozen=True)
class Result:
    """A cell's outcomes, and the seconds that its ceiling allows in each round."""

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


def run_suite(name: str, run: Run, selection: Selection) -> None:
    """Race the suite of this name, and sum it up."""
    suite = RACES[name](selection)
    results = race_cells(run, name, suite, selection.roofline)
    run.summarise_ratios(f"{suite.title} vs best peer", [speedup(r.outcomes) for r in results])
    for peer in CONTENDERS:
        if peer.name in suite.peers and len(suite.peers) > 1:
            ratios = (speedup(result.outcomes, [peer.name]) for result in results)
            run.summarise(f"{suite.title} vs {peer.label}: geometric mean", geometric_mean, ratios)
    if name == "packed":
        one_row = [result.share() for result in results if result.job.m == 1]
        many_rows = [result.share() for result in results if result.job.m >= 128]
        run.summarise_ratios("Share of ceiling, M = 1", one_row, "{:.0%}")
        run.summarise_ratios("Share of ceiling, M ≥ 128", many_rows, "{:.0%}")


def race_cells(run: Run, name: str, suite: Suite, roofline: Roofline) -> list[Result]:
    """Time the cells of a suite, printing each as it finishes."""
    lanes = run.lanes(suite.peers, type(suite.cells[0][1])) if suite.cells else []
    if not lanes:
        return []
    as_time = name == "call"
    caption = f"{suite.caption} {'Microseconds' if as_time else 'GFLOP/s'} (error)."
    columns = [
        Column("Work", max(len(label) for label, _ in suite.cells), text=True),
        Column("M×N×K", max(len(dimensions(*job.shape)) for _, job in suite.cells)),
        *(Column(lane.contender.label, 11) for lane in lanes),
        *map(Column, ("vs best", "Ceiling", "Share")),
    ]
    results = []
    with run.table(suite.title, caption, columns) as table:
        for label, job in suite.cells:
            result = _race_cell(run, job, lanes, roofline)
            table.add([label, dimensions(*job.shape), *_cells(result, as_time)])
            if result.exceeds_ceiling:
                run.note("`!` marks a ceiling that a contender exceeded: it was measured too low.")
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
    return results


def print_first_calls(races: Sequence[Outcomes]) -> None:
    """Print how much longer each contender's first call at a shape took than its later ones."""
    rows = []
    for contender in CONTENDERS:
        outcomes = (each.get(contender.name, Outcome()) for each in races)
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
    run: Run, job: Linear | Product, lanes: Sequence[Lane], roofline: Roofline
) -> Result:
    turns: list[dict[str, float]] = []
    outcomes = race(
        job, lanes, run.schedule, lambda turn: turns.append(roofline.least_seconds(job, turn))
    )
    # Compressed weights are fewer bytes to read, and so have a higher ceiling.
    read = outcomes.get("halftile", Outcome()).diagnosis.counts.get("weight_bytes")
    scales = {"memory": min(read / job.streamed_bytes, 1)} if read and job.streamed_bytes else {}
    ceilings = [max(scales.get(kind, 1) * time for kind, time in turn.items()) for turn in turns]
    return Result(job, outcomes, ceilings)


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
