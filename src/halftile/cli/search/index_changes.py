"""``halftile index add`` and ``remove``: change a saved index, by its rows' names."""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from halftile.arrays import Array
from halftile.cli.search import index_files, inputs
from halftile.cli.search.index_files import SavedIndex
from halftile.io import outputs
from halftile.io.errors import CommandError
from halftile.io.messages import counted, listed, quoted, say
from halftile.io.readers import read_vectors, reading
from halftile.io.readers.gather import as_text, joined
from halftile.io.readers.lines import open_lines
from halftile.io.readers.vectors import Dialect, Labels, Request, Vectors
from halftile.search.inputs import exact_copy, rounded_copy


def add(args: argparse.Namespace) -> int:
    """Add a file's rows, and save the index in place."""
    with outputs.changing(args.index):
        return _add(args)


def remove(args: argparse.Namespace) -> int:
    """Remove the rows of some names, and save the index in place."""
    with outputs.changing(args.index):
        return _remove(args)


def _add(args: argparse.Namespace) -> int:
    saved = _open(args.index, args.data)
    index = saved.index
    inputs.check_degrees(args, index.metric)
    data = inputs.in_radians(read_vectors(args.data, _request(args, saved)), args)
    _check_fits(args, saved, data)
    rows = _stored(data, saved, rounds=args.round)

    names = [] if data.labels.names is None else list(map(as_text, data.labels.names))
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise CommandError(f"{args.data} has more than one row named {_some(twice)}")
    replaced = _rows_named(saved, names)
    if replaced.any() and not args.replace:
        raise CommandError(
            f"{args.index} already has {_some(_names(saved)[replaced])}; pass --replace to put "
            "the new rows in their place"
        )
    index.remove(index.ids[replaced])
    with inputs.naming_files(index.metric, data):
        index.add(rows)
    labels = _appended(_without(saved.labels, replaced), data.labels)
    dropped = f", in place of {replaced.sum():,}" if replaced.any() else ""
    return _save(args.index, saved, labels, f"Added {counted(len(rows), 'row')}{dropped}")


def _remove(args: argparse.Namespace) -> int:
    if not args.names and args.names_from is None:
        raise CommandError("name the rows to remove, or give a file of names with --from")
    saved, names = _open(args.index, args.names_from), list(args.names)
    if args.names_from is not None:
        with reading(args.names_from), open_lines(args.names_from, Dialect()) as lines:
            names += filter(None, map(str.strip, lines))
    known = set(_names(saved))
    if unknown := [name for name in dict.fromkeys(names) if name not in known]:
        kind = "with the number" if saved.labels.names is None else "named"
        missing = f"{args.index} has no row {kind} {_some(unknown)}"
        if not args.ignore_missing:
            raise CommandError(f"{missing}; pass --ignore-missing to remove the others")
        say(missing)
    removed = _rows_named(saved, names)
    count = saved.index.remove(saved.index.ids[removed])
    labels = _without(saved.labels, removed)
    return _save(args.index, saved, labels, f"Removed {counted(count, 'row')}")


def _open(path: Path, other: Path | None) -> SavedIndex:
    saved = index_files.load(path)
    outputs.check_writable(path, [other])
    say(f"{path}: {saved.description()}")
    return saved


def _request(args: argparse.Namespace, saved: SavedIndex) -> Request:
    """Labels that came from arrays have no columns to follow, so they are asked for by name."""
    like = saved.choice
    carried_arrays = [] if like.carried else list(saved.labels.carried)
    carry, dialect = args.carry or carried_arrays or None, inputs.dialect_of(args)
    request = Request(args.id_column, args.columns, args.key, carry, dialect, like=like)
    return request.named_by(like.id_array)


def _save(path: Path, saved: SavedIndex, labels: Labels, done: str) -> int:
    index_files.save(path, replace(saved, labels=labels))
    say(f"{done}. {path} has {counted(len(saved.index), 'row')}")
    return 0


def _check_fits(args: argparse.Namespace, saved: SavedIndex, data: Vectors) -> None:
    """The new rows must have the index's width, and its labels and no others."""
    inputs.check_width(data, saved.choice, saved.index.shape[1])
    if saved.labels.names is None and (data.labels.names is not None or args.replace):
        raise CommandError(f"{args.index} has no names; build it again with --id-column")
    if saved.labels.names is not None and data.labels.names is None:
        raise CommandError(
            f"{args.index} has names, so {args.data} needs them too; give their column with "
            "--id-column"
        )
    held, given = list(saved.labels.carried), list(data.labels.carried)
    if len(held) != len(given) or (args.carry and set(held) != set(given)):
        raise CommandError(
            f"{args.index} carries {listed(held) or 'no columns'}, but {args.data} gives "
            f"{listed(given) or 'none'}; they must agree"
        )


def _stored(data: Vectors, saved: SavedIndex, *, rounds: bool) -> Array:
    op, name, dtype = "index add", str(data.path), saved.index.dtype
    with inputs.naming_files(saved.index.metric, data):
        if rounds:
            return rounded_copy(op, name, data.rows, dtype)
        return exact_copy(op, name, data.rows, dtype, remedy="--round")


def _names(saved: SavedIndex) -> Array:
    """As text. An index without names goes by the numbers that a search gives."""
    names = saved.index.ids if saved.labels.names is None else saved.labels.names
    return np.array([None if name is None else as_text(name) for name in names], object)


def _rows_named(saved: SavedIndex, names: Sequence[str]) -> Array:
    if not (wanted := set(names)):
        return np.zeros(len(saved.index), bool)
    return np.array([name in wanted for name in _names(saved)], bool)


def _some(names: Sequence[str] | Array) -> str:
    return listed([quoted(name) for name in names])


def _without(labels: Labels, dropped: Array) -> Labels:
    names = None if labels.names is None else labels.names[~dropped]
    return Labels(names, {title: cells[~dropped] for title, cells in labels.carried.items()})


def _appended(held: Labels, new: Labels) -> Labels:
    """Columns pair up by title, or else in order, as when the new file has no header."""
    names = None if held.names is None else joined([held.names, new.names])
    titles = held.carried if held.carried.keys() == new.carried.keys() else new.carried
    pairs = zip(held.carried.items(), titles, strict=True)
    return Labels(names, {title: joined([cells, new.carried[t]]) for (title, cells), t in pairs})
