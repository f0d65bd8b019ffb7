"""Open Parquet files."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from halftile.extras import import_extra
from halftile.io.errors import CommandError, first_line
from halftile.io.messages import progress_bar
from halftile.io.readers import columns
from halftile.io.readers.gather import Block, Table
from halftile.io.readers.lists import are_lists
from halftile.io.readers.typed import kind_of
from halftile.io.readers.vectors import ModelRecord, NoRows, Request

SUFFIXES = (".parquet", ".pq")

# In the schema's metadata, where `halftile embed` says which column has the names, and which model.
_ID_ENTRY, _MODEL_ENTRY = b"halftile.id_column", b"halftile.model"
_BATCH_ROWS, _BATCH_BYTES = 8192, 1 << 24
_SAMPLE_ROWS = 20
_TEXT_TYPE = re.compile(r"(dictionary<values=)?(large_)?string|extension<arrow\.json>")

Blame = Callable[[int, int, str], CommandError]


@contextmanager
def open_table(path: Path, request: Request) -> Iterator[Table]:
    """Open a file of vectors."""
    with open_file(path) as file:
        titles, metadata = file.schema_arrow.names, file.schema_arrow.metadata or {}
        if (length := file.metadata.num_rows) <= 0:
            raise NoRows(f"{path} has no rows")
        ids, blocks = metadata.get(_ID_ENTRY, b"").decode(), partial(_blocks, path, file)
        model = _model(metadata[_MODEL_ENTRY]) if _MODEL_ENTRY in metadata else None
        yield Table(titles, _kinds(file), blocks, length, ids if ids in titles else None, model)


@contextmanager
def open_file(path: Path) -> Iterator[Any]:
    """Yield pyarrow's `ParquetFile`, which reads a large row group piece by piece."""
    pq = import_extra("pyarrow.parquet", "files", f"reading {path}")
    with naming_damage(path), path.open("rb") as source:
        file = pq.ParquetFile(
            source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        if len(set(file.schema_arrow.names)) < len(file.schema_arrow.names):
            raise CommandError(f"{path} has two columns of the same name; rename one")
        yield file


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Turn what goes wrong while a file is read into a `CommandError`."""
    import pyarrow as pa

    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise CommandError(f"cannot read {path} as Parquet: {first_line(error)}") from error


def batches(
    path: Path, file: Any, titles: Sequence[str], wanted: Sequence[str]
) -> Iterator[tuple[Any, Blame]]:
    """Yield the `wanted` columns in batches, each with a `Block.blame` for places in `titles`."""

    def blame(first: int, row: int, place: int, fault: str) -> CommandError:
        return CommandError(f"{path}, row {first + row}, column {titles[place]}: {fault}")

    facts, start = file.metadata, 0
    nbytes = sum(facts.row_group(at).total_byte_size for at in range(facts.num_row_groups))
    rows = min(max(_BATCH_BYTES * facts.num_rows // max(nbytes, 1), 1), _BATCH_ROWS)
    for batch in file.iter_batches(rows, columns=wanted):
        yield batch, partial(blame, start)
        start += len(batch)
    if start != facts.num_rows:
        raise CommandError(
            f"{path} is damaged: it promises {facts.num_rows:,} rows, and has {start:,}"
        )


def entries(id_column: str | None, model: ModelRecord) -> dict[bytes, str]:
    """Return the metadata that tells `open_table` of the column of names and of the model."""
    named = {} if id_column is None else {_ID_ENTRY: id_column}
    return {**named, _MODEL_ENTRY: json.dumps(model._asdict())}


def _model(entry: bytes) -> ModelRecord:
    match json.loads(entry):
        case {"name": str(name), "fingerprint": str(fingerprint)}:
            return ModelRecord(name, fingerprint)
    raise ValueError("its record of the model is damaged")


def _kinds(file: Any) -> list[str]:
    schema = file.schema_arrow
    kinds = {field.name: kind_of(field.type) for field in schema}
    texts = [title for title, kind in kinds.items() if _TEXT_TYPE.match(kind)]
    if texts and columns.LISTS not in kinds.values():
        for sample in islice(file.iter_batches(_SAMPLE_ROWS, columns=texts), 1):
            kinds |= {t: columns.LISTS_AS_TEXT for t in texts if are_lists(sample[t].to_pylist())}
    index = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
    for title, kind in kinds.items():
        if kind == columns.NUMBERS and (title in index or columns.UNNAMED.fullmatch(title)):
            kinds[title] = columns.INDEX
    return list(kinds.values())


def _blocks(path: Path, file: Any, places: Sequence[int]) -> Iterator[Block]:
    titles, done = file.schema_arrow.names, 0
    with progress_bar("read") as advance:
        for batch, blame in batches(path, file, titles, [titles[p] for p in dict.fromkeys(places)]):
            yield Block({place: batch[titles[place]] for place in places}.__getitem__, blame)
            done += len(batch)
            advance(done / file.metadata.num_rows)
