"""Checks on what searches are given, and the rows as the core reads them."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from halftile import _core
from halftile.arrays import BF16, F32, F64, Array, Dtype, as_array
from halftile.search import frames

METRICS = tuple(_core.Metric.__members__)
DTYPES = (F64, F32, np.dtype(np.float16), BF16, np.dtype(np.int8), np.dtype(np.uint8))


_LARGEST: dict[str, Any] = {"dot": 2.0**480, "haversine": _core.LARGEST_ANGLES}
_IF_TOO_LARGE = {
    "dot": "under dot, products of values above 2**480 could overflow, so scale the rows down",
    "haversine": "haversine takes a latitude and then a longitude, in radians (see numpy.radians)",
}
_VALUES_AT_ONCE = 1 << 20
_CONVERTED_BYTES = 16 << 20


def metric_code(op: str, metric: Any) -> _core.Metric:
    if not isinstance(metric, str) or metric not in METRICS:
        known = ", ".join(map(repr, METRICS))
        raise ValueError(f"{op}: metric must be one of {known}; got {metric!r}")
    return _core.Metric[metric]


def as_data(op: str, name: str, value: Any, *, may_be_empty: bool = False) -> Array:
    """A matrix with columns, and with rows unless it `may_be_empty`, not yet converted."""
    data = _real_array(op, name, value)
    if data.ndim != 2:
        hint = f". For one column, pass {name}.reshape(-1, 1)" if data.ndim == 1 else ""
        raise ValueError(f"{op}: {name} has shape {data.shape}; it must be (rows, columns){hint}")
    if not data.shape[1] or not (len(data) or may_be_empty):
        lacks = "rows" if data.shape[1] else "columns"
        raise ValueError(f"{op}: {name} has no {lacks} (shape {data.shape}); it needs at least one")
    return data


def as_queries(
    op: str, name: str, value: Any, columns: int, titles: frames.Titles | None = None
) -> Array:
    """Rows like the data's, whose columns may have `titles`, not yet converted. 1-D is one row."""
    frames.check_order(op, name, value, titles)
    rows = _real_array(op, name, value)
    if rows.ndim not in (1, 2):
        raise ValueError(
            f"{op}: {name} has shape {rows.shape}; it must be (rows, {columns}), or one such row"
        )
    if rows.shape[-1] != columns:
        raise ValueError(
            f"{op}: {name} has {rows.shape[-1]} columns but the data has {columns}; they must agree"
        )
    return rows if rows.ndim == 2 else rows[np.newaxis]


def _real_array(op: str, name: str, value: Any) -> Array:
    array = as_array(frames.unframed(op, name, value), op, name)
    if array.dtype.kind == "c":
        raise TypeError(f"{op}: {name} is {array.dtype}; it must be real")
    return array


def stored_dtype(dtype: Dtype) -> Dtype:
    """The type that rows are kept in: their own, or else one that holds them."""
    if dtype in DTYPES:
        return dtype
    return DTYPES[-1] if dtype.kind == "b" else F32 if np.can_cast(dtype, F32) else F64


def is_readable(rows: Array) -> bool:
    """Whether the core can read these rows where they lie."""
    return rows.dtype in DTYPES and (rows.strides[1] == rows.itemsize or rows.shape[1] == 1)


def readable(op: str, name: str, rows: Array, first_row: int = 0) -> Array:
    """The rows themselves if the core can read them, and otherwise a copy."""
    if is_readable(rows):
        return rows
    return exact_copy(op, name, rows, stored_dtype(rows.dtype), first_row)


def readable_blocks(op: str, name: str, rows: Array, first: int = 0) -> Iterator[tuple[int, Array]]:
    """At least one block, each with its first row's number. Any copy is made a block at a time."""
    row_bytes = rows.shape[1] * stored_dtype(rows.dtype).itemsize
    count = max(len(rows), 1)
    step = count if is_readable(rows) else math.ceil(_CONVERTED_BYTES / row_bytes)
    for start in range(first, count, step):
        yield start, readable(op, name, rows[start : start + step], start)


def exact_copy(
    op: str, name: str, rows: Array, dtype: Dtype, first_row: int = 0, *, remedy: str = ""
) -> Array:
    """A copy with dense rows of `dtype`. It is an error if that would change a value."""
    if rows.dtype == dtype:
        return rows.copy()
    with np.errstate(all="ignore"):
        copy = rows.astype(dtype, order="C")
        if rows.itemsize < dtype.itemsize and np.can_cast(rows.dtype, dtype):
            return copy
        for start, block in blocks(rows):
            kept = copy[start : start + len(block)]
            # Both ways: 2**53 + 1 equals its rounding as a float64, and -1 comes back from uint8.
            wide = block.astype(F64)
            lost = (kept.astype(block.dtype) != block) | (kept.astype(F64) != wide)
            if lost.any():
                check_values(op, name, block, "euclidean", first_row + start)
                i, j = np.argwhere(lost)[0]
                raise ValueError(
                    f"{op}: {name} has {block[i, j].item()!r} in row {first_row + start + i}, "
                    f"column {j}, which {dtype} cannot hold exactly; to round it, pass "
                    + (remedy or f"{name}.astype({dtype.name!r})")
                )
    return copy


def rounded_copy(op: str, name: str, rows: Array, dtype: Dtype) -> Array:
    """The nearest values that `dtype` has. It is an error if one is beyond its range."""
    with np.errstate(all="ignore"):
        if dtype.kind in "iu":
            nearest = np.rint(rows.astype(F64))
            copy: Array = nearest.astype(dtype, order="C")
            fits = copy == nearest
        else:
            copy = rows.astype(dtype, order="C")
            fits = np.isfinite(copy)
    if not fits.all():
        check_values(op, name, rows, "euclidean")
        i, j = np.argwhere(~fits)[0]
        raise ValueError(
            f"{op}: {name} has {rows[i, j].item()!r} in row {i}, column {j}, which is beyond the "
            f"range of {dtype}"
        )
    return copy


def blocks(rows: Array) -> Iterator[tuple[int, Array]]:
    """Views small enough for NumPy's temporaries, each with its first row's number."""
    step = math.ceil(_VALUES_AT_ONCE / rows.shape[1])
    return ((start, rows[start : start + step]) for start in range(0, len(rows), step))


def largest_values(metric: str) -> Any:
    """The largest magnitude that a search takes, in all the columns or in each."""
    return _LARGEST.get(metric, np.finfo(F64).max)


def check_width(op: str, metric: str, columns: int) -> None:
    if metric == "haversine" and columns != 2:
        raise ValueError(
            f"{op}: haversine takes two columns, a latitude and a longitude; the data has {columns}"
        )


def check_values(op: str, name: str, rows: Array, metric: str, first_row: int = 0) -> None:
    check_width(op, metric, rows.shape[1])
    is_limited = metric == "haversine" or (metric == "dot" and rows.itemsize == 8)
    is_short = rows.size <= _VALUES_AT_ONCE and rows.itemsize <= 8
    if is_short and not is_limited and np.count_nonzero(np.isfinite(rows)) == rows.size:
        return  # as is usual for a few new rows, whose time this would otherwise double
    limit = largest_values(metric)
    for start, block in blocks(rows):
        with np.errstate(all="ignore"):
            values = block.astype(F64)
        for i, j in np.argwhere(~(np.abs(values) <= limit))[:1]:
            value, place = values[i, j], f"row {first_row + start + i}, column {j}"
            if math.isfinite(value):
                raise ValueError(
                    f"{op}: {name} has {value:g} in {place}; {_IF_TOO_LARGE[metric]}"
                ) from None
            what = "NaN" if math.isnan(value) else "infinity"
            raise ValueError(
                f"{op}: {name} has {what} in {place}; drop the row or fill the value in"
            ) from None


@contextlib.contextmanager
def naming_bad_values(op: str, metric: str, **arrays: Array) -> Iterator[None]:
    """The core checks values as it reads them. When it finds a bad one, this says where it is."""
    try:
        yield
    except _core.BadValue:
        for name, rows in arrays.items():
            check_values(op, name, rows, metric)
        raise ValueError(
            f"{op}: rows that are borrowed were overwritten with NaN or infinity; fit or index "
            "them again"
        ) from None


def checked_k(op: str, k: Any, rows: int, *, own_rows: bool) -> int:
    count = whole_k(op, k)
    if count > rows - own_rows:
        raise too_few_rows(op, count, "the data has", rows, own_rows=own_rows)
    return count


def whole_k(op: str, k: Any) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer):
        raise TypeError(f"{op}: k must be a whole number, got {k!r}")
    if k < 1:
        raise ValueError(f"{op}: k is {k}; it must be at least 1")
    return int(k)


def too_few_rows(
    op: str, k: int, source: str, rows: int, *, own_rows: bool, remedy: str = ""
) -> ValueError:
    """The error for a k above what the `source` has. Lowering k helps only if it has some."""
    available = max(rows - own_rows, 0)
    count = {0: "no rows", 1: "only 1 row"}.get(available, f"only {available} rows")
    besides = " besides each query's own" if own_rows and rows else ""
    remedies = ", or ".join(filter(None, ["lower k" if available else "", remedy]))
    return ValueError(f"{op}: k is {k} but {source} {count}{besides}; {remedies}".rstrip("; "))


def checked_radius(op: str, name: str, radius: Any, metric: str) -> float:
    try:
        value = _real_array(op, name, radius)
    except TypeError:
        raise TypeError(f"{op}: {name} must be a real number, got {radius!r}") from None
    if value.ndim:
        raise TypeError(f"{op}: {name} must be one number, got an array of shape {value.shape}")
    number = float(value)
    if math.isnan(number) or (number < 0 and metric != "dot"):
        wanted = "a number" if metric == "dot" else "zero or more"
        raise ValueError(f"{op}: {name} is {number}; it must be {wanted}")
    return number


def checked_mask(op: str, mask: Any, rows: int) -> Array:
    allowed = as_array(mask, op, "mask")
    if allowed.dtype.kind != "b":
        raise TypeError(
            f"{op}: mask is {allowed.dtype}; it must be bool, True for each row that is allowed"
        )
    if allowed.shape != (rows,):
        raise ValueError(
            f"{op}: mask has shape {allowed.shape}; it must be ({rows},), a bool a row"
        )
    return np.ascontiguousarray(allowed)
