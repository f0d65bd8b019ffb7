"""What the steps of a search take, in rough seconds on one core. A factor of two is near enough."""

from halftile.search.filters import Filter

HIT = 25e-9
_TERMS_BYTES = 16  # for each row, beside its codes


def streaming(size: float) -> float:
    """Reading so many bytes in order."""
    return size * 0.1e-9


def fetching(values: float) -> float:
    """Reading scattered rows."""
    return values * 0.25e-9


def copying(values: float) -> float:
    return values * 1e-9


def rounding(values: float) -> float:
    """Making codes of rows that are in the cache."""
    return values * 0.5e-9


def building(rows: int, columns: int) -> float:
    """A whole segment: its tree and its codes."""
    return rows * (200e-9 + columns * 2e-9)


def measuring(columns: int) -> float:
    """One exact cost, of a row that is in the cache."""
    return 40e-9 + columns * 0.2e-9


def survivor(columns: int) -> float:
    return fetching(columns) + measuring(columns)


def pair(kernel: Filter, columns: int) -> float:
    """A query and a row in the filter, with their share of its test."""
    return 1.15 * columns / kernel.rate + 0.1e-9


def row_bytes(kernel: Filter, columns: int) -> float:
    """What the filter reads of a row."""
    return columns * kernel.b_bits / 8 + _TERMS_BYTES


def sweeping(kernel: Filter, rows: int, columns: int, queries: float) -> float:
    """With no box or screen to rule any rows out."""
    return rows * (streaming(row_bytes(kernel, columns)) + queries * pair(kernel, columns))
