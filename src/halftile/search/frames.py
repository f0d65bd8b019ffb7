"""Rows from data frames and their columns: pandas', polars' and Arrow's. None is imported here."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from halftile.arrays import F64, Array, loaded_class

Titles = tuple[str, ...]

_SHOWN = 8  # titles in a message


def titles_of(value: Any) -> Titles | None:
    """The names of a frame's columns, or of the values in one row of a pandas frame."""
    if type(value) is np.ndarray:
        return None
    if _is_a(value, "pandas.DataFrame", "polars.DataFrame"):
        return tuple(map(str, value.columns))
    if _is_a(value, "pyarrow.Table", "pyarrow.RecordBatch"):
        return tuple(value.column_names)
    if _is_a(value, "pandas.Series") and len(value) and not np.ndim(value.iloc[0]):
        return tuple(map(str, value.index))
    return None


def check_order(op: str, name: str, value: Any, expected: Titles | None) -> None:
    """Refuse the data's columns in another order. Columns with other names go by position."""
    titles = None if expected is None else titles_of(value)
    if titles is None or expected is None or titles == expected:
        return
    if sorted(titles) == sorted(expected):
        moved = [pair for pair in zip(titles, expected, strict=True) if pair[0] != pair[1]]
        given, wanted = map(_listed, zip(*moved, strict=True))
        raise ValueError(
            f"{op}: {name} has the columns {given} where the data has {wanted}; put them in the "
            "data's order"
        )


def unframed(op: str, name: str, value: Any) -> Any:
    """The numbers of a frame, or of a column of numbers or of arrays. Other values pass."""
    if type(value) is np.ndarray:
        is_column = value.dtype == object and value.ndim == 1
        return _from_objects(op, name, value) if is_column else value
    if _is_a(value, "pandas.Series", "polars.Series", "pyarrow.Array", "pyarrow.ChunkedArray"):
        return _from_column(op, name, value)
    if (titles := titles_of(value)) is None:
        return value
    if not _is_a(value, "pandas.DataFrame"):
        columns = list(value) if _is_a(value, "polars.DataFrame") else value.columns
    elif len(types := set(value.dtypes)) == 1 and _are_numbers(types.pop()):
        return value.to_numpy()  # which need not copy
    else:
        columns = [column for _, column in value.items()]
    places = [f"column {title!r} of {name}" for title in titles]
    arrays = [_from_column(op, *pair) for pair in zip(places, columns, strict=True)]
    if len(arrays) == 1 and arrays[0].ndim == 2:
        return arrays[0]
    return _side_by_side(op, places, arrays) if arrays else np.empty((len(value), 0))


def columns_of(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """A frame's columns, each with its name. None if it is no frame."""
    if _is_a(value, "pandas.DataFrame"):
        return list(value.items())
    if _is_a(value, "polars.DataFrame"):
        return zip(value.columns, value, strict=True)
    if _is_a(value, "pyarrow.Table", "pyarrow.RecordBatch"):
        return zip(value.column_names, value.columns, strict=True)
    return None


def cells_of(column: Any) -> Array | list[Any]:
    """Any collection of cells as a NumPy array or a list, with None for a library's own null."""
    if _is_a(column, "pandas.Series", "pandas.Index"):
        is_plain = isinstance(column.dtype, np.dtype) and column.dtype != object
        cells: Array = (
            column.to_numpy() if is_plain else column.astype(object).to_numpy(na_value=None)
        )
        return cells
    if _is_a(column, "pyarrow.Array", "pyarrow.ChunkedArray"):
        return list(column.to_pylist())
    if type(column) is np.ndarray:
        return column
    return list(column.tolist() if hasattr(column, "tolist") else column)


def _is_a(value: object, *classes: str) -> bool:
    return any(isinstance(value, loaded_class(*name.split("."))) for name in classes)


def _are_numbers(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and np.can_cast(dtype, np.clongdouble)


def _listed(titles: Sequence[str]) -> str:
    return ", ".join(map(repr, titles[:_SHOWN])) + ", ..." * (len(titles) > _SHOWN)


def _side_by_side(op: str, places: Sequence[str], columns: Sequence[Array]) -> Array:
    for place, column in zip(places, columns, strict=True):
        if column.ndim > 1:
            raise TypeError(f"{op}: {place} holds arrays, beside other columns; pass it alone")
        if not _are_numbers(column.dtype):
            raise TypeError(f"{op}: {place} does not hold numbers; leave it out")
    rows = np.stack(columns, axis=1)
    for at, (place, column) in enumerate(zip(places, columns, strict=True)):
        if column.dtype.kind in "iu" and rows.dtype == F64:
            with np.errstate(invalid="ignore"):
                rounded = np.flatnonzero(rows[:, at].astype(column.dtype) != column)
            if len(rounded):
                raise ValueError(
                    f"{op}: {place} has {column[rounded[0]]} in row {rounded[0]}, which float64 "
                    "cannot hold exactly; leave the column out, or convert it first"
                )
    return rows


def _from_column(op: str, place: str, column: Any) -> Array:
    """1-D for numbers, and 2-D for arrays of them."""
    if _is_a(column, "pandas.Series"):
        if isinstance(column.dtype, loaded_class("pandas", "ArrowDtype")):
            return _from_arrow(op, place, sys.modules["pyarrow"].array(column))
        if not isinstance(column.dtype, np.dtype):
            _check_present(op, place, column.isna().to_numpy())
        values: Array = column.to_numpy(getattr(column.dtype, "numpy_dtype", None))
    elif _is_a(column, "polars.Series"):
        _check_present(op, place, column.is_null().to_numpy())
        values = column.to_numpy()
    else:
        return _from_arrow(op, place, column)
    return _from_objects(op, place, values) if values.dtype == object else values


def _from_arrow(op: str, place: str, column: Any) -> Array:
    if _is_a(column, "pyarrow.ChunkedArray"):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if _is_a(column, "pyarrow.ExtensionArray"):  # as for tensors of a fixed shape
        column = column.storage
    _check_present(op, place, column.is_null().to_numpy(zero_copy_only=False))
    if not hasattr(column, "value_lengths"):
        values: Array = column.to_numpy(zero_copy_only=False)
        return values
    width = _common_width(op, place, column.value_lengths().to_numpy())
    items = column.flatten()
    if items.null_count:
        missing = items.is_null().to_numpy(zero_copy_only=False).reshape(len(column), width)
        _check_present(op, place, missing.any(axis=1))
    return np.asarray(items.to_numpy(zero_copy_only=False)).reshape(len(column), width)


def _from_objects(op: str, place: str, cells: Array) -> Array:
    """Cells that are not all numbers, or all lists of them, are left for the caller to refuse."""
    lengths = [len(cell) if isinstance(cell, list | tuple) else _length(cell) for cell in cells]
    if max(lengths, default=-1) >= 0:
        _check_present(op, place, np.array(lengths) < 0, "no array")
        _common_width(op, place, np.array(lengths))
    try:
        values = np.array(cells.tolist())
    except ValueError:  # the lists hold lists
        return cells
    if values.dtype == object and values.size:
        rows = values.reshape(len(cells), -1)
        _check_present(op, place, np.array([any(item is None for item in row) for row in rows]))
    return values if _are_numbers(values.dtype) else cells


def _length(cell: Any) -> int:
    return len(cell) if getattr(cell, "ndim", 0) else -1


def _common_width(op: str, place: str, lengths: Array) -> int:
    width = int(lengths[0]) if len(lengths) else 0
    for row in np.flatnonzero(lengths != width)[:1]:
        raise ValueError(
            f"{op}: {place} has {lengths[row]} values in row {row}, but {width} in row 0; the "
            "rows must be equally long"
        )
    return width


def _check_present(op: str, place: str, missing: Array, what: str = "a missing value") -> None:
    if missing.any():
        raise ValueError(
            f"{op}: {place} has {what} in row {missing.argmax()}; drop the row or fill it in"
        )
