"""Texts in any container, as batches of an encoder's tokens."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from halftile.arrays import Array, require_order
from halftile.models.errors import CheckpointError, require_unicode

# Characters for each token of the limit. A piece nearly always fills it, and so does a run unless
# the tokenizer drops that or makes one unknown token of it.
_PIECE, _RUN = 8, 256


class Tokens(NamedTuple):
    """The tokens of some texts, end to end, with the length of each and how many were cut."""

    tokens: Array
    lengths: Array
    cut: int


class _Start(NamedTuple):
    """A text's first piece, and the pieces that follow it."""

    piece: str
    rest: Iterable[str] = ()


class Batch(NamedTuple):
    position: int  # of its first text
    starts: list[_Start]


def each_text(texts: Any) -> Iterator[Any]:
    """Iterate over a list, a generator or a column, and refuse what only looks like one."""
    shape = getattr(texts, "shape", (None,))
    if len(shape) != 1:
        raise TypeError(f"encode: texts has shape {shape}; pass one column of strings")
    if not isinstance(texts, Iterable) or isinstance(texts, bytes | bytearray | Mapping):
        raise TypeError(f"encode: texts must be a string or strings; got {type(texts).__name__}")
    require_order(texts, "encode", "texts")
    if hasattr(texts, "to_pylist"):  # Arrow's iterators give scalars of its own
        return (scalar.as_py() for scalar in texts)
    return iter(texts)


class TextReader:
    """Tokenises as transformers does with truncation, but reads no further than it must.

    A tokenizer takes about a hundred bytes for each character. So a long text is tokenised in
    pieces that end where words do, until there are enough tokens.
    """

    def __init__(self, tokenizer: Any, limit: int, source: str) -> None:
        self._tokenizer, self.limit = tokenizer, limit
        sample = tokenizer.encode("a")
        own = [i for i, sequence in enumerate(sample.sequence_ids) if sequence is not None]
        if not own or len(own) == len(sample):
            raise CheckpointError(f"{source} must put special tokens around a text, as BERT's does")
        self._before, self._after = sample.ids[: own[0]], sample.ids[own[-1] + 1 :]
        self._room = limit - len(self._before) - len(self._after)
        if self._room < 1:
            raise CheckpointError(f"a limit of {limit} tokens leaves {source} no room for a text")
        self._short, run = _PIECE * limit, _RUN * limit
        self._piece = re.compile(
            rf"(\s{{0,{run}}}+)\s*+((?:.{{0,{self._short}}}\S)?\S{{0,{run}}}+)[^\W_]*+", re.DOTALL
        )

    def batches(self, texts: Iterator[Any], prompt: str, characters: int) -> Iterator[Batch]:
        """Check the texts, put the prompt before each, and group about this many characters."""
        batch, size = Batch(0, []), 0
        for position, text in enumerate(texts):
            if not isinstance(text, str):
                raise TypeError(
                    f"encode: the text at position {position} is {text!r:.60}, not a string"
                )
            if len(text) <= self._short:
                start = _Start(prompt + text)
            else:
                pieces = ("".join(match.groups()) for match in self._piece.finditer(text))
                start = _Start(prompt + next(pieces), pieces)
            batch.starts.append(start)
            # Even an empty text has tokens and a vector, and the unread part of one holds memory.
            size += 16 + len(start.piece) + len(text) // 64
            if size >= characters:
                yield batch
                batch, size = Batch(position + 1, []), 0
        if batch.starts:
            yield batch

    def tokenize(self, batch: Batch) -> Tokens:
        tokens, lengths, cut = [], [], 0
        firsts = self._encode([start.piece for start in batch.starts], batch.position)
        for position, own, start in zip(itertools.count(batch.position), firsts, batch.starts):
            rest = iter(start.rest)
            while len(own) <= self._room and (piece := next(rest, "")):
                own += next(self._encode([piece], position))
            cut += len(own) > self._room
            whole = self._before + own[: self._room] + self._after
            tokens += whole
            lengths.append(len(whole))
        return Tokens(np.array(tokens, np.int32), np.array(lengths, np.int32), cut)

    def prompt_length(self, prompt: str) -> int:
        """How many of a text's first tokens sentence-transformers takes to be the prompt's."""
        tokens = self.tokenize(Batch(0, [_Start(prompt)])).tokens
        return len(tokens) - bool(self._after)

    def _encode(self, pieces: list[str], position: int) -> Iterator[list[int]]:
        try:
            encodings = self._tokenizer.encode_batch_fast(pieces, add_special_tokens=False)
        except (TypeError, UnicodeError):
            for i, piece in enumerate(pieces, position):
                require_unicode(piece, f"encode: the text at position {i}")
            raise
        return (encoding.ids for encoding in encodings)
