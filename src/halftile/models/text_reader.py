"""Texts in any container, as batches of tokens for an embedder or a reranker.

A tokenizer takes about a hundred bytes for each character. So a long text is tokenised in pieces
that end where words do, and only until there are enough tokens.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from halftile.arrays import Array, require_order
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.fields import Fields
from halftile.models.checkpoint.tokenizer import load_tokenizer, tokenizer_settings
from halftile.models.errors import CheckpointError, require_unicode
from halftile.models.families.architecture import Architecture

Item = TypeVar("Item")

# Of a batch, for each thread: enough chunks of tokens that the threads end nearly together.
BATCH_CHARACTERS = 1 << 16

# Characters for each token of the limit. A piece nearly always fills it, and so does a run of one
# kind of character, unless the tokenizer drops that or makes one unknown token of it.
_PIECE, _RUN = 8, 256
_MOST_TOKENS = 1 << 20

# No tokenizer joins a letter or digit with the space that follows it.
_WORD_END = r"(?<=[^\W_])(?= )"
_WHOLE_PIECE = re.compile(rf".{{1,{BATCH_CHARACTERS}}}+.*?(?:{_WORD_END}|\Z)", re.DOTALL)


class Tokens(NamedTuple):
    """The inputs of one pass, end to end, with the length of each and how many were cut."""

    tokens: Array
    lengths: Array
    cut: int = 0
    second_texts: Array | None = None  # of pairs: where token type 1 begins in each
    windows: list[list[int]] | None = None  # of whole texts: each text's tokens in each input

    @classmethod
    def of(cls, inputs: list[list[int]], **others: Any) -> "Tokens":
        tokens = np.fromiter(itertools.chain.from_iterable(inputs), np.int32)
        return cls(tokens, np.fromiter(map(len, inputs), np.int32), **others)


class Text:
    """A text on its way to tokens. `rest` has the pieces that are still unread."""

    __slots__ = ("first", "rest", "size", "tokens", "where")

    def __init__(self, where: str, first: str, rest: Iterable[str] = (), unread: int = 0) -> None:
        self.where, self.first, self.rest = where, first, iter(rest)
        # Even an empty text has tokens and a result, and the unread part of one holds memory.
        self.size = 16 + len(first) + unread // 64
        self.tokens: list[int] = []


def each_item(items: Any, op: str, name: str) -> Iterator[Any]:
    """Iterate over a list, a generator or a column, and refuse what only looks like one."""
    shape = getattr(items, "shape", (None,))
    if len(shape) != 1:
        raise TypeError(f"{op}: {name} has shape {shape}; pass one column of strings")
    if not isinstance(items, Iterable) or isinstance(items, str | bytes | bytearray | Mapping):
        raise TypeError(f"{op}: {name} must be several strings; got {type(items).__name__}")
    require_order(items, op, name)
    if hasattr(items, "to_pylist"):  # Arrow's iterators give scalars of its own
        return (scalar.as_py() for scalar in items)
    return iter(items)


def tokenized(
    items: Iterable[Item],
    size: Callable[[Item], int],
    tokenize: Callable[[list[Item]], Tokens],
    threads: int,
) -> Iterator[Tokens]:
    """Tokenise items in batches, each on another thread while the caller works on the last."""
    batches = _batches(items, size, BATCH_CHARACTERS * threads)
    if (first := next(batches, None)) is None:
        return
    ready = tokenize(first)
    with ThreadPoolExecutor(1, "halftile-tokenizer") as thread:
        for batch in batches:
            following = thread.submit(tokenize, batch)
            yield ready
            ready = following.result()
    yield ready


def _batches(items: Iterable[Item], size: Callable[[Item], int], most: int) -> Iterator[list[Item]]:
    batch, total = [], 0
    for item in items:
        batch.append(item)
        if (total := total + size(item)) >= most:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


class TextReader:
    """A checkpoint's tokenizer, with the settings of sentence-transformers' first module.

    Attributes
    ----------
    tokenizer : tokenizers.Tokenizer
    settings : Fields
        Those of tokenizer_config.json.
    limit : int
        The most tokens of one input, with the special ones.
    """

    def __init__(self, checkpoint: Checkpoint, model: Architecture, module: Fields) -> None:
        self.source = f"{checkpoint.name}/tokenizer.json"
        self.tokenizer = _checked_tokenizer(checkpoint, model.vocab_size, module)
        self._vocab_size = model.vocab_size
        self._has_strangers = self.tokenizer.get_vocab_size() > model.vocab_size
        self.settings = tokenizer_settings(checkpoint)
        self.settings.refuse_unless({"truncation_side": "right", "split_special_tokens": False})

        # Rotary positions have no last one, so sentence-transformers' limit may lie further.
        usual = min(self.settings.positive("model_max_length", _MOST_TOKENS), model.context_length)
        most = model.context_length if "positions" in model.names else _MOST_TOKENS
        self.limit = min(module.size("max_seq_length", int(usual)), most)

        self._short, run = _PIECE * self.limit, _RUN * self.limit
        words = rf".{{1,{self._short}}}{_WORD_END}|(?:.{{0,{self._short}}}\S)?\S{{0,{run}}}+"
        self._piece = re.compile(rf"(\s{{0,{run}}}+)\s*+({words})[^\W_]*+", re.DOTALL)

    def text(self, text: Any, where: str, prompt: str = "", *, whole: bool = False) -> Text:
        """Check a text, and begin to cut it up. Unless `whole`, endless runs are shortened."""
        if not isinstance(text, str):
            raise TypeError(f"{where} is {text!r:.60}, not a string")
        if len(text) <= self._short:
            return Text(where, prompt + text)
        if whole:
            pieces = (match.group() for match in _WHOLE_PIECE.finditer(text))
            return Text(where, prompt + next(pieces), pieces, 64 * len(text))
        pieces = ("".join(match.groups()) for match in self._piece.finditer(text))
        return Text(where, prompt + next(pieces), pieces, len(text))

    def read_first(self, texts: list[Text]) -> None:
        """Give each text the tokens of its first piece."""
        for text, tokens in zip(texts, self._encode(texts), strict=True):
            text.tokens = tokens

    def read_beyond(self, text: Text, count: float) -> None:
        """Read on until the text has more than this many tokens, or has ended."""
        while len(text.tokens) <= count and (piece := next(text.rest, "")):
            text.tokens += next(self._encode([Text(text.where, piece)]))

    def room(self, special_tokens: int) -> int:
        """What the limit leaves for the texts of an input."""
        if special_tokens == 0:
            raise CheckpointError(f"{self.source} must put a special token before or after a text")
        if self.limit <= special_tokens:
            raise CheckpointError(
                f"a limit of {self.limit} tokens leaves {self.source} no room for a text"
            )
        return self.limit - special_tokens

    def special_tokens(self, *sample: str) -> list[list[int]]:
        """The tokens that the tokenizer puts before, between and after one text or two."""
        encoding = self.tokenizer.encode(*sample)
        marked = zip(encoding.sequence_ids, encoding.ids, strict=True)
        around: list[list[int]] = [[]]
        for sequence, run in itertools.groupby(marked, lambda each: each[0]):
            if sequence is None:
                around[-1] = [token for _, token in run]
            else:
                around.append([])
        if len(around) != len(sample) + 1:
            raise CheckpointError(f"{self.source} gives no tokens for the text {sample[0]!r}")
        return around

    def _encode(self, texts: list[Text]) -> Iterator[list[int]]:
        pieces = [text.first for text in texts]
        try:
            encodings = self.tokenizer.encode_batch_fast(pieces, add_special_tokens=False)
        except (TypeError, UnicodeError):
            for text in texts:
                require_unicode(text.first, text.where)
            raise
        # Gemma's tokenizer has a token for images, which its text models lack.
        for text, encoding in zip(texts, encodings, strict=True) if self._has_strangers else ():
            if (last := max(encoding.ids, default=0)) >= self._vocab_size:
                token = self.tokenizer.id_to_token(last)
                raise ValueError(f"{text.where} has the token {token}, which the model lacks")
        return (encoding.ids for encoding in encodings)


def _checked_tokenizer(checkpoint: Checkpoint, vocab_size: int, module: Fields) -> Any:
    tokenizer = load_tokenizer(checkpoint)
    if tokenizer is None:
        raise CheckpointError(
            f"{checkpoint.name} has no tokenizer.json; transformers' "
            "AutoTokenizer.save_pretrained writes one"
        )
    if (size := tokenizer.get_vocab_size(with_added_tokens=False)) > vocab_size:
        raise CheckpointError(
            f"the tokenizer of {checkpoint.name} has {size:,} tokens, and the model has "
            f"{vocab_size:,}"
        )
    if module.flag("do_lower_case"):
        from tokenizers import normalizers

        own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
    return tokenizer
