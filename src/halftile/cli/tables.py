"""Pipe tables that read well on a terminal and paste into Markdown."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Column:
    """A column's title, its least width, and whether it holds text rather than numbers."""

    title: str
    width: int = 0
    text: bool = False

    def pad(self, cell: str) -> str:
        """Align a cell in this column."""
        width = max(self.width, len(self.title), 3)
        return cell.ljust(width) if self.text else cell.rjust(width)

    def rule(self) -> str:
        """Return the line under the title, which tells Markdown the alignment."""
        return self.pad("").replace(" ", "-")[:-1] + ("-" if self.text else ":")


class Table:
    """A table that prints its header at once, and each row as it is added."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        print()
        self.add([column.title for column in columns])
        self.add([column.rule() for column in columns])

    def add(self, cells: Sequence[str]) -> None:
        """Print one row."""
        padded = (column.pad(cell) for column, cell in zip(self._columns, cells, strict=True))
        print("| " + " | ".join(padded) + " |", flush=True)


def print_table(titles: Sequence[str], rows: Sequence[Sequence[str]], *, text: int = 1) -> None:
    """Print a finished table, whose first `text` columns hold text and the others numbers."""
    widths = [max(map(len, cells)) for cells in zip(titles, *rows, strict=True)]
    table = Table([Column(title, widths[i], text=i < text) for i, title in enumerate(titles)])
    for row in rows:
        table.add(row)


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
