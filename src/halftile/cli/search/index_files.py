"""An index as the commands see it: its metadata as names and carried columns, and its notes."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import halftile as ht
from halftile.arrays import F64, Array
from halftile.io import outputs
from halftile.io.errors import CommandError
from halftile.io.messages import counted, listed, quoted
from halftile.io.readers.gather import as_text, joined
from halftile.io.readers.vectors import Choice, Labels, ModelRecord, Vectors
from halftile.io.writers import unused
from halftile.search import storage
from halftile.search.frames import Titles
from halftile.search.metadata import Column, as_column

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class SavedIndex:
    """An index, and what is known of the file that it was built from.

    Attributes
    ----------
    index : Index
    choice : Choice
        That file's columns.
    names : str or None
        The column of the metadata that names the rows. The others are the carried columns.
    dtypes : mapping
        The types that columns of numbers had in that file. Results give them those again.
    model : ModelRecord or None
        The model that made the rows, if that file recorded one.
    """

    index: ht.Index
    choice: Choice
    names: str | None = None
    dtypes: Mapping[str, str] = field(default_factory=dict)
    model: ModelRecord | None = None

    @classmethod
    def of(cls, data: Vectors, metric: str) -> "SavedIndex":
        """Index a file's rows, which it borrows, with their labels."""
        choice, cells, names = data.choice, dict(data.labels.carried), None
        if data.labels.names is not None:
            title = choice.id_array if choice.id_column is None else choice.label(choice.id_column)
            names = unused(title or "name", set(cells))
            cells = {names: as_names(data.labels.names), **cells}
        metadata = {title: _storable(column) for title, column in cells.items()}
        index = ht.Index(data.rows, metadata=metadata, metric=metric, copy=False)
        dtypes = {title: a.dtype.name for title, a in cells.items() if a.dtype != object}
        return cls(index, choice, names, dtypes, data.model)

    @property
    def carried(self) -> list[str]:
        return [title for title in self.index.metadata([]) if title != self.names]

    @functools.cached_property
    def labels(self) -> Labels:
        """In the order of the ids, as they are when this is first read."""
        columns = self.index.metadata().items()
        cells = {title: _restored(column, self.dtypes.get(title)) for title, column in columns}
        return Labels(None if self.names is None else cells.pop(self.names), cells)

    def description(self) -> str:
        """Return the line that tells the user what the index holds."""
        count, width = self.index.shape
        shape = f"{counted(count, 'row')} of {counted(width, 'column')}"
        named = "" if self.names is None else ", with names"
        carried = f", carrying {listed(self.carried)}" if self.carried else ""
        model = "" if self.model is None else f"; embedded with {self.model.name}"
        return f"{shape}, {self.index.metric}{named}{carried}{model}"

    def accepting(self, cells: Mapping[str, Array]) -> tuple["SavedIndex", dict[str, Array]]:
        """Return the index with columns wide enough for new cells, and those cells as metadata.

        A CSV file's cells are text, so the numbers in their column become text too.
        """
        types, metadata, widened = self.index.metadata([]), {}, dict[str, Column | None]()
        for title, given in cells.items():
            metadata[title] = _storable(given)
            new = as_column("index add", title, metadata[title])
            if new is not None and new.dtype != types[title].dtype:
                held = _restored(self.index.metadata()[title], None)
                whole = _storable(joined([held.tolist(), _restored(new.to_array(), None).tolist()]))
                both = as_column("index add", title, whole)
                assert both is not None
                widened[title], metadata[title] = both[: len(held)], both[len(held) :].to_array()
        index = self.index
        if widened:
            stored = index._saved()
            index = ht.Index._from_saved(stored._replace(metadata={**stored.metadata, **widened}))
        dtypes = {t: name for t, name in self.dtypes.items() if cells[t].dtype.name == name}
        return replace(self, index=index, dtypes=dtypes), metadata

    def where(self, conditions: Sequence[tuple[str, str]] | None) -> dict[str, list[Any]] | None:
        """Turn the titles and texts of ``--where`` into values of their columns' types."""
        types, where = self.index.metadata([]), dict[str, list[Any]]()
        for title, text in conditions or ():
            if title not in types:
                known = listed(list(types)) or "none; build it again with --carry"
                raise CommandError(
                    f"--where names {quoted(title)}, but the index's columns are {known}"
                )
            values = _values(title, text, types[title].dtype.kind)
            if self.dtypes.get(title) in ("float32", "float16"):  # whose 0.1 is not float64's
                values = np.array(values, self.dtypes[title]).tolist()
            where.setdefault(title, []).extend(values)
        return where or None


def save(path: Path, saved: SavedIndex) -> None:
    """Save atomically."""
    choice, stored = saved.choice, saved.index._saved()
    titles = tuple(choice.titles[place] for place in choice.features)
    if all(titles) and len(titles) == saved.index.shape[1]:
        stored = stored._replace(titles=titles)
    columns = {**asdict(choice), "features": list(choice.features)}
    layout = {"choice": columns, "names": saved.names, "dtypes": saved.dtypes}
    notes = {**stored.notes, "layout": layout, "model": saved.model and saved.model._asdict()}
    with outputs.naming(path):
        storage.save(path, stored._replace(notes=notes))


def load(path: Path) -> SavedIndex:
    """Map an index that the command or `Index.save` wrote."""
    try:
        stored = storage.load(path, mmap=True)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror or error}") from error
    except storage.FormatError as error:
        raise CommandError(
            f"{path} {error.fault}; `halftile index build` makes an index"
        ) from error
    index = ht.Index._from_saved(stored)
    if (layout := stored.notes.get("layout")) is None:
        return SavedIndex(index, _frame_columns(stored.titles, index.shape[1]))
    with contextlib.suppress(TypeError, LookupError, ValueError):
        choice, names = Choice(**layout["choice"]), layout["names"]
        dtypes = {title: np.dtype(layout["dtypes"][title]).name for title in layout["dtypes"]}
        record = stored.notes.get("model")
        model = record and ModelRecord(str(record["name"]), str(record["fingerprint"]))
        has_columns = {names, *dtypes} <= {None, *stored.metadata}
        if has_columns and max(*choice.features, *choice.labelled, 0) < len(choice.titles):
            return SavedIndex(index, choice, names, dtypes, model)
    raise CommandError(f"{path} is damaged: its notes do not fit its columns; build it again")


def as_names(cells: Array) -> Array:
    """Names of several types become text, since among floats the name 1 would become 1.0."""
    return np.array(list(map(as_text, cells)), object) if cells.dtype == object else cells


def _frame_columns(titles: Titles | None, width: int) -> Choice:
    """The numbers that pandas gives to unnamed columns are no titles."""
    if titles is None or len(titles) != width or titles == tuple(map(str, range(width))):
        return Choice([""] * width, range(width))
    return Choice(titles, range(width))


def _storable(cells: Array) -> Array:
    """What metadata cannot hold, such as dates and integers beyond int64, becomes text."""
    try:
        as_column("index", "a column", cells)
    except (TypeError, ValueError):
        return np.array(
            [None if cell is None else as_text(cell) for cell in cells.tolist()], object
        )
    return cells


def _restored(cells: Array, dtype: str | None) -> Array:
    """A column in its first type, if that holds all its cells, and else with None where missing."""
    if dtype is not None:
        with contextlib.suppress(TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
            narrow = cells.astype(dtype)
            back = narrow.astype(str) if cells.dtype == object else narrow.astype(cells.dtype)
            if np.array_equal(back, cells, equal_nan=cells.dtype == F64):
                return narrow
    if cells.dtype == F64 and np.isnan(cells).any():
        return np.where(np.isnan(cells), np.array(None), cells)
    return cells


def _values(title: str, text: str, kind: str) -> list[Any]:
    """An empty text stands for a missing cell too."""
    if not text:
        return ["", None] if kind == "O" else [None]
    try:
        if kind == "b":
            return [_TRUTHS[text.lower()]]
        return [{"i": np.int64, "f": float, "O": str}[kind](text)]
    except (ValueError, KeyError, OverflowError):
        held = {"b": "true or false", "i": "whole numbers", "f": "numbers"}[kind]
        raise CommandError(
            f"--where gives {quoted(text)} for {title}, which holds {held}"
        ) from None
