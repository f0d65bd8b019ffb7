"""Find the separator and the header of a table of texts.

`layout` does this for a table of numbers, by where the numbers begin. Texts look like titles, so
here only a title that is expected, or the user, shows a header.
"""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from halftile.io.errors import CommandError
from halftile.io.messages import listed, quoted, say
from halftile.io.readers import delimited, layout
from halftile.io.readers.columns import comparable
from halftile.io.readers.layout import Record
from halftile.io.readers.lines import Text
from halftile.io.readers.vectors import Dialect, TextLayout

_HEAD_ROWS = 20


def find_layout(text: Text, dialect: Dialect, usual: str, wanted: Sequence[str]) -> TextLayout:
    """Read a file's first lines.

    Parameters
    ----------
    text : Text
    dialect : Dialect
    usual : str
        The separator that the file's name suggests.
    wanted : sequence of str
        Titles that the header is expected to have. An empty file is taken to have these.
    """
    path, lines = text.path, text.lines()
    head, first, stated = delimited.read_head(path, lines, dialect)
    marks = stated or usual + ",\t;|"
    samples = {mark: layout.first_records(path, head, mark, dialect.quotes) for mark in marks}
    headers = {mark: _find_header(rows, wanted) for mark, rows in samples.items()}
    found = [mark for mark in samples if headers[mark] and dialect.header is not False]
    separator = max(found or samples, key=lambda mark: _width(samples[mark], headers[mark]))

    if found and (header := headers[separator]):
        top = first + header.line - 1
        if header != samples[separator][0]:
            say(f"{path}: skipped the lines above the header, which is line {top}")
        return TextLayout(separator, header.cells, top, top + 1)
    row = next(layout.records(path, chain(head, lines), separator, first, dialect.quotes), None)
    if row is None:
        return TextLayout(separator, list(dict.fromkeys(wanted)), None, first)
    titles = [cell.strip() for cell in row.cells]
    if dialect.header is False:
        return TextLayout(separator, [""] * len(titles), None, row.line)
    if not dialect.header:
        raise _no_header(path, row.line, titles, wanted)
    return TextLayout(separator, titles, row.line, row.line + 1)


def _no_header(path: Path, line: int, cells: Sequence[str], wanted: Sequence[str]) -> CommandError:
    lacks = f"has no title {quoted(wanted[0])}" if wanted else "may be a header"
    return CommandError(
        f"{path}, line {line}: the row {listed(list(map(quoted, cells)))} {lacks}; name the column "
        "by its title, as in --text-column body, or by its number with --header or --no-header"
    )


def _find_header(rows: Sequence[Record], wanted: Sequence[str]) -> Record | None:
    """The first row with a wanted title, if all above it is less than a row or is set apart."""
    titles = {comparable(title) for pick in wanted for title in pick.split(",")}
    titles = {title for title in titles if title and not title.isdecimal()}
    for at, row in enumerate(rows[:_HEAD_ROWS]):
        if titles & set(map(comparable, row.cells)):
            above = [other for other in rows[:at] if not other.cells[0].startswith("#")]
            is_apart = not above or row.line > above[-1].line + 1
            return row if is_apart or max(map(_filled, above)) < _filled(row) else None
    return None


def _filled(row: Record) -> int:
    return sum(map(bool, row.cells))


def _width(rows: Sequence[Record], header: Record | None) -> int:
    """The cells that a separator gives to the header, or else to every row."""
    return min((len(row.cells) for row in ([header] if header else rows)), default=0)
