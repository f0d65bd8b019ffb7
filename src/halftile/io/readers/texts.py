"""Read the texts to embed: plain lines, or a column of a table."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from halftile.arrays import Array
from halftile.io.errors import CommandError
from halftile.io.messages import counted, listed, quoted, say
from halftile.io.readers import delimited, jsonl, layout, parquet, reading, text_suffix
from halftile.io.readers.columns import Titles, comparable
from halftile.io.readers.gather import (
    NAME_THE_ENCODING,
    SURROGATE,
    Block,
    LabelGatherer,
    Table,
    as_list,
)
from halftile.io.readers.layout import Record
from halftile.io.readers.lines import open_lines
from halftile.io.readers.vectors import Choice, NoRows, Request

_USUAL_TITLE = "text"
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_LINES = (".txt", ".text", "")
_BLOCK_ROWS = 1024


class Texts(NamedTuple):
    """A file's texts, and the columns to keep with their vectors, the texts' own among them."""

    texts: Sequence[str]
    columns: dict[str, Array]
    id_column: str | None = None


def read_texts(path: Path, text_column: str | None, request: Request) -> Texts:
    """Read a whole file, so that a fault is found before any text is embedded."""
    try:
        with reading(path), _open(path, text_column, request) as table:
            choice = _choose(path, table, text_column, request)
            place, gatherer = choice.carried[0], LabelGatherer(choice)
            for block in table.blocks(list(dict.fromkeys([place, *choice.labelled]))):
                for row, cell in enumerate(as_list(block.cells(place))):
                    if not isinstance(cell, str):
                        what = "a missing value" if cell is None else f"{cell!r:.40}"
                        raise block.blame(row, place, f"{what} is not a text")
                gatherer.add(block)
    except NoRows:
        say(f"{path}: no texts")
        return Texts([], {})
    names, carried = (labels := gatherer.finish()).names, labels.carried
    texts = carried[choice.label(place)].tolist()
    used = f" from column {choice.label(place)}" if len(table.titles) > 1 else ""
    empty = f", {blanks:,} of them empty" if (blanks := texts.count("")) else ""
    say(f"{path}: {counted(len(texts), 'text')}{used}{empty}")
    if names is None or choice.id_column is None:
        return Texts(texts, dict(carried))
    title = choice.label(choice.id_column)
    return Texts(texts, {title: names, **carried}, title)


def _open(path: Path, text_column: str | None, request: Request) -> AbstractContextManager[Table]:
    suffix, dialect = text_suffix(path), request.dialect
    picks = [pick for pick in (text_column, request.id_column, *(request.carry or ())) if pick]
    if path.is_dir():
        raise CommandError(f"{path} is a folder; name a file")
    if path.suffix.lower() in parquet.SUFFIXES:
        return parquet.open_table(path, request)
    if suffix in jsonl.SUFFIXES:
        return jsonl.open_table(path, request)
    if suffix not in (*_SEPARATORS, *_LINES):
        raise CommandError(
            f"cannot read {path}: end its name in .txt, .csv, .tsv, .jsonl or .parquet"
        )
    if suffix in _LINES and not (picks or dialect.separator or dialect.header):
        return _open_lines(path, request)
    return _open_delimited(path, request, [text_column or _USUAL_TITLE, *picks])


def _choose(path: Path, table: Table, text_column: str | None, request: Request) -> Choice:
    for at, title in enumerate(table.titles):
        if SURROGATE.search(title):
            fault = f"the title cannot be decoded; {NAME_THE_ENCODING}"
            raise CommandError(f"{path}, column {at + 1}: {fault}")
    titles = Titles(path, table.titles)
    names = None if request.id_column is None else titles.one(request.id_column, "--id-column")
    carried = titles.all(request.carry or ())
    if text_column is not None:
        place = titles.one(text_column, "--text-column")
    elif (usual := titles.find(_USUAL_TITLE)) is not None:
        place = usual
    else:
        others = [p for p in range(len(table.titles)) if p not in (names, *carried)]
        if len(others) != 1:
            has = listed([title or str(at) for at, title in enumerate(table.titles, 1)])
            raise CommandError(
                f"{path} has no column 'text'; choose among {has} with --text-column"
            )
        (place,) = others
    choice = Choice(table.titles, (), names, list(dict.fromkeys([place, *carried])))
    if len({choice.label(p) for p in choice.labelled}) < len(set(choice.labelled)):
        raise CommandError(f"{path} has two columns of the same name; rename one")
    return choice


@contextmanager
def _open_lines(path: Path, request: Request) -> Iterator[Table]:
    with open_lines(path, request.dialect) as lines:
        texts = [line.rstrip("\r\n") for line in lines]
    # Empty lines before the last text are texts too, to keep rows and lines in step.
    while texts and not texts[-1].strip(" \t"):
        texts.pop()
    numbered = enumerate(texts, request.dialect.skip_lines + 1)
    yield _table(path, [_USUAL_TITLE], (Record(number, [text]) for number, text in numbered))


@contextmanager
def _open_delimited(path: Path, request: Request, wanted: Sequence[str]) -> Iterator[Table]:
    """Texts look like titles, so only a title that is expected, or the user, shows a header."""
    dialect = request.dialect
    with open_lines(path, dialect) as lines:
        head, first, stated = delimited.read_head(path, lines, dialect)
        marks = stated or _SEPARATORS.get(text_suffix(path), ",") + ",\t;|"
        samples = {mark: layout.first_records(path, head, mark) for mark in marks}
        headers = {mark: _find_header(rows, wanted) for mark, rows in samples.items()}
        found = [mark for mark in samples if headers[mark] and dialect.header is not False]
        separator = max(found or samples, key=lambda mark: _width(samples[mark], headers[mark]))

        empty: list[int] = []
        rows = layout.records(path, chain(head, lines), separator, first, empty)
        if found and (header := headers[separator]):
            top = first + header.line - 1
            rows = dropwhile(lambda row: row.line < top, rows)
            if header != samples[separator][0]:
                say(f"{path}: skipped the lines above the header, which is line {top}")
        if (row := next(rows, None)) is None:
            raise NoRows(f"{path} has no rows")
        titles = [cell.strip() for cell in row.cells]
        if dialect.header is False:
            titles, rows = [""] * len(titles), chain([row], rows)
        elif not found and not dialect.header:
            raise CommandError(
                f"{path}, line {row.line}: the row {listed(list(map(quoted, titles)))} has no "
                f"title {quoted(wanted[0])}; give the title of the texts with --text-column, or "
                "their column's number and --header or --no-header"
            )
        yield _table(path, titles, rows)
    if gaps := [line for line in empty if line > row.line]:
        say(f"{path}: skipped {counted(len(gaps), 'empty row')}, from line {gaps[0]} on")


def _find_header(rows: Sequence[Record], wanted: Sequence[str]) -> Record | None:
    """The first row with a wanted title, if all above it is less than a row or is set apart."""
    titles = {comparable(title) for pick in wanted for title in pick.split(",")}
    titles = {title for title in titles if title and not title.isdecimal()}
    for at, row in enumerate(rows[:20]):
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


def _table(path: Path, titles: Sequence[str], rows: Iterator[Record]) -> Table:
    needed = max((place + 1 for place, title in enumerate(titles) if title), default=len(titles))

    def blocks(places: Sequence[int]) -> Iterator[Block]:
        def column(place: int) -> list[str]:
            """The first place is that of the texts, whose outer spaces can change a vector."""
            cells = [row.cells[place] for row in some]
            return cells if place == places[0] else [cell.strip() for cell in cells]

        def blame(row: int, place: int, fault: str) -> CommandError:
            title = f" ({titles[place]})" if place < len(titles) and titles[place] else ""
            where = f", column {place + 1}{title}" if len(some[row].cells) * len(titles) > 1 else ""
            return CommandError(f"{path}, line {some[row].line}{where}: {fault}")

        while some := list(islice(rows, _BLOCK_ROWS)):
            for row, (_, cells) in enumerate(some):
                surplus = "".join(cells[len(titles) :]).strip()
                if len(cells) < max(needed, max(places) + 1) or surplus:
                    fault = (
                        f"the row has {counted(len(cells), 'cell')}, and the first {len(titles)}; "
                        "a text that holds the separator needs quotation marks"
                    )
                    raise blame(row, min(len(cells), len(titles)), fault)
            yield Block(column, blame)

    return Table(titles, ["text"] * len(titles), blocks)
