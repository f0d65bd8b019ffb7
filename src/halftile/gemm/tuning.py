"""What is tuned together, what is tried for it, and what is remembered."""

import contextlib
import functools
import operator
from typing import NamedTuple

from halftile import _core
from halftile.gemm import recipes, store
from halftile.gemm.recipes import Recipe
from halftile.gemm.tuner import Tuner

# Smaller products are over before a timer can tell two recipes apart.
MIN_TUNED_WORK = 1 << 24

# Below this, oneDNN's generating of code would show in a shape's first hundred calls.
MIN_RIVALLED_WORK = 1 << 29


class Work(NamedTuple):
    """Products whose times for each element of the result can be compared."""

    backends: tuple[str, ...]  # those that may serve it, the default first
    kernel: _core.MatmulKernel
    a: str
    b: str
    form: str  # "packed", or the axis that an unpacked right operand is dense along: "k" or "n"
    gated: bool
    m: int  # see `bucket`
    n: int
    k: int
    threads: int

    @property
    def key(self) -> str:
        """Its name in the store."""
        words = (*self.backends, self.kernel.name, *self[2:])
        return "-".join(map(str, words))

    def likely(self) -> list[Recipe]:
        """The default's variations, and each other back end at its own default."""
        first, *rivals = (
            recipes.likely(backend, self.kernel, self.m, self.form == "packed", self.form != "n")
            for backend in self.backends
        )
        return first + [rival[0] for rival in rivals]

    def wide(self) -> list[Recipe]:
        """All that `halftile tune` tries, the default first."""
        likely = self.likely()
        return list(dict.fromkeys(likely + recipes.wide(likely[0], self.m, self.k)))


def bucket(m: int) -> int:
    """Products that differ only a little in M, as a model's prompts do, are tuned as one."""
    return 1 << (m - 1).bit_length()


@functools.lru_cache(maxsize=512)
def tuner_for(work: Work) -> Tuner[Recipe]:
    """The tuner that all such products share. It starts settled if a winner is in the store."""
    if (saved := store.load(work.key)) is not None:
        # Anything but a recipe that might have won is damage, and could break a promise.
        for recipe in work.wide():
            if list(recipe) == saved:
                return Tuner([recipe])
    return Tuner(work.likely(), operator.attrgetter("backend"), functools.partial(_keep, work))


def _keep(work: Work, winner: Recipe) -> None:
    with contextlib.suppress(OSError):
        store.save(work.key, winner)
