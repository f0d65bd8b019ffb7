"""Requests to an embedder or a reranker, joined so that they share matrix products.

Nothing waits for company: a call takes whatever arrived during the call before it. A text's result
has the same bits in any batch, so joining changes no answer.
"""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from halftile.arrays import Array
from halftile.server.errors import reporting_models

# A large request goes a part at a time, so that small ones get in between, and so that little is
# computed for a client that has left. A part still has enough rows to run at full speed.
_PART, _BATCH = 128, 512


@dataclass(eq=False)
class _Part:
    items: Sequence[Any]
    options: dict[str, Any]
    outcome: asyncio.Future[tuple[Array, int]]


class Batcher:
    """Runs one model's calls, one at a time.

    Parameters
    ----------
    compute : callable
        From a list of items and keyword options to an array with a row for each item.
    count_tokens : callable
        From a list of items to the number of tokens that the model reads of each.
    observe : callable
        Is told the number of items in each call.
    """

    def __init__(
        self,
        compute: Callable[..., Array],
        count_tokens: Callable[[Any], Array],
        observe: Callable[[int], None],
    ) -> None:
        self._compute, self._count_tokens, self._observe = compute, count_tokens, observe
        self._thread = ThreadPoolExecutor(1, "halftile-batcher")
        self._waiting: list[_Part] = []
        self._worker: asyncio.Task[None] | None = None

    async def run(self, items: Sequence[Any], **options: Any) -> tuple[Array, int]:
        """Return the rows of one item or more, and the tokens that were read."""
        outcomes = []
        for start in range(0, len(items), _PART):
            outcome = asyncio.get_running_loop().create_future()
            self._waiting.append(_Part(items[start : start + _PART], options, outcome))
            if self._worker is None or self._worker.done():
                self._worker = asyncio.create_task(self._work())
            outcomes.append(await outcome)
        rows, tokens = zip(*outcomes, strict=True)
        return np.concatenate(rows), sum(tokens)

    async def _work(self) -> None:
        while batch := self._next_batch():
            await self._settle(batch)

    def _next_batch(self) -> list[_Part]:
        """The oldest part, with those after it that have its options and fit."""
        batch: list[_Part] = []
        waiting, self._waiting, size = self._waiting, [], 0
        for part in waiting:
            if part.outcome.cancelled():
                continue
            if batch and (part.options != batch[0].options or size + len(part.items) > _BATCH):
                self._waiting.append(part)
            else:
                batch.append(part)
                size += len(part.items)
        return batch

    async def _settle(self, batch: list[_Part]) -> None:
        try:
            outcomes = await asyncio.wrap_future(self._thread.submit(self._call, batch))
        except Exception as error:
            if len(batch) > 1:  # Only the request at fault may fail.
                for part in batch:
                    await self._settle([part])
            elif not batch[0].outcome.cancelled():
                batch[0].outcome.set_exception(error)
            return
        for part, outcome in zip(batch, outcomes, strict=True):
            if not part.outcome.cancelled():
                part.outcome.set_result(outcome)

    def _call(self, batch: list[_Part]) -> list[tuple[Array, int]]:
        items = [item for part in batch for item in part.items]
        with reporting_models():
            rows = self._compute(items, **batch[0].options)
            tokens = self._count_tokens(items)
        self._observe(len(items))
        bounds = itertools.accumulate((len(part.items) for part in batch), initial=0)
        return [(rows[a:b], int(tokens[a:b].sum())) for a, b in itertools.pairwise(bounds)]
