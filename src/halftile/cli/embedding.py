"""Run an embedding model under a command's options."""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from halftile.arrays import F32, Array
from halftile.io.errors import reporting_models
from halftile.io.messages import counted, progress_bar, say
from halftile.io.readers.vectors import ModelRecord
from halftile.models.embedder import Embedder, LongTexts


class Embedding:
    """A model, loaded and run as the options of `add_loading` and `add_prompting` say.

    Attributes
    ----------
    record : ModelRecord
    width : int
        The size of a vector.
    """

    def __init__(
        self, name: str, args: argparse.Namespace, long_texts: LongTexts = "truncate"
    ) -> None:
        with reporting_models():
            self._model = model = Embedder.load(
                name, dtype=args.dtype, quantize=args.quantize, revision=args.revision
            )
        self._options = args.prompt, args.prompt_name, args.normalize, args.truncate_dim
        self._long_texts = long_texts
        self.width: int = args.truncate_dim or model.dimension
        # A folder is recorded in full, so that a command run elsewhere can load it again.
        self.record = ModelRecord(
            os.path.abspath(name) if os.path.isdir(name) else name,
            model.fingerprint,
        )

    def of(self, texts: Sequence[str]) -> Array:
        """Return the vectors of a few texts."""
        with self.running(texts, len(texts)) as take:
            return take(len(texts))

    @contextmanager
    def running(self, texts: Iterable[str], count: int) -> Iterator[Callable[[int], Array]]:
        """Yield a function that returns the vectors of so many further texts, of `count` in all."""
        with reporting_models():
            parts = self._model._stream(texts, *self._options, self._long_texts)
        cut = 0

        def each() -> Iterator[Array]:
            nonlocal cut
            done = 0
            with reporting_models():
                for part in parts:
                    done, cut = done + len(part.vectors), cut + part.cut
                    advance(done / count)
                    yield from part.vectors

        with progress_bar("embed") as advance:
            vectors = each()
            yield lambda rows: np.fromiter(vectors, (F32, (self.width,)), rows)
            next(vectors, None)  # so that the texts' reader sees the end of its file
        if cut and self._long_texts == "truncate":
            limit = self._model.max_tokens
            say(f"Cut {counted(cut, 'text')} at the model's limit of {limit:,} tokens")
