"""The project's performance targets, and the summary that holds a run against them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from halftile.cli.tables import print_heading, print_paragraph, print_table


@dataclass(frozen=True)
class Target:
    """A measured figure beside its goal.

    Attributes
    ----------
    work : str
        What was measured, and against what.
    value : float
        The figure.
    cells : int
        How many measurements the figure sums up.
    goal : float or None
        The least acceptable figure, or the greatest if `at_most`. None if there is no goal.
    style : str
        The format of the figure and of the goal.
    at_most : bool
        Whether lower is better.
    """

    work: str
    value: float
    cells: int
    goal: float | None
    style: str = "{:.2f}×"
    at_most: bool = False

    def cells_for_table(self) -> list[str]:
        """Return the work, the count, the figure, the goal and the verdict."""
        measured = [self.work, str(self.cells), self.style.format(self.value)]
        if self.goal is None:
            return [*measured, "", ""]
        met = self.value <= self.goal if self.at_most else self.value >= self.goal
        goal = ("≤ " if self.at_most else "≥ ") + self.style.format(self.goal)
        return [*measured, goal, "yes" if met else "no"]


def target(
    work: str,
    statistic: Callable[[list[float]], float],
    values: Iterable[float | None],
    goal: float | None,
    style: str = "{:.2f}×",
    at_most: bool = False,
) -> list[Target]:
    """Sum up the values that were measured in a list of one target, or of none if none were."""
    measured = [value for value in values if value is not None]
    if not measured:
        return []
    return [Target(work, statistic(measured), len(measured), goal, style, at_most)]


def print_summary(targets: Sequence[Target], machine: str, *, with_goals: bool) -> None:
    """Print the figures, with the goals for `machine` if the run had the goals' own workloads."""
    if not targets:
        return
    print_heading("Summary")
    if with_goals:
        print_paragraph(f"The targets are those for {machine}. Figures cover the cells that ran.")
    titles = ["Work", "Cells", "Figure", "Target", "Met"][: 5 if with_goals else 3]
    print_table(titles, [each.cells_for_table()[: len(titles)] for each in targets])
