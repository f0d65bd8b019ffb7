"""The files to compare, as texts or as vectors. Opening checks them, and `parts` does the work."""

import argparse
import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, compress
from typing import Any

import numpy as np

from halftile.arrays import F32, Array
from halftile.cli.dedupe.matches import Part
from halftile.cli.search import inputs, sizes
from halftile.io.errors import CommandError
from halftile.io.messages import counted, say
from halftile.io.readers import read_vectors, text_suffix
from halftile.io.readers.columns import comparable
from halftile.io.readers.gather import check_cells, joined
from halftile.io.readers.lines import rereadable
from halftile.io.readers.rows import LINE_SUFFIXES, USUAL_TITLE, ParquetFile, RowFile, rows_behind
from halftile.io.readers.texts import Texts, open_texts
from halftile.io.readers.vectors import Labels, Request, Vectors
from halftile.io.row_writers import RowDestination
from halftile.io.subsets import SubsetDestination
from halftile.io.writers import unused
from halftile.system import require_memory

Writer = Callable[[Array], None]  # takes whether to keep each row

_BLOCK_ROWS = 4096
_PROSE_WORDS = 3  # in a cell, on average. Names have fewer.


class TextFiles:
    """Files of texts, of which the first is the one to clean."""

    usual_metric = "cosine"

    def __init__(self, args: argparse.Namespace, stack: ExitStack) -> None:
        self._args, dialect = args, inputs.dialect_of(args)
        request = Request(args.id_column, carry=args.carry, dialect=dialect)
        self._files = [stack.enter_context(open_texts(args.data, args.text_column, request))]
        request = Request(args.against_id_column, None, None, args.against_carry, dialect)
        for path in args.against:
            is_plain = text_suffix(path) in LINE_SUFFIXES and not path.is_dir()
            is_plain &= text_suffix(path) != text_suffix(args.data)
            column = args.against_text_column or (None if is_plain else args.text_column)
            opening = open_texts(path, column, replace(request, prefix="--against-"))
            self._files.append(stack.enter_context(opening))

    def writer(self) -> Writer:
        """Check the output, and return what writes it."""
        return _row_writer(self._args, self._files[0].rows)

    def parts(self, metric: str) -> list[Part]:
        """Embed all the files' texts."""
        shown = [self._shown(texts) for texts in self._files]
        for texts, places in zip(self._files, shown, strict=True):
            for batch in texts.rows.batches(list(places.values())) if self._args.dropped else ():
                for place in places.values():  # to refuse now what cannot be decoded
                    check_cells(batch.block, place, batch.cells(place))
        vectors = np.split(self._embedded(), np.cumsum([len(t) for t in self._files])[:-1])
        return [
            Part(texts.rows.path, own, partial(_labels_of_texts, texts, places))
            for texts, own, places in zip(self._files, vectors, shown, strict=True)
        ]

    def _shown(self, texts: Texts) -> dict[str, int]:
        """The columns that describe a row: the text, and the others unless the user chose some."""
        data, choice = self._files[0], texts.choice
        places = [*choice.carried, *choice.labelled]
        if self._args.dropped and len(set(places)) == 1:
            places += _showable(texts.rows)
        taken = {title := data.choice.label(data.place)}
        others = (place for place in dict.fromkeys(places) if place != texts.place)
        return {title: texts.place, **{unused(choice.label(p), taken): p for p in others}}

    def _embedded(self) -> Array:
        from halftile.cli.embedding import Embedding

        model = Embedding(self._args.model, self._args, "average")
        count = sum(map(len, self._files))
        require_memory(5 * count * model.width, counted(count, "vector"), "split the file")
        firsts = _first_occurrences(chain(*self._files), count)
        is_first = firsts == np.arange(count)
        if repeats := count - int(is_first.sum()):
            say(f"Embedding the {count - repeats:,} different texts among the {count:,}")
        vectors = np.empty((count, model.width), F32)
        with model.running(compress(chain(*self._files), is_first), count - repeats) as take:
            for start in range(0, count, _BLOCK_ROWS):
                rows = np.arange(start, min(start + _BLOCK_ROWS, count))
                new, old = rows[is_first[rows]], rows[~is_first[rows]]
                vectors[new] = take(len(new))
                vectors[old] = vectors[firsts[old]]
        return vectors


class VectorFiles:
    """Files of vectors, of which the first is the one to clean."""

    def __init__(self, args: argparse.Namespace, stack: ExitStack) -> None:
        copy = stack.enter_context(rereadable(args.data))
        self._args, self._request = args, replace(inputs.request_of(args), copy=copy)
        self._data = data = inputs.in_radians(read_vectors(args.data, self._request), args)
        _check_not_texts(data, self._request)
        sizes.check_filter(data)
        like, width, model = data.choice, data.rows.shape[1], (data.path, data.model)
        self._others = [
            inputs.read_queries(args, like, width, "--against-", model=model, path=path)
            for path in args.against
        ]
        self.usual_metric = "euclidean" if data.model is None else "cosine"

    def writer(self) -> Writer:
        """Check the output, and return what writes it."""
        args = self._args
        if (rows := rows_behind(self._data, self._request)) is not None:
            return _row_writer(args, rows)
        return SubsetDestination(args.output, args.data, self._request, args.against).write

    def parts(self, metric: str) -> list[Part]:
        """Check the vectors, so that a fault is given with its place in its file."""
        files = [self._data, *self._others]
        for file in files:
            file.check_values(metric)
        return [Part(file.path, file.rows, partial(_some_labels, file.labels)) for file in files]


def _row_writer(args: argparse.Namespace, rows: RowFile) -> Writer:
    destination = RowDestination(args.output, rows, inputs=args.against)

    def write(keep: Array) -> None:
        with destination.writing() as write_batch:
            for batch in rows.batches():
                write_batch(batch, keep[batch.start : batch.start + len(batch)])

    return write


def _showable(rows: RowFile) -> list[int]:
    """All the columns but those of bytes, such as pictures."""
    if isinstance(rows, ParquetFile):
        return [place for place, kind in enumerate(rows.schema.types) if "binary" not in str(kind)]
    return list(range(len(rows.titles)))


def _first_occurrences(texts: Iterator[str], count: int) -> Array:
    """The number of the first text that equals each. Only the texts' hashes are held."""
    seen: dict[bytes, int] = {}
    hashes = (hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts)
    return np.fromiter((seen.setdefault(key, at) for at, key in enumerate(hashes)), np.int64, count)


def _labels_of_texts(texts: Texts, places: dict[str, int], rows: Array) -> Labels:
    wanted, order = np.unique(rows, return_inverse=True)
    cells: dict[str, list[Any]] = {title: [] for title in places}
    for batch in texts.rows.batches(list(places.values())):
        low, high = np.searchsorted(wanted, [batch.start, batch.start + len(batch)])
        for title, place in places.items() if high > low else ():
            column = texts.cells(batch, place)
            cells[title] += [column[row] for row in wanted[low:high] - batch.start]
    return Labels(None, {title: joined([column])[order] for title, column in cells.items()})


def _some_labels(labels: Labels, rows: Array) -> Labels:
    names = None if labels.names is None else labels.names[rows]
    return Labels(names, {title: cells[rows] for title, cells in labels.carried.items()})


def _check_not_texts(data: Vectors, request: Request) -> None:
    """Without this, a forgotten --model would compare the ids or labels beside the texts."""
    choice = data.choice
    left_out = sorted(set(range(len(choice.titles))) - {*choice.features, *choice.labelled})
    if request.columns is not None or len(choice.features) < data.rows.shape[1] or not left_out:
        return
    if (rows := rows_behind(data, request)) is None:
        return
    if isinstance(rows, ParquetFile):  # whose other types need not have a form in Python
        left_out = [place for place in left_out if "string" in str(rows.schema.types[place])]
    first = next(rows.batches(left_out or choice.features))
    for place in left_out:
        words = [len(cell.split()) for cell in first.cells(place) if isinstance(cell, str)]
        is_prose = sum(words) >= _PROSE_WORDS * len(first)
        if is_prose or comparable(choice.titles[place]) == USUAL_TITLE:
            raise CommandError(
                f"{data.path} has a column of texts; give --model to compare those, or --columns "
                "to compare numbers"
            )
