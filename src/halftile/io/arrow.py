"""Write the columns of any table to Parquet, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from halftile.io.readers.gather import as_text
from halftile.io.readers.rows import Batch, JsonFile, ParquetFile, RowFile

_GROUP_BYTES = 1 << 25
_MIXED = (pa.ArrowException, OverflowError, UnicodeError)


def column_types(rows: RowFile, places: Sequence[int]) -> list[Any]:
    """Return the type of each of some columns. That of JSON's cells is text if they disagree."""
    if isinstance(rows, ParquetFile):
        return [rows.schema.field(place).type for place in places]
    if not isinstance(rows, JsonFile):
        return [pa.string()] * len(places)
    types = [pa.null()] * len(places)
    for batch in rows.batches():
        types = [_widened(kind, batch.cells(p)) for kind, p in zip(types, places, strict=True)]
    for batch in rows.batches():  # A later float may have widened integers that it cannot hold.
        types = [_holding(kind, batch.cells(p)) for kind, p in zip(types, places, strict=True)]
    return [kind if _is_storable(kind) else pa.string() for kind in types]


def column(rows: RowFile, batch: Batch, place: int, kind: Any) -> Any:
    """Return a batch's column as an array of the type that `column_types` gave, or of text."""
    if isinstance(rows, ParquetFile) and kind == rows.schema.field(place).type:
        return batch.stored[rows.titles[place]]
    return array_of(batch.cells(place), kind)


def array_of(cells: Sequence[Any], kind: Any) -> Any:
    """Return cells as an array. Missing ones stay missing when the others become text."""
    if kind == pa.string():
        cells = [None if cell is None else as_text(cell) for cell in cells]
    return pa.array(cells, kind)


@contextmanager
def writing(file: BinaryIO, schema: Any, **options: Any) -> Iterator[Callable[[Any], None]]:
    """Yield a function that takes tables, and gathers them into row groups of a useful size."""
    held: list[Any] = []
    nbytes = 0

    def flush() -> None:
        nonlocal nbytes
        if held:
            writer.write_table(pa.concat_tables(held))
        held.clear()
        nbytes = 0

    def write(table: Any) -> None:
        nonlocal nbytes
        held.append(table)
        nbytes += table.get_total_buffer_size()
        if nbytes >= _GROUP_BYTES:
            flush()

    with pq.ParquetWriter(file, schema, write_page_checksum=True, **options) as writer:
        yield write
        flush()


def _widened(kind: Any, cells: Sequence[Any]) -> Any:
    try:
        schemas = [pa.schema({"cell": each}) for each in (kind, pa.array(cells).type)]
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except _MIXED:
        return pa.string()


def _holding(kind: Any, cells: Sequence[Any]) -> Any:
    try:
        array_of(cells, kind)
    except _MIXED:
        return pa.string()
    is_mixed = kind != pa.bool_() and bool in set(map(type, cells))  # Arrow would make true 1.0
    return pa.string() if is_mixed else kind


def _is_storable(kind: Any) -> bool:
    """Parquet has no type for an object with no keys."""
    inner = [kind.field(at).type for at in range(kind.num_fields)]
    return all(map(_is_storable, inner)) if inner else not pa.types.is_struct(kind)
