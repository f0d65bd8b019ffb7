"""What a reader is asked for, and what it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from halftile.arrays import Array
from halftile.io.errors import CommandError
from halftile.io.messages import counted, listed
from halftile.search.inputs import blocks, largest_values

NOT_FINITE = "is not a finite number; drop the row or fill the value in"


class NoRows(CommandError):
    """A file that is sound, but empty."""


@dataclass(frozen=True)
class Dialect:
    """How a text file is written. None means that the file itself must show it."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int = 0
    encoding: str | None = None
    quotes: bool = True


class TextLayout(NamedTuple):
    """Where a text table's header and rows were found. A title is empty if a column has none."""

    separator: str
    titles: Sequence[str]
    header_line: int | None
    first_line: int


class ModelRecord(NamedTuple):
    """The model that made some vectors. The fingerprint identifies it; the name is for people."""

    name: str
    fingerprint: str


def check_same_model(
    data: object, theirs: ModelRecord | None, queries: object, ours: ModelRecord | None
) -> None:
    """Refuse to compare the vectors of two models. Those with no record may be any model's."""
    if theirs is not None and ours is not None and theirs.fingerprint != ours.fingerprint:
        other = "another version of " if theirs.name == ours.name else ""
        raise CommandError(
            f"{data} was embedded with {theirs.name}, and {queries} with {other}{ours.name}; "
            "distances between two models' vectors mean nothing, so embed both with one"
        )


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
    carried : sequence of int
        The places of the further columns that go into the result.
    id_array : str or None
        The array of names, in a file whose labels are arrays of their own and so have no places.
    """

    titles: Sequence[str]
    features: Sequence[int]
    id_column: int | None = None
    carried: Sequence[int] = ()
    id_array: str | None = None

    @property
    def labelled(self) -> list[int]:
        """The places of the names and of the carried columns."""
        return [place for place in (self.id_column, *self.carried) if place is not None]

    @property
    def span(self) -> slice | None:
        """The features as a slice, if they are side by side and in order."""
        start, stop = self.features[0], self.features[0] + len(self.features)
        return slice(start, stop) if list(self.features) == list(range(start, stop)) else None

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
    carry : sequence of str or None
        Further columns, or arrays, to take into the result.
    dialect : Dialect
    queries : bool
        Whether the file holds queries.
    like : Choice or None
        For queries, the data's columns, which they follow where the request is silent.
    prefix : str
        How the options for this file begin, for messages.
    copy : Path or None
        A copy of a pipe, to be read in its place.
    """

    id_column: str | None = None
    columns: Sequence[str] | None = None
    key: str | None = None
    carry: Sequence[str] | None = None
    dialect: Dialect = Dialect()
    queries: bool = False
    like: Choice | None = None
    prefix: str = "--"
    copy: Path | None = None

    def named_by(self, column: str | None) -> Self:
        """Return the request with this column of names, unless the user has given one."""
        return self if self.id_column is not None else replace(self, id_column=column)


@dataclass(frozen=True)
class Labels:
    """What a file says about each row besides its vector: its name, and any carried columns.

    Each is an array of numbers, or of objects of one type and None.
    """

    names: Array | None = None
    carried: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Vectors:
    """A file's rows, their labels, and notes on all that was left out or interpreted.

    `layout` is that of a text table, and `model` is there if the file records one.
    """

    path: Path
    rows: Array
    choice: Choice
    labels: Labels = Labels()
    notes: Sequence[str] = ()
    layout: TextLayout | None = None
    model: ModelRecord | None = None

    def description(self) -> list[str]:
        """Return the lines that tell the user what was read."""
        (count, width), choice = self.rows.shape, self.choice
        used = f"{counted(count, 'row')} of {counted(width, 'column')}, {self.rows.dtype.name}"
        if any(choice.titles) or list(choice.features) != list(range(len(choice.titles))):
            used += f": {listed([choice.label(place) for place in choice.features])}"
        if choice.id_column is not None:
            used += f"; names from column {choice.label(choice.id_column)}"
        if self.labels.carried:
            used += f"; carrying {listed(list(self.labels.carried))}"
        return [used, *self.notes]

    @np.errstate(all="ignore")
    def check_values(self, metric: str = "euclidean") -> None:
        """Raise a `CommandError` for the first value that a search refuses, if there is one."""
        if metric == "haversine" and self.rows.shape[1] != 2:
            raise CommandError(
                f"{self.path} has {counted(self.rows.shape[1], 'column')} of numbers; haversine "
                "takes a latitude and a longitude, so choose those with --columns"
            )
        limit = np.broadcast_to(largest_values(metric), self.rows.shape[1])
        for start, block in blocks(self.rows):
            wide = block.astype(np.float64)
            refused = ~(abs(wide) <= limit) | (wide.astype(block.dtype) != block)
            for i, j in np.argwhere(refused)[:1]:
                value = block[i, j]
                if not np.isfinite(value):
                    fault = f"{value} {NOT_FINITE}"
                elif abs(wide[i, j]) > limit[j] and metric == "haversine":
                    fault = (
                        f"{value} radians is no {('latitude', 'longitude')[j]}; the latitude comes "
                        "first, and --degrees reads degrees"
                    )
                elif abs(wide[i, j]) > limit[j]:
                    fault = f"{value} is too large for {metric}; scale the rows down"
                else:
                    fault = f"float64 would round {value}; is it a name?"
                raise CommandError(f"{self.path}, row {start + i}, {self._column(j)}: {fault}")

    def _column(self, at: int) -> str:
        features = self.choice.features
        if len(features) == self.rows.shape[1]:
            return f"column {self.choice.label(features[at])}"
        return f"value {at + 1} of {listed([self.choice.label(place) for place in features])}"
