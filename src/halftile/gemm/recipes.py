"""The ways in which a product can be run. On the native back end, all give the same bits."""

import itertools
from typing import NamedTuple

from halftile import _core
from halftile.gemm import blocking


class Recipe(NamedTuple):
    """The most rows, columns and depth in a task's slice, and the order of the work."""

    mc: int
    nc: int
    kc: int
    order: str = "panels"  # what stays in L1: "panels" or "rows"
    split: str = "any"  # what each thread has to itself: "any", "rows" or "columns"
    backend: str = "native"

    def __str__(self) -> str:
        if self.backend == "onednn":
            return self.backend
        order = ", rows outer" if self.order == "rows" else ""
        split = f", split by {self.split}" if self.split != "any" else ""
        return f"{self.backend} {self.mc}×{self.nc}×{self.kc}{order}{split}"


def likely(
    backend: str, kernel: _core.MatmulKernel, m: int, packed: bool, along_k: bool
) -> list[Recipe]:
    """The recipes worth a trial during real calls, the default first."""
    recipes = [
        Recipe(*blocks, backend=backend)
        for blocks in blocking.candidates(kernel, m, packed, along_k)
    ]
    first = recipes[0]
    if backend == "onednn" or m <= 4 * kernel.mr:
        return recipes[:1] if backend == "onednn" else recipes
    recipes += [first._replace(split=split) for split in ("rows", "columns")]
    recipes.append(first._replace(mc=2 * first.mc, kc=first.kc // 2, split="columns"))
    if backend == "native":
        recipes.append(first._replace(mc=4 * first.mc, nc=128, order="rows"))
    return recipes


def wide(default: Recipe, m: int, k: int) -> list[Recipe]:
    """A grid around a default, for when there is time to spare. No two cut an M × K alike."""
    if default.backend == "onednn":
        return [default]
    grid = itertools.product(
        {min(default.mc * factor // 2 or 1, m) for factor in (1, 2, 4, 8)},
        (64, 256, 1024),
        {min(default.kc * factor // 2 or 1, k) for factor in (1, 2, 4)},
        ("panels", "rows") if default.backend == "native" else ("panels",),
        ("any", "rows", "columns"),
    )
    return [Recipe(*fields, default.backend) for fields in sorted(grid)]
