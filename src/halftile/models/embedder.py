"""A text embedding model, from strings to vectors."""

import copy
import functools
import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Sized
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np

from halftile import config
from halftile.arrays import F32, Array
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.sentence_modules import SentenceModules
from halftile.models.errors import require_unicode
from halftile.models.pooled_model import PooledModel
from halftile.models.tasks import architecture_for
from halftile.models.text_reader import Text, TextReader, Tokens, each_item, tokenized
from halftile.models.transformer import BaseModel
from halftile.models.vector_layers import unit_rows
from halftile.models.weights import Precision

LongTexts = Literal["truncate", "average"]


class Embedded(NamedTuple):
    """The vectors of some consecutive texts, and how many of those were cut at the limit."""

    vectors: Array
    cut: int


class Embedder(PooledModel):
    """A model that turns texts into vectors, such as BERT, ModernBERT or Qwen3-Embedding.

    `load` makes one, and any number of threads may share it. A text's vector has the same bits
    whatever the texts around it and the number of threads, unless a oneDNN back end is named.

    Attributes
    ----------
    dimension : int
        The size of a vector.
    max_tokens : int
        The most tokens that are read of a text, with its prompt and the special tokens.
    nbytes : int
        The memory that the weights hold.
    tokenizer : tokenizers.Tokenizer
        A copy of the model's, which does not truncate, for text splitters.
    fingerprint : str
        A hash of the model's sizes, its pooling and a sample of its weights. It is the same from
        any folder and in every mode.
    """

    __module__ = "halftile.models"

    fingerprint: str
    _modules: SentenceModules
    _before: list[int]  # the special tokens around a text
    _after: list[int]
    _room: int

    @classmethod
    def load(
        cls,
        name_or_folder: str | os.PathLike[str],
        *,
        dtype: Any = None,
        quantize: str | None = None,
        revision: str | None = None,
    ) -> "Embedder":
        """Load a safetensors checkpoint. It keeps the `max_isa` and `backend` now in force.

        Parameters
        ----------
        name_or_folder : str or path
            A folder, or a name on the Hugging Face Hub, which is downloaded to the Hub's cache.
        dtype : {None, float32, bfloat16}
            None keeps the weights exactly, and may round activations to BF16 if the weights are
            BF16. float32 never rounds anything. BF16 rounds the weights, and may round activations.
        quantize : {None, "int8"}
            Multiply in 8 bits, which is fastest and changes the vectors a little.
        revision : str, optional
            A branch, tag or commit on the Hub.

        Raises
        ------
        CheckpointError
            If the checkpoint is missing or damaged, or needs something that is not implemented.
        MemoryError
            If the weights would not fit in memory.
        """
        precision = Precision.of(dtype, quantize, "Embedder.load")
        checkpoint = Checkpoint(name_or_folder, revision)
        architecture = architecture_for("Embedder", checkpoint)
        model = object.__new__(cls)
        model._modules = modules = SentenceModules(checkpoint, architecture.hidden_size)
        model._steps = modules.steps
        model._reader = reader = TextReader(checkpoint, architecture, modules.transformer)
        model._before, model._after = reader.special_tokens("a")
        model._room = reader.room(len(model._before) + len(model._after))
        base = BaseModel(checkpoint, architecture)
        model._head = base.with_pooling(precision, modules.pooling)
        model.fingerprint = hashlib.sha256(base.digest() + modules.digest()).hexdigest()[:32]
        return model

    @property
    def dimension(self) -> int:
        return self._modules.truncate_dim

    @functools.cached_property
    def tokenizer(self) -> Any:
        return copy.deepcopy(self._reader.tokenizer)

    def encode(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        normalize: bool | None = None,
        truncate_dim: int | None = None,
        long_texts: LongTexts = "truncate",
    ) -> Array:
        """Return the vector of each text.

        Parameters
        ----------
        texts : str or iterable of str
            A list, a generator, or a column of NumPy, pandas or Arrow, for instance.
        prompt : str, optional
            Put this before each text, in place of the checkpoint's default prompt.
        prompt_name : str, optional
            Use the checkpoint's prompt of this name.
        normalize : bool, optional
            Whether to scale the vectors to length 1. By default the checkpoint decides, and does
            so before `truncate_dim`.
        truncate_dim : int, optional
            Keep only this many of the first columns.
        long_texts : {"truncate", "average"}
            A text of more than `max_tokens` loses its end, or is cut into windows that each fit
            with the prompt. Its vector is then the mean of theirs, weighted by their tokens, and
            scaled to length 1 if theirs are.

        Returns
        -------
        numpy.ndarray
            float32, of shape (len(texts), dimension), or (dimension,) for one string.
        """
        many = [texts] if isinstance(texts, str) else texts
        parts = self._stream(many, prompt, prompt_name, normalize, truncate_dim, long_texts)
        count = len(many) if isinstance(many, Sized) else 0
        out, done = np.empty((count, self._columns(truncate_dim)), F32), 0
        for vectors, _ in parts:
            if done + len(vectors) > len(out):  # in place, where joining would need twice the room
                out.resize((done + len(vectors), out.shape[1]), refcheck=False)
            out[done : done + len(vectors)] = vectors
            done += len(vectors)
        return out[0] if isinstance(texts, str) else out[:done]

    def count_tokens(self, texts: Iterable[str], *, prompt: str | None = None) -> Array:
        """Return how many tokens `encode` reads of each text, with the prompt and special ones."""
        batches = self._tokenized(texts, self._prompt(prompt, None), "truncate", threads=1)
        return np.concatenate([np.empty(0, np.int64), *(batch.lengths for batch in batches)])

    def _stream(
        self,
        texts: Iterable[str],
        prompt: str | None = None,
        prompt_name: str | None = None,
        normalize: bool | None = None,
        truncate_dim: int | None = None,
        long_texts: LongTexts = "truncate",
    ) -> Iterator[Embedded]:
        """Check the arguments of `encode` at once, and then give its rows a batch at a time."""
        if not isinstance(normalize, bool | np.bool_ | None):
            raise TypeError(f"encode: normalize must be None, True or False; got {normalize!r:.60}")
        prompt, columns = self._prompt(prompt, prompt_name), self._columns(truncate_dim)
        unpooled = 0
        if prompt and not self._modules.pools_prompt:
            unpooled = len(self._before) + len(self._tokens_of(prompt))
        steps = self._steps
        if normalize is not None and steps[-1:] == [unit_rows]:
            steps = steps[:-1]
        threads = config.current().thread_count()

        def embedded(batch: Tokens) -> Embedded:
            vectors = self._pool("encode", batch, threads, unpooled)
            for step in steps:
                vectors = step(vectors)
            if normalize:
                vectors = unit_rows(vectors[:, :columns])
            if batch.windows is not None:
                vectors = _averaged(vectors, batch.windows, normalize or steps[-1:] == [unit_rows])
            return Embedded(vectors[:, :columns], batch.cut)

        return map(embedded, self._tokenized(texts, prompt, long_texts, threads))

    def _tokenized(
        self, texts: Iterable[str], prompt: str, long_texts: LongTexts, threads: int
    ) -> Iterator[Tokens]:
        if long_texts not in ("truncate", "average"):
            raise ValueError(
                f"encode: long_texts must be 'truncate' or 'average'; got {long_texts!r:.60}"
            )
        whole = long_texts == "average"
        checked = (
            self._reader.text(text, f"encode: the text at position {position}", prompt, whole=whole)
            for position, text in enumerate(each_item(texts, "encode", "texts"))
        )
        if not whole:
            return tokenized(checked, lambda text: text.size, self._truncated, threads)
        # A space at the prompt's end belongs to the first word that follows it.
        repeated = self._tokens_of(prompt.rstrip(" "))
        if len(repeated) >= self._room:
            raise ValueError(f"encode: the prompt fills all {self.max_tokens} tokens of a window")
        in_windows = functools.partial(self._in_windows, repeated)
        return tokenized(checked, lambda text: text.size, in_windows, threads)

    def _truncated(self, texts: list[Text]) -> Tokens:
        self._reader.read_first(texts)
        for text in texts:
            self._reader.read_beyond(text, self._room)
        inputs = [self._before + text.tokens[: self._room] + self._after for text in texts]
        return Tokens.of(inputs, cut=sum(len(text.tokens) > self._room for text in texts))

    def _in_windows(self, prompt: list[int], texts: list[Text]) -> Tokens:
        """A text's first window is what truncation leaves, and the others repeat the prompt."""
        self._reader.read_first(texts)
        inputs, windows, size = [], [], self._room - len(prompt)
        for text in texts:
            self._reader.read_beyond(text, math.inf)
            later = [text.tokens[i : i + size] for i in range(self._room, len(text.tokens), size)]
            inputs.append(self._before + text.tokens[: self._room] + self._after)
            inputs += [self._before + prompt + window + self._after for window in later]
            windows.append([size, *map(len, later)])
        return Tokens.of(inputs, windows=windows)

    def _tokens_of(self, prompt: str) -> list[int]:
        self._reader.read_first([text := self._reader.text(prompt, "encode: the prompt")])
        return text.tokens[: self._room]

    def _prompt(self, prompt: str | None, name: str | None) -> str:
        prompts = self._modules.prompts
        if prompt is None:
            if name not in [None, *prompts]:
                raise ValueError(
                    f"encode: this model has no prompt named {name!r:.60}; it has "
                    f"{', '.join(prompts)}"
                )
            return self._modules.default_prompt if name is None else prompts[name]
        if name is not None:
            raise ValueError("encode: give prompt or prompt_name, not both")
        if not isinstance(prompt, str):
            raise TypeError(f"encode: prompt must be a string; got {prompt!r:.60}")
        require_unicode(prompt, "encode: the prompt")
        return prompt

    def _columns(self, truncate_dim: int | None) -> int:
        if truncate_dim is None:
            return self.dimension
        if isinstance(truncate_dim, bool) or not isinstance(truncate_dim, Integral):
            raise TypeError(
                f"encode: truncate_dim must be a whole number; got {truncate_dim!r:.60}"
            )
        if not 1 <= truncate_dim <= (most := self._modules.columns):
            raise ValueError(f"encode: truncate_dim must be from 1 to {most}; got {truncate_dim}")
        return int(truncate_dim)


def _averaged(vectors: Array, windows: list[list[int]], unit: bool) -> Array:
    """One row for each text, from the rows of its windows and their numbers of tokens."""
    starts = np.cumsum([0, *map(len, windows[:-1])])
    out: Array = vectors[starts]
    for row, (start, weights) in enumerate(zip(starts, windows, strict=True)):
        if len(weights) > 1:
            own = vectors[start : start + len(weights)].astype(np.float64)
            mean = np.average(own, axis=0, weights=weights, keepdims=True)
            out[row] = (unit_rows(mean) if unit else mean)[0]
    return out
