"""The blocks of a model's KV cache: who holds them, which prefixes they spell, and the budget.

An entry is a list of blocks with the tokens whose keys and values they hold. Entries share the
whole blocks of a common prefix, and a block is freed when the last entry lets go of it. An entry
stays as an idle one when its sequence ends, until its blocks are needed.
"""

import math
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from halftile import _core, system
from halftile.arrays import Array

BLOCK = _core.KV_BLOCK  # positions
WORTH_SHARING = 32  # tokens; fewer are prefilled sooner than their block is copied

_IDLE_BLOCKS = 16  # that are kept without a budget, unless the latest entry alone has more
_MOST_IDLE_ENTRIES = 256  # since each new request is compared with them all


@dataclass(eq=False)
class Entry:
    cache: _core.KvCache
    key: Hashable
    tokens: Array


def common_length(a: Array, b: Array) -> int:
    most = min(len(a), len(b))
    differences = np.flatnonzero(a[:most] != b[:most])
    return int(differences[0]) if differences.size else most


class KvPool:
    """Only the scheduler's thread changes it. Without a budget, it may take the free memory."""

    def __init__(self, new_cache: Callable[[], _core.KvCache], budget: int | None) -> None:
        self.budget = budget
        self.block_bytes = new_cache().block_bytes
        self.nbytes = 0
        self._new_cache = new_cache
        self._asked_at, self._room = -math.inf, 0
        self._active: list[Entry] = []
        self._idle: list[Entry] = []  # the longest unused first
        if budget is not None and budget < self.block_bytes:
            raise ValueError(
                f"kv_cache is {budget:,} bytes, and this model needs {self.block_bytes:,} for a "
                f"block of {BLOCK} tokens"
            )

    @property
    def capacity(self) -> float:
        """The most positions that the budget lets one sequence have."""
        return math.inf if self.budget is None else self.budget // self.block_bytes * BLOCK

    def require_memory(self, positions: int, what: str) -> None:
        """Refuse a prompt that the machine could not hold even if nothing else ran."""
        if positions > BLOCK:
            missing = math.ceil(positions / BLOCK) * self.block_bytes - self.nbytes
            system.require_memory(missing, f"the KV cache of {what}", "shorten it")

    def open(self, key: Hashable, prefix: Array, positions: int) -> Entry | None:
        """An entry with room for `positions`, which holds as much of `prefix` as any other does.

        Returns None if the running sequences leave too little room.
        """
        source, shared = self._longest_match(key, prefix)
        takes_over = source in self._idle and len(source.tokens) - shared < WORTH_SHARING
        if not takes_over and shared % BLOCK < WORTH_SHARING:
            shared -= shared % BLOCK
        whole = source.cache.blocks[: shared // BLOCK]
        if not self._has_room(math.ceil(positions / BLOCK) - len(whole), whole, self._active):
            return None
        entry = Entry(source.cache.prefix(shared), key, prefix[:shared])
        if takes_over:
            self._trim(source, 0)
        self._active.append(entry)
        try:
            self._reserve(entry, positions)
        except MemoryError:
            self.close(entry)
            raise
        return entry

    def grow(self, entry: Entry, positions: int) -> bool:
        """Give an entry room for one more token, unless the running sequences leave none."""
        if positions > entry.cache.capacity:
            if not self._has_room(
                1, entry.cache.blocks, [e for e in self._active if e is not entry]
            ):
                return False
            self._reserve(entry, positions)
        return True

    def close(self, entry: Entry) -> None:
        self._active.remove(entry)
        self._idle.append(entry)
        self._trim(entry, len(entry.tokens))
        most = math.inf if self.budget else max(_IDLE_BLOCKS, len(entry.cache.blocks))
        while len(self._idle) > _MOST_IDLE_ENTRIES or len(_blocks(self._idle)) > most:
            self._evict_block()
        self._count_bytes()

    def _longest_match(self, key: Hashable, prefix: Array) -> tuple[Entry, int]:
        """On a tie it takes the entry that has least beyond the match, and then an idle one."""
        best, most = Entry(self._new_cache(), key, prefix[:0]), 0
        for entry in (*self._idle, *self._active):
            shared = common_length(entry.tokens, prefix) if entry.key == key else 0
            if (shared, -len(entry.tokens)) > (most, -len(best.tokens)):
                best, most = entry, shared
        return best, most

    def _most_blocks(self) -> int:
        if self.budget is not None:
            return self.budget // self.block_bytes
        # Asking the system takes a millisecond, and a step needs some of the memory too.
        if (now := time.monotonic()) > self._asked_at + 0.25:
            self._asked_at, self._room = now, self.nbytes + system.available_memory() * 9 // 10
        return self._room // self.block_bytes

    def _has_room(self, new: int, kept: Iterable[int], others: list[Entry]) -> bool:
        """A sequence that runs alone was checked when it came, and always gets to try."""
        return not others or len(_blocks(others).union(kept)) + new <= self._most_blocks()

    def _reserve(self, entry: Entry, positions: int) -> None:
        first = len(entry.tokens)
        if self._idle and entry.cache.missing(first, positions):
            most = self._most_blocks()
            while (
                self._idle and self._count_blocks() + entry.cache.missing(first, positions) > most
            ):
                self._evict_block()
        entry.cache.reserve(first, positions)
        self._count_bytes()

    def _evict_block(self) -> None:
        """The end of the longest unused entry goes first, as its start is likelier to be shared."""
        oldest = self._idle[0]
        self._trim(oldest, oldest.cache.capacity - BLOCK)

    def _trim(self, entry: Entry, positions: int) -> None:
        entry.cache, entry.tokens = entry.cache.prefix(positions), entry.tokens[:positions]
        if positions == 0:
            self._idle.remove(entry)

    def _count_blocks(self) -> int:
        return len(_blocks([*self._active, *self._idle]))

    def _count_bytes(self) -> None:
        self.nbytes = self._count_blocks() * self.block_bytes


def _blocks(entries: Iterable[Entry]) -> set[int]:
    return {block for entry in entries for block in entry.cache.blocks}
