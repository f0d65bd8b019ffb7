"""What an embedder and a reranker share: a transformer that makes one vector of each input."""

from collections.abc import Callable
from typing import Any

import numpy as np

from halftile import _core
from halftile.arrays import F32, Array
from halftile.models import step_log
from halftile.models.text_reader import TextReader, Tokens
from halftile.models.vector_layers import Dense


class PooledModel:
    _head: _core.PoolingHead
    _reader: TextReader
    _steps: list[Callable[[Array], Array]]  # what follows the pooling

    def __init__(self, *args: object, **kwargs: object) -> None:
        name = type(self).__name__
        raise TypeError(f"{name} objects are made by {name}.load(name_or_folder)")

    def __reduce__(self) -> Any:
        name = type(self).__name__
        raise TypeError(f"{name} objects cannot be pickled or copied; load one in each process")

    @property
    def max_tokens(self) -> int:
        return self._reader.limit

    @property
    def nbytes(self) -> int:
        dense = (step.weight.nbytes for step in self._steps if isinstance(step, Dense))
        return self._head.nbytes + sum(dense)

    def _pool(self, op: str, batch: Tokens, threads: int, unpooled: int = 0) -> Array:
        pooled, log = np.empty((len(batch.lengths), self._head.columns), F32), step_log.new_log()
        self._head.encode(
            tokens=batch.tokens,
            lengths=batch.lengths,
            second_texts=batch.second_texts,
            unpooled=unpooled,
            out=pooled,
            threads=threads,
            log=log,
        )
        step_log.record(op, len(batch.tokens), log, {"texts": len(pooled), "cut_texts": batch.cut})
        return pooled
