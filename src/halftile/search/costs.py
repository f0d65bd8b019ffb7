"""Rough seconds on one core, for choosing how to search. A factor of two is near enough."""

from halftile import _core, cpu

HIT = 25e-9
READ_PER_VALUE = 0.6e-9

_MEASURE, _MEASURE_PER_COLUMN = 60e-9, 0.4e-9
_TEST = 0.3e-9  # the kernel's, on each pair


def pair(kernel: _core.FilterKernel, columns: int) -> float:
    """Of one pair in a filter."""
    return columns / cpu.rate(kernel) + _TEST


def measure(columns: int) -> float:
    """Of one exact distance."""
    return _MEASURE + columns * _MEASURE_PER_COLUMN
