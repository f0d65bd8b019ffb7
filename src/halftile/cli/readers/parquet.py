"""Read Parquet files: columns of numbers, or a column of lists of them."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from halftile.arrays import F64, Array
from halftile.cli.errors import CommandError, first_line, import_extra
from halftile.cli.limits import require_memory
from halftile.cli.messages import progress_bar
from halftile.cli.readers import columns
from halftile.cli.readers.matrices import TOO_LARGE
from halftile.cli.readers.vectors import Choice, Request, Vectors
from halftile.search.inputs import stored_dtype

_BATCH_ROWS = 8192


def read(path: Path, request: Request) -> Vectors:
    """Read the columns that were asked for, a batch of rows at a time."""
    pq = import_extra("pyarrow.parquet", "files", f"reading {path}")
    import pyarrow as pa

    if request.key is not None:
        raise CommandError(f"{path} is a table, so {request.prefix}key does not apply")
    try:
        with path.open("rb") as source:
            file = pq.ParquetFile(source, page_checksum_verification=True)
            choice, notes = _choose(path, file.schema_arrow, request)
            rows, names = _read_rows(path, file, choice)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise CommandError(f"cannot read {path} as Parquet: {first_line(error)}") from error
    return Vectors(path, rows, choice, names, notes)


def _choose(path: Path, schema: Any, request: Request) -> tuple[Choice, list[str]]:
    if len(set(schema.names)) < len(schema.names):
        raise CommandError(f"{path} has two columns of the same name; rename one")
    wrong = {p: str(f.type) for p, f in enumerate(schema) if not _is_number(_value_type(f.type))}
    lists = [p for p, field in enumerate(schema) if _is_list(field.type) and p not in wrong]
    index = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
    index += filter(columns.UNNAMED.fullmatch, schema.names)
    unfit = {p: "beside a column of lists" for p in range(len(schema)) if lists and p not in lists}
    unfit |= wrong | {p: "pandas' index" for p, name in enumerate(schema.names) if name in index}

    choice, notes = columns.choose(path, schema.names, unfit, request)
    for place in choice.features:
        if place in wrong:
            raise CommandError(f"{path}, column {choice.label(place)}: it holds {wrong[place]}")
    if request.columns is None and len(set(lists) & set(choice.features)) > 1:
        titles = ", ".join(map(choice.label, lists))
        raise CommandError(f"{path} has lists in {titles}; choose with {request.prefix}columns")
    return choice, notes


def _read_rows(path: Path, file: Any, choice: Choice) -> tuple[Array, list[str] | None]:
    count = file.metadata.num_rows
    if count <= 0:
        raise CommandError(f"{path} has no rows")
    features = [choice.titles[place] for place in choice.features]
    id_column = [] if choice.id_column is None else [choice.titles[choice.id_column]]
    rows, start = np.empty(0), 0
    names: list[str] = []
    widths: dict[str, int] = {}
    with progress_bar("read") as advance:
        for batch in file.iter_batches(_BATCH_ROWS, columns=[*features, *id_column]):
            parts = [_values(_Place(path, start, t), batch[t], widths) for t in features]
            if start == 0:
                dtype, width = np.result_type(*(part.dtype for part in parts)), sum(widths.values())
                require_memory(count * width * dtype.itemsize, str(path), TOO_LARGE)
                rows = np.empty((count, width), dtype)
            np.concatenate(parts, axis=1, out=rows[start : start + len(batch)])
            for title in id_column:
                names += _names(_Place(path, start, title), batch[title])
            start += len(batch)
            advance(start / count)
    if start != count:
        raise CommandError(f"{path} is damaged: it promises {count:,} rows, and has {start:,}")
    return rows, names if id_column else None


class _Place:
    """A column in one batch of rows."""

    def __init__(self, path: Path, first_row: int, title: str) -> None:
        self._path, self._first_row, self.title = path, first_row, title

    def refuse(self, faulty: Any, fault: str) -> None:
        """Raise an error for the first row that is true in `faulty`, if there is one."""
        for row in np.flatnonzero(faulty)[:1]:
            raise CommandError(
                f"{self._path}, row {self._first_row + row}, column {self.title}: {fault}"
            )


def _values(place: _Place, column: Any, widths: dict[str, int]) -> Array:
    """Return a batch's column as a matrix. The first row sets its entry in `widths`."""
    import pyarrow as pa

    count = len(column)
    place.refuse(column.is_null(), "the cell is empty")
    if _is_list(column.type):
        lengths = np.asarray(column.value_lengths())
        width = widths.setdefault(place.title, int(lengths[0]))
        place.refuse(lengths == 0, "the list is empty")
        place.refuse(lengths != width, f"the list is not of {width:,} values, as the first is")
        column = column.flatten()
        if column.null_count:
            nulls = np.asarray(column.is_null()).reshape(count, width)
            place.refuse(nulls.any(axis=1), "the list has an empty value")
    widths.setdefault(place.title, 1)
    if pa.types.is_decimal(column.type):
        column = column.cast("string").cast("float64")  # A direct cast may miss the nearest float.
    values = np.asarray(column).reshape(count, -1)
    if values.dtype.kind in "iu" and stored_dtype(values.dtype) == F64:
        too_large = ((values > 2**53) | (values < -(2**53))).any(axis=1)
        place.refuse(too_large, "the number is beyond 2**53, where float64 would round it")
    return values.astype(stored_dtype(values.dtype), copy=False)


def _names(place: _Place, column: Any) -> list[str]:
    place.refuse(column.is_null(), "the name is empty")
    if _is_list(column.type):
        place.refuse([True], "a list cannot be a name")
    return [name.decode() if isinstance(name, bytes) else str(name) for name in column.to_pylist()]


def _is_list(kind: Any) -> bool:
    from pyarrow import types

    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _value_type(kind: Any) -> Any:
    return kind.value_type if _is_list(kind) else kind


def _is_number(kind: Any) -> bool:
    from pyarrow import types

    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))
