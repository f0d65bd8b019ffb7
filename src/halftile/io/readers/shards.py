"""Read a folder of Parquet or ``.npy`` files as one table."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from halftile.io.errors import CommandError
from halftile.io.messages import counted, listed
from halftile.io.readers import parquet
from halftile.io.readers.gather import RowGatherer, joined
from halftile.io.readers.vectors import Choice, Labels, NoRows, Request, Vectors, check_same_model

SUFFIXES = (parquet.SUFFIXES, (".npy",))
_NUMBERED = re.compile(r"(.*?)[0-9]+-of-([0-9]{1,9})")  # as in train-00000-of-00003


def find_shards(folder: Path) -> tuple[list[Path], list[str]]:
    """List the shards at any depth, with ``part-2`` before ``part-10``, and signs of others."""
    paths = [
        path
        for path in sorted(folder.rglob("*"), key=_natural_order)
        if not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    files = [path for path in paths if not path.is_dir()]
    kinds = [
        found for kind in SUFFIXES if (found := [p for p in files if p.suffix.lower() in kind])
    ]
    if len(kinds) != 1:
        held = "both Parquet and .npy files" if kinds else "no Parquet or .npy files"
        raise CommandError(f"{folder} is a folder with {held}; name a file, or a folder of shards")
    shards, notes = kinds[0], []
    inner = f"{shards[0].suffix.lower()}."
    others = [p for p in files if inner in p.name.lower() and p.suffix != ".crc"]
    others += [path for path in paths if path.is_symlink() and path.is_dir()]
    if passed := sorted(str(path.relative_to(folder)) for path in {*others} - {*shards}):
        notes.append(f"passed over {listed(passed, most=4)} (another ending, or a linked folder)")
    matches = (_NUMBERED.match(str(path.relative_to(folder))) for path in shards)
    for (stem, total), count in Counter(match.groups() for match in matches if match).items():
        if count < int(total):
            notes.append(f"it has only {count:,} of the {int(total):,} files {stem}*-of-{total}")
    return shards, notes


def read(read_file: Callable[[Path, Request], Vectors], folder: Path, request: Request) -> Vectors:
    """Read every shard into memory. The later ones' columns follow the first's."""
    (paths, missing), rows = find_shards(folder), RowGatherer(folder)
    parts: list[Vectors] = []
    maker, model = folder, None
    is_chosen = request.columns is not None
    for path in paths:
        try:
            shard = read_file(path, request)
        except NoRows:
            continue
        shard.check_values()
        if parts:
            _check_alike(shard, parts[0])
            check_same_model(maker, model, path, shard.model)
        elif any(shard.choice.titles):
            request = _by_title(request, shard.choice)
        if shard.model is not None:
            maker, model = path, shard.model
        rows.add(shard.rows)
        parts.append(replace(shard, rows=shard.rows[:0].copy()))

    matrix, first = rows.finish(), parts[0]
    names = None if first.labels.names is None else joined([p.labels.names for p in parts])
    carried = {t: joined([p.labels.carried[t] for p in parts]) for t in first.labels.carried}
    order = listed([str(path.relative_to(folder)) for path in paths], most=4)
    notes = [f"read {counted(len(paths), 'file')}, in the order {order}", *missing, *first.notes]
    later = dict.fromkeys(title for part in parts for title in part.choice.titles if title)
    if not is_chosen and (extra := [t for t in later if t not in first.choice.titles]):
        notes.append(f"left out {listed(extra)}, which {first.path.relative_to(folder)} lacks")
    return Vectors(folder, matrix, first.choice, Labels(names, carried), notes, model=model)


def _by_title(request: Request, first: Choice) -> Request:
    """A column that was given by number may have another in a later shard."""
    if request.id_column is not None and first.id_column is not None:
        request = replace(request, id_column=first.label(first.id_column))
    carry = request.carry and [first.label(place) for place in first.carried]
    return replace(request, like=first, columns=None, carry=carry)


def _check_alike(shard: Vectors, first: Vectors) -> None:
    ours, theirs = shard.rows.shape[1], first.rows.shape[1]
    if ours != theirs:
        raise CommandError(f"{shard.path} has rows of {ours:,} values, and {first.path} {theirs:,}")
    if shard.labels.carried.keys() != first.labels.carried.keys() or (
        (shard.labels.names is None) != (first.labels.names is None)
    ):
        raise CommandError(f"{shard.path} and {first.path} differ in their columns of labels")


def _natural_order(path: Path) -> list[str | int]:
    return [int(p) if at % 2 else p for at, p in enumerate(re.split("([0-9]+)", str(path)))]
