"""Read the texts to embed: plain lines, or a column of a table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from halftile.io.errors import CommandError
from halftile.io.messages import counted, listed, say
from halftile.io.readers.columns import Titles
from halftile.io.readers.gather import check_cells
from halftile.io.readers.rows import USUAL_TITLE, Batch, DelimitedFile, RowFile, open_rows
from halftile.io.readers.vectors import Choice, Request


@dataclass(frozen=True)
class Texts:
    """A file's texts, read anew each time. They are the first column of `choice.carried`."""

    rows: RowFile
    choice: Choice

    @property
    def place(self) -> int:
        """The place of the column of texts."""
        return self.choice.carried[0]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[str]:
        for batch in self.rows.batches([self.place]):
            yield from batch.cells(self.place)

    def cells(self, batch: Batch, place: int) -> list[Any]:
        """Return a column's cells. Only the texts keep outer spaces, which can change a vector."""
        cells = batch.cells(place)
        if place != self.place and isinstance(self.rows, DelimitedFile):
            return [cell.strip() for cell in cells]
        return cells


@contextmanager
def open_texts(path: Path, text_column: str | None, request: Request) -> Iterator[Texts]:
    """Check a whole file, so that a fault is found before any text is embedded."""
    picks = [pick for pick in (text_column, request.id_column, *(request.carry or ())) if pick]
    wanted = [text_column or USUAL_TITLE, *picks]
    with open_rows(path, request.dialect, wanted, is_table=bool(picks)) as rows:
        texts = Texts(rows, _choose(path, rows.titles, text_column, request))
        blanks = sum(_check(texts, batch) for batch in rows.batches(texts.choice.labelled))
        used = f" from column {texts.choice.label(texts.place)}" if len(rows.titles) > 1 else ""
        empty = f", {blanks:,} of them empty" if blanks else ""
        say(f"{path}: {counted(len(texts), 'text')}{used}{empty}")
        yield texts


def _check(texts: Texts, batch: Batch) -> int:
    """Refuse a cell that will not do, and return the number of empty texts."""
    own = batch.cells(texts.place)
    for row, cell in enumerate(own):
        if not isinstance(cell, str):
            what = "a missing value" if cell is None else f"{cell!r:.40}"
            raise batch.block.blame(row, texts.place, f"{what} is not a text")
    for place in texts.choice.labelled:
        cells = own if place == texts.place else batch.cells(place)
        check_cells(batch.block, place, cells, are_names=place == texts.choice.id_column)
    return own.count("")


def _choose(path: Path, every: Sequence[str], text_column: str | None, request: Request) -> Choice:
    titles = Titles(path, every)
    names = None if request.id_column is None else titles.one(request.id_column, "--id-column")
    carried = titles.all(request.carry or ())
    option = f"{request.prefix}text-column"
    if text_column is not None:
        place = titles.one(text_column, option)
    elif (usual := titles.find(USUAL_TITLE)) is not None:
        place = usual
    else:
        others = [p for p in range(len(every)) if p not in (names, *carried)]
        if len(others) != 1:
            has = listed([title or str(at) for at, title in enumerate(every, 1)])
            raise CommandError(f"{path} has no column 'text'; choose among {has} with {option}")
        (place,) = others
    choice = Choice(every, (), names, list(dict.fromkeys([place, *carried])))
    if len({choice.label(p) for p in choice.labelled}) < len(set(choice.labelled)):
        raise CommandError(f"{path} has two columns of the same name; rename one")
    return choice
