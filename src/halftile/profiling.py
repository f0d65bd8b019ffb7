"""A record of each call: what ran, why, and where its time went."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Call:
    """One call. The kernel's name, the reason and the keys are diagnostics, and may change.

    Attributes
    ----------
    op : str
        The function or method.
    shape : tuple of int
        (M, N, K) of a product, after any batch axes; (queries, rows, columns) of a search.
    backend : str
        What did the work: "native", "brgemm" or "onednn", or "numpy", "sklearn" or "torch" for a
        call handed on.
    kernel : str
    reason : str
        Why that kernel or back end.
    zones : dict of str to float
        Seconds in each part of the call.
    counts : dict of str to int
        For a search, the "pairs" that met the filter, the "hits" that passed it, and the
        "survivors" measured exactly. For a product, the "weight_bytes" of the panels that it read.
    """

    op: str
    shape: tuple[int, ...]
    backend: str
    kernel: str
    reason: str
    zones: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Profile:
    """The calls made inside a `profile` block, in the order in which they ended."""

    calls: list[Call] = field(default_factory=list)


_open: ContextVar[tuple[Profile, ...]] = ContextVar("halftile_profiles", default=())

active = _open.get


def record(call: Call) -> None:
    for listener in _open.get():
        listener.calls.append(call)


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Record the calls that this thread or task makes inside a ``with`` block.

    Examples
    --------
    >>> import halftile as ht, numpy as np
    >>> with ht.profile() as p:
    ...     _ = ht.matmul(np.ones((2, 3), ht.bfloat16), np.ones((3, 4), ht.bfloat16))
    >>> p.calls[0].op, p.calls[0].shape, p.calls[0].backend
    ('matmul', (2, 4, 3), 'native')
    """
    opened = Profile()
    token = _open.set((*_open.get(), opened))
    try:
        yield opened
    finally:
        _open.reset(token)
