"""Open Parquet files."""

import json
import re
from collections.abc import Iterator, Sequence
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
from halftile.io.readers.vectors import NoRows, Request

SUFFIXES = (".parquet", ".pq")
ID_ENTRY = b"halftile.id_column"  # in the schema's metadata, where `halftile embed` names its ids

_BATCH_ROWS = 8192
_SAMPLE_ROWS = 20
_TEXT_TYPE = re.compile(r"(dictionary<values=)?(large_)?string|extension<arrow\.json>")


@contextmanager
def open_table(path: Path, request: Request) -> Iterator[Table]:
    """Open a file, and turn what goes wrong while it is read into a `CommandError`."""
    pq = import_extra("pyarrow.parquet", "files", f"reading {path}")
    import pyarrow as pa

    try:
        with path.open("rb") as source:
            file = pq.ParquetFile(source, page_checksum_verification=True)
            titles, metadata = file.schema_arrow.names, file.schema_arrow.metadata or {}
            if len(set(titles)) < len(titles):
                raise CommandError(f"{path} has two columns of the same name; rename one")
            if (length := file.metadata.num_rows) <= 0:
                raise NoRows(f"{path} has no rows")
            ids, blocks = metadata.get(ID_ENTRY, b"").decode(), partial(_blocks, path, file)
            yield Table(titles, _kinds(file), blocks, length, ids if ids in titles else None)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise CommandError(f"cannot read {path} as Parquet: {first_line(error)}") from error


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
    titles, count, start = file.schema_arrow.names, file.metadata.num_rows, 0

    def blame(row: int, place: int, fault: str) -> CommandError:
        return CommandError(f"{path}, row {start + row}, column {titles[place]}: {fault}")

    with progress_bar("read") as advance:
        wanted = [titles[place] for place in dict.fromkeys(places)]
        for batch in file.iter_batches(_BATCH_ROWS, columns=wanted):
            yield Block({place: batch[titles[place]] for place in places}.__getitem__, blame)
            start += len(batch)
            advance(start / count)
    if start != count:
        raise CommandError(f"{path} is damaged: it promises {count:,} rows, and has {start:,}")
