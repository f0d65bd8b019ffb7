"""Which of an index's rows a call is about: by a mask, by their ids or by their metadata."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from halftile.arrays import Array
from halftile.search import inputs
from halftile.search.contents import Contents
from halftile.search.ids import PADDING_ID, as_ids
from halftile.search.metadata import as_conditions

Where = Mapping[str, Any]


class Limits(NamedTuple):
    """What a user has said about the rows that a search may return."""

    mask: Any = None
    among: Any = None
    where: Where | None = None

    def __str__(self) -> str:
        """The start of a sentence that says how many they are."""
        names = "the mask", "among", "where"
        given = [name for name, limit in zip(names, self, strict=True) if limit is not None]
        return " and ".join(given) + " allow" + "s" * (len(given) == 1) if given else "the data has"


NO_LIMITS = Limits()


def numbers_of(op: str, name: str, ids: Any, contents: Contents, *, may_pad: bool = False) -> Array:
    """With `may_pad`, a search's padding is no error, and gets the number -1."""
    wanted = as_ids(op, name, ids)
    numbers, present = contents.find(wanted)
    if present < len(wanted):
        unknown = wanted[numbers < 0]
        for id_ in (unknown[unknown != PADDING_ID] if may_pad else unknown)[:1]:
            raise KeyError(f"{op}: {name} has {id_}, which is not in the index")
    return numbers


def allowed_by(op: str, limits: Limits, contents: Contents) -> Array | None:
    """By number, the rows that all the limits allow. None if there is no limit."""
    masks = []
    if limits.mask is not None:
        masks.append(contents.by_number(inputs.checked_mask(op, limits.mask, len(contents))))
    if limits.among is not None:
        masks.append(contents.mask_of(numbers_of(op, "among", limits.among, contents)))
    if limits.where is not None:
        masks += map(contents.meeting, as_conditions(op, limits.where, contents.types))
    return functools.reduce(np.logical_and, masks) if masks else None


def ids_where(op: str, where: Where | None, contents: Contents) -> Array:
    allowed = allowed_by(op, Limits(where=where), contents)
    return contents.ids if allowed is None else contents.ids_of(np.flatnonzero(allowed))


def check_not_empty(op: str, where: Where | None) -> None:
    """No condition would select every row, which a slip should not remove."""
    if where is None or (isinstance(where, Mapping) and not where):
        raise ValueError(
            f"{op}: where is {where}; say which rows, or call remove(index.ids) for all"
        )
