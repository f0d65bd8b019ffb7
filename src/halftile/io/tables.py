"""Pipe tables that read well on a terminal and paste into Markdown."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import tabulate


@dataclass(frozen=True)
class Column:
    """A column's title, its least width, and whether it holds text rather than numbers."""

    title: str
    width: int = 0
    text: bool = False


class Table:
    """A table that prints each row as it is added."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns, self._started = columns, False

    def add(self, *rows: Sequence[str]) -> None:
        """Print rows, the first of them under the header."""
        columns = self._columns
        lines = tabulate(
            rows,
            [c.title.ljust(c.width) if c.text else c.title.rjust(c.width) for c in columns],
            "pipe",
            colalign=["left" if column.text else "right" for column in columns],
            disable_numparse=True,
        ).splitlines()
        print(*(lines[2:] if self._started else ["", *lines]), sep="\n", flush=True)
        self._started = True


def print_table(titles: Sequence[str], rows: Sequence[Sequence[str]], *, text: int = 1) -> None:
    """Print a finished table, whose first `text` columns hold text and the others numbers."""
    if rows:
        Table([Column(title, text=i < text) for i, title in enumerate(titles)]).add(*rows)


def print_heading(title: str) -> None:
    """Print a Markdown heading."""
    print(f"\n### {title}", flush=True)


def print_paragraph(text: str) -> None:
    """Print wrapped text after an empty line."""
    print("\n" + textwrap.fill(text, 100, break_on_hyphens=False), flush=True)


def figure(value: float) -> str:
    """Format a positive number with at least three significant digits and no exponent.

    Examples
    --------
    >>> figure(0.012345), figure(12.345), figure(1234.5)
    ('0.0123', '12.3', '1,234')
    """
    decimals = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:,.{decimals}f}"


def magnitude(value: float) -> str:
    """Format an error with one digit.

    Examples
    --------
    >>> magnitude(0.0031)
    '3e-3'
    """
    return f"{value:.0e}".replace("e-0", "e-") if value else "0"


def dimensions(*sizes: int) -> str:
    """Format a shape, as in ``2048×640``."""
    return "×".join(map(str, sizes))
