"""Numbers as people write them in tables: with a decimal point or comma, and grouped digits."""

import math
import re
from collections.abc import Sequence

import numpy as np

from halftile.arrays import Array
from halftile.io.messages import quoted

_MISSING = {"na", "n/a", "nan", "null", "none", "inf", "-inf", "infinity", "-infinity", "?", "-"}
_EXPONENT = r"(?:[eE][-+]?\d+)?"
# Wider than what is read, so that "12 kg" and "(5)" get an error and are not taken for text.
_MEANT_AS_NUMBER = re.compile(
    rf"[-+\u2212(<>~$€£¥]{{0,3}} ?[.,]?\d[\d.,'\u2019\s]*{_EXPONENT}"
    r"[-)]?\s?(?:[%$€£¥]|°?[^\W\d_]{0,3}(?:/[^\W\d_]{1,3})?)"
)
_SPACES = " '\u2019\u00a0\u202f"
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?:\d+|[1-9]\d{{0,2}}(?P<group>[{other}{_SPACES}])\d{{3}}(?:(?P=group)\d{{3}})*"
        rf"|(?=[{mark}]\d))(?:[{mark}]\d*)?{_EXPONENT}"
    )
    for mark, other in (".,", ",.")
}


def is_number(cell: str) -> bool:
    """Whether a cell can be read as a number, with one decimal mark or the other."""
    return bool(_marks(cell))


def is_missing(cell: str) -> bool:
    """Whether a cell is one of the usual stand-ins for a number, such as NaN or ``#DIV/0!``."""
    return cell.lower() in _MISSING or bool(re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", cell))


def is_meant_as_number(cell: str) -> bool:
    """Whether a cell looks like a number, even one that cannot be read.

    Examples
    --------
    >>> [is_meant_as_number(cell) for cell in ("1,5", "12 kg", "2024-01-31", "x1")]
    [True, True, False, False]
    """
    return len(cell) < 400 and bool(_MEANT_AS_NUMBER.fullmatch(cell))


def _marks(cell: str) -> list[str]:
    """Return the decimal marks under which a cell is a number."""
    plain = cell.strip().replace("\u2212", "-")
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(plain)]


class CellError(Exception):
    """A fault in the cell at `place` among those given."""

    def __init__(self, place: int, fault: str) -> None:
        super().__init__(fault)
        self.place = place


class NumberParser:
    """Converts a file's cells. The first that can be read only one way sets the decimal mark.

    Attributes
    ----------
    mark : str or None
        The decimal mark, once it is known.
    grouped : str or None
        The first cell that had its digits grouped, and how it was read.
    """

    def __init__(self, mark: str | None, separator: str) -> None:
        self.mark = mark
        self.grouped: str | None = None
        # Semicolons are the sign of a country where 1.234 may be a whole number.
        self._point_is_usual = separator != ";"

    def parse(self, cells: Sequence[str]) -> Array:
        """Return the cells' values as float64, or raise a `CellError`."""
        text = "\0".join(cells)
        if self.mark is None and ("." in text or "," in text):
            self.mark = self._find_mark(cells)
        values = self._parse_plain(cells, text)
        if values is None:
            return np.array([self._parse_one(place, cell) for place, cell in enumerate(cells)])
        for place in np.flatnonzero(~(np.abs(values) < 2.0**53)).tolist():
            self._parse_one(place, cells[place])
        return values

    def _parse_plain(self, cells: Sequence[str], text: str) -> Array | None:
        """Convert all the cells at once, if Python's own `float` reads them rightly."""
        if "_" in text or (self.mark == "," and "." in text):
            return None
        plain = text.replace(",", ".").split("\0") if self.mark == "," else cells
        try:
            values = np.fromiter(map(float, plain), np.float64, len(plain))
        except ValueError:
            return None
        return values if len(values) == len(cells) else None

    def _parse_one(self, place: int, cell: str) -> float:
        cell, mark = cell.strip(), self.mark or "."
        if not cell:
            raise CellError(place, "the cell is empty")
        match = _NUMBER[mark].fullmatch(cell.replace("\u2212", "-"))
        if match is None:
            fault = f"{quoted(cell)} is not a number"
            if is_number(cell):
                fault += f" where the decimal mark is {mark!r}"
            raise CellError(place, fault)
        plain = match[0].replace(match["group"] or "_", "").replace(mark, ".")
        value = float(plain)
        if not math.isfinite(value):
            raise CellError(place, f"{quoted(cell)} is too large for float64")
        digits = plain.lstrip("+-0")
        if digits.isdecimal() and int(digits) != abs(value):
            raise CellError(place, f"float64 would round {quoted(cell)}; is it a name?")
        if match["group"] and self.grouped is None:
            self.grouped = f"{quoted(cell)} as {plain}"
        return value

    def _find_mark(self, cells: Sequence[str]) -> str | None:
        doubtful = None
        for place, cell in enumerate(cells):
            if "." in cell or "," in cell:
                marks = _marks(cell)
                if len(marks) == 1:
                    return marks[0]
                if marks and doubtful is None and ("," in cell or not self._point_is_usual):
                    doubtful = place
        if doubtful is None:
            return "."
        raise CellError(
            doubtful,
            f"{quoted(cells[doubtful].strip())} may have a decimal mark or a thousands separator; "
            "give the decimal mark with --decimal . or --decimal ,",
        )
