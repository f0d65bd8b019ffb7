"""A text embedding model, from strings to vectors."""

import os
from collections.abc import Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from halftile import _core, config, profiling
from halftile.arrays import F32, Array
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.sentence_modules import Dense, SentenceModules, unit_rows
from halftile.models.encoders import EncoderArchitecture
from halftile.models.errors import require_unicode
from halftile.models.generation.scheduler import record
from halftile.models.text_reader import Batch, TextReader, Tokens, each_text
from halftile.models.weights import Precision

# Of a batch, for each thread: enough chunks of tokens that the threads end nearly together.
_CHARACTERS = 1 << 16


class Embedded(NamedTuple):
    """The vectors of some consecutive texts, and how many of those were cut at the limit."""

    vectors: Array
    cut: int


class Embedder:
    """A BERT, RoBERTa, XLM-RoBERTa, DistilBERT or MPNet model that turns texts into vectors.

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
    """

    __module__ = "halftile.models"

    _encoder: _core.Encoder
    _modules: SentenceModules
    _reader: TextReader

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("an Embedder is made by Embedder.load(name_or_folder)")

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
        architecture = EncoderArchitecture(checkpoint.config)
        model = object.__new__(cls)
        model._modules = modules = SentenceModules(checkpoint, architecture.width)
        model._reader = modules.text_reader(architecture.vocabulary, architecture.max_tokens)
        model._encoder = architecture.load(checkpoint.tensors(), precision, modules.pooling)
        return model

    @property
    def dimension(self) -> int:
        return self._modules.truncate_dim

    @property
    def max_tokens(self) -> int:
        return self._reader.limit

    @property
    def nbytes(self) -> int:
        dense = (step.weight.nbytes for step in self._modules.steps if isinstance(step, Dense))
        return self._encoder.nbytes + sum(dense)

    def __reduce__(self) -> Any:
        raise TypeError("an Embedder cannot be pickled or copied; load it in each process")

    def encode(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        normalize: bool | None = None,
        truncate_dim: int | None = None,
    ) -> Array:
        """Return the vector of each text. A text of more than `max_tokens` loses its end.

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

        Returns
        -------
        numpy.ndarray
            float32, of shape (len(texts), dimension), or (dimension,) for one string.
        """
        many = [texts] if isinstance(texts, str) else texts
        parts = self._stream(many, prompt, prompt_name, normalize, truncate_dim)
        count = len(many) if isinstance(many, Sized) else 0
        out, done = np.empty((count, self._columns(truncate_dim)), F32), 0
        for vectors, _ in parts:
            if done + len(vectors) > len(out):  # in place, where joining would need twice the room
                out.resize((done + len(vectors), out.shape[1]), refcheck=False)
            out[done : done + len(vectors)] = vectors
            done += len(vectors)
        return out[0] if isinstance(texts, str) else out[:done]

    def _stream(
        self,
        texts: Iterable[str],
        prompt: str | None = None,
        prompt_name: str | None = None,
        normalize: bool | None = None,
        truncate_dim: int | None = None,
    ) -> Iterator[Embedded]:
        """Check the arguments of `encode` at once, and then give its rows a batch at a time."""
        if not isinstance(normalize, bool | np.bool_ | None):
            raise TypeError(f"encode: normalize must be None, True or False; got {normalize!r:.60}")
        prompt, columns = self._prompt(prompt, prompt_name), self._columns(truncate_dim)
        unpooled = 0
        if prompt and not self._modules.pools_prompt:
            unpooled = self._reader.prompt_length(prompt)
        steps = self._modules.steps
        if normalize is not None and steps[-1:] == [unit_rows]:
            steps = steps[:-1]
        threads = config.current().thread_count()
        batches = self._reader.batches(each_text(texts), prompt, _CHARACTERS * threads)

        def embedded(batch: Tokens) -> Embedded:
            vectors = self._pool(batch, unpooled, threads)
            for step in steps:
                vectors = step(vectors)
            vectors = vectors[:, :columns]
            return Embedded(unit_rows(vectors) if normalize else vectors, batch.cut)

        return map(embedded, self._tokenized(batches))

    def _tokenized(self, batches: Iterator[Batch]) -> Iterator[Tokens]:
        """Tokenise each batch on another thread, while the caller works on the one before."""
        if (first := next(batches, None)) is None:
            return
        ready = self._reader.tokenize(first)
        with ThreadPoolExecutor(1, "halftile-tokenizer") as tokenizer:
            for batch in batches:
                following = tokenizer.submit(self._reader.tokenize, batch)
                yield ready
                ready = following.result()
        yield ready

    def _pool(self, batch: Tokens, unpooled: int, threads: int) -> Array:
        pooled = np.empty((len(batch.lengths), self._encoder.columns), F32)
        log = _core.StepLog() if profiling.active() else None
        self._encoder.encode(batch.tokens, batch.lengths, unpooled, pooled, threads, log)
        record("encode", len(batch.tokens), log, {"texts": len(pooled), "cut_texts": batch.cut})
        return pooled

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
