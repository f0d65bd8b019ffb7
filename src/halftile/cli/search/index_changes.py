"""``halftile index add`` and ``remove``: change a saved index."""

import argparse
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from halftile.arrays import Array
from halftile.cli.search import index_files, inputs
from halftile.cli.search.index_files import SavedIndex
from halftile.io import outputs
from halftile.io.errors import CommandError, reading
from halftile.io.messages import counted, listed, quoted, say
from halftile.io.readers import read_vectors
from halftile.io.readers.gather import as_text
from halftile.io.readers.lines import open_lines
from halftile.io.readers.vectors import Dialect, Request, Vectors, check_same_model
from halftile.search.inputs import exact_copy, rounded_copy


def add(args: argparse.Namespace) -> int:
    """Add a file's rows, and save the index in place."""
    with outputs.changing(args.index):
        return _add(args)


def remove(args: argparse.Namespace) -> int:
    """Remove some rows, and save the index in place."""
    with outputs.changing(args.index):
        return _remove(args)


def _add(args: argparse.Namespace) -> int:
    saved = _open(args.index, args.data)
    if saved.names is None and not saved.choice.carried and args.id_column in saved.carried:
        # An index from Python has columns, but does not say which of them names the rows.
        choice = replace(saved.choice, id_array=args.id_column)
        saved = replace(saved, choice=choice, names=args.id_column)
    inputs.check_degrees(args, saved.index.metric)
    data = inputs.in_radians(read_vectors(args.data, _request(args, saved)), args)
    _check_fits(args, saved, data)
    rows = _stored(data, saved, rounds=args.round)
    saved, metadata = saved.accepting(_cells(saved, data))

    index, before = saved.index, len(saved.index)
    where = None if saved.names is None else {saved.names: metadata[saved.names]}
    if where is not None and not args.replace and len(taken := index._ids_where(where)):
        (names,) = (cells for title, cells in index.metadata(taken).items() if title in where)
        raise CommandError(
            f"{args.index} already has {_some(map(as_text, names))}; pass --replace to put the new "
            "rows in their place"
        )
    with inputs.naming_files(index.metric, data):
        if where is None:
            index.add(rows, metadata=metadata)
        else:
            index.replace(rows, where=where, metadata=metadata)
    replaced = before + len(rows) - len(index)
    dropped = f", in place of {replaced:,}" if replaced else ""
    return _save(args.index, saved, f"Added {counted(len(rows), 'row')}{dropped}")


def _remove(args: argparse.Namespace) -> int:
    has_names = bool(args.names) or args.names_from is not None
    if not has_names and not args.where:
        raise CommandError("name the rows to remove, or choose them with --from or --where")
    saved = _open(args.index, args.names_from)
    ids = _ids_named(args, saved) if has_names else None
    count = saved.index.remove(ids, where=saved.where(args.where))
    return _save(args.index, saved, f"Removed {counted(count, 'row')}")


def _ids_named(args: argparse.Namespace, saved: SavedIndex) -> Array:
    """An index without names goes by the numbers that a search gives."""
    wanted = dict.fromkeys(args.names)
    if args.names_from is not None:
        with reading(args.names_from), open_lines(args.names_from, Dialect()) as lines:
            wanted |= dict.fromkeys(filter(None, map(str.strip, lines)))
    held = saved.index.ids if saved.labels.names is None else saved.labels.names
    names = [None if name is None else as_text(name) for name in held]
    known = set(names)
    if unknown := [name for name in wanted if name not in known]:
        kind = "with the number" if saved.names is None else "named"
        missing = f"{args.index} has no row {kind} {_some(unknown)}"
        if not args.ignore_missing:
            raise CommandError(f"{missing}; pass --ignore-missing to remove the others")
        say(missing)
    ids: Array = saved.index.ids[np.array([name in wanted for name in names], bool)]
    return ids


def _open(path: Path, other: Path | None) -> SavedIndex:
    saved = index_files.load(path)
    outputs.check_writable(path, [other])
    say(f"{path}: {saved.description()}")
    return saved


def _request(args: argparse.Namespace, saved: SavedIndex) -> Request:
    """Labels from arrays or from Python have no places to follow, so they go by title."""
    like = saved.choice
    carry = args.carry or (None if len(like.carried) == len(saved.carried) else saved.carried)
    dialect = inputs.dialect_of(args)
    request = Request(args.id_column, args.columns, args.key, carry or None, dialect, like=like)
    return request.named_by(like.id_array)


def _save(path: Path, saved: SavedIndex, done: str) -> int:
    index_files.save(path, saved)
    say(f"{done}. {path} has {counted(len(saved.index), 'row')}")
    return 0


def _check_fits(args: argparse.Namespace, saved: SavedIndex, data: Vectors) -> None:
    """The new rows must have the index's width, and its labels and no others."""
    check_same_model(args.index, saved.model, data.path, data.model)
    inputs.check_width(data, saved.choice, saved.index.shape[1])
    if saved.names is None and (data.labels.names is not None or args.replace):
        raise CommandError(f"{args.index} has no names; build it again with --id-column")
    if saved.names is not None and data.labels.names is None:
        raise CommandError(
            f"{args.index} has names, so {args.data} needs them too; give their column with "
            "--id-column"
        )
    held, given = saved.carried, list(data.labels.carried)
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


def _cells(saved: SavedIndex, data: Vectors) -> dict[str, Array]:
    """By the index's titles. Columns pair up by title, or else in order, as without a header."""
    held, given = saved.carried, data.labels.carried
    titles = held if set(held) == set(given) else given
    cells = {own: given[title] for own, title in zip(held, titles, strict=True)}
    if saved.names is not None and data.labels.names is not None:
        cells[saved.names] = index_files.as_names(data.labels.names)
    return cells


def _some(names: Iterable[str]) -> str:
    return listed([quoted(name) for name in dict.fromkeys(names)])
