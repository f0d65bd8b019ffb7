"""What a reader is asked for, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from halftile.arrays import Array
from halftile.cli.errors import CommandError
from halftile.cli.messages import counted, listed
from halftile.search.inputs import blocks


@dataclass(frozen=True)
class Dialect:
    """How a text file is written. None means that the file itself must show it."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int = 0
    encoding: str | None = None


@dataclass(frozen=True)
class Choice:
    """A file's columns, and which of them are used. Places count from 0.

    Attributes
    ----------
    titles : sequence of str
        Every column's title, which is empty if it has none.
    features : sequence of int
        The places of the columns that make up the vectors, in their order.
    id_column : int or None
        The place of the column of names.
    """

    titles: Sequence[str]
    features: Sequence[int]
    id_column: int | None = None

    def label(self, place: int) -> str:
        """Return a column's title, or else its number as the user counts."""
        return self.titles[place] or str(place + 1)


@dataclass(frozen=True)
class Request:
    """What to take from a file.

    Attributes
    ----------
    id_column : str or None
        The column, or the array, of names.
    columns : sequence of str or None
        The features, by title, number, range or pattern. None takes all that hold numbers.
    key : str or None
        The array, in a file that has several.
    dialect : Dialect
    queries : bool
        Whether the file holds queries.
    like : Choice or None
        For queries, the data's columns, which they follow where the request is silent.
    prefix : str
        How the options for this file begin, for messages.
    """

    id_column: str | None = None
    columns: Sequence[str] | None = None
    key: str | None = None
    dialect: Dialect = Dialect()
    queries: bool = False
    like: Choice | None = None
    prefix: str = "--"


@dataclass(frozen=True)
class Vectors:
    """A file's rows, their names if any, and notes on all that was left out or interpreted."""

    path: Path
    rows: Array
    choice: Choice
    names: Sequence[str] | None = None
    notes: Sequence[str] = ()

    def description(self) -> list[str]:
        """Return the lines that tell the user what was read."""
        (count, width), choice = self.rows.shape, self.choice
        used = f"{counted(count, 'row')} of {counted(width, 'column')}, {self.rows.dtype.name}"
        if any(choice.titles) or list(choice.features) != list(range(len(choice.titles))):
            used += f": {listed([choice.label(place) for place in choice.features])}"
        if choice.id_column is not None:
            used += f"; names from column {choice.label(choice.id_column)}"
        return [used, *self.notes]

    @np.errstate(all="ignore")
    def check_values(self) -> None:
        """Raise a `CommandError` for the first value that no search takes, if there is one."""
        for start, block in blocks(self.rows):
            rounded = block.astype(np.float64).astype(block.dtype) != block
            for i, j in np.argwhere(~np.isfinite(block) | rounded)[:1]:
                value, features = block[i, j], self.choice.features
                is_list = len(features) != block.shape[1]
                column = f"value {j + 1}" if is_list else f"column {self.choice.label(features[j])}"
                fault = f"{value} is not a finite number; drop the row or fill the value in"
                if np.isfinite(value):
                    fault = f"float64 would round {value}; is it a name?"
                raise CommandError(f"{self.path}, row {start + i}, {column}: {fault}")
