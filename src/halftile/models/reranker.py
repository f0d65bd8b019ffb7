"""A cross-encoder, from pairs of texts to scores."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from halftile import config
from halftile.arrays import F32, Array, require_order
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.cross_encoder import CrossEncoderSettings
from halftile.models.families.architecture import Architecture, Classifier
from halftile.models.pooled_model import PooledModel
from halftile.models.tasks import architecture_for
from halftile.models.text_reader import Text, TextReader, Tokens, each_item, tokenized
from halftile.models.transformer import BaseModel
from halftile.models.vector_layers import Dense, LayerNorm, shapes_of
from halftile.models.weights import Precision

_Pair = tuple[Text, Text]


class Ranking(NamedTuple):
    """Documents' float32 scores and their int64 places in the input, best first."""

    scores: Array
    indices: Array


class Reranker(PooledModel):
    """A sequence classifier that scores pairs of texts, as sentence-transformers' CrossEncoder.

    `load` makes one, and any number of threads may share it. A pair's score has the same bits
    whatever the pairs around it and the number of threads, unless a oneDNN back end is named.

    Attributes
    ----------
    labels : list of str
        What each of a pair's scores stands for. A reranker proper has one.
    max_tokens : int
        The most tokens that are read of a pair, with the special ones.
    nbytes : int
        The memory that the weights hold.
    """

    __module__ = "halftile.models"

    labels: list[str]
    _special: list[list[int]]  # the tokens before, between and after the texts
    _room: int
    _first_type: int | None  # how many special tokens have type 0, if the second text has type 1

    @classmethod
    def load(
        cls,
        name_or_folder: str | os.PathLike[str],
        *,
        dtype: Any = None,
        quantize: str | None = None,
        revision: str | None = None,
    ) -> "Reranker":
        """Load a safetensors checkpoint. The arguments and errors are `Embedder.load`'s."""
        precision = Precision.of(dtype, quantize, "Reranker.load")
        checkpoint = Checkpoint(name_or_folder, revision)
        architecture = architecture_for("Reranker", checkpoint)
        if architecture.classifier is None:
            checkpoint.config.refuse("architectures", "it has no classifier in this family")
        settings = CrossEncoderSettings(checkpoint)
        model = object.__new__(cls)
        model.labels = settings.labels
        model._reader = reader = TextReader(checkpoint, architecture, settings.transformer)
        model._special = reader.special_tokens("a", "a")
        model._room = reader.room(sum(map(len, model._special)))
        model._first_type = settings.special_tokens_of_first_type(reader, architecture.token_types)
        base = BaseModel(checkpoint, architecture)
        model._load_head(base, architecture, architecture.classifier, precision)
        model._steps += [settings.activation] if settings.activation else []
        return model

    def predict(self, pairs: Iterable[Sequence[str]] | Sequence[str]) -> Array:
        """Return the score of each pair, after the checkpoint's activation.

        A pair of more than `max_tokens` loses the end of its longer text first.

        Parameters
        ----------
        pairs : iterable of (str, str)
            Usually a query and a document. One bare pair gives a result without the first axis.

        Returns
        -------
        numpy.ndarray
            float32, of shape (pairs,), or (pairs, labels) if there are several labels.
        """
        if isinstance(pairs, tuple | list) and [type(text) for text in pairs] == [str, str]:
            score: Array = self.predict([pairs])[0]
            return score
        return self._scores(self._checked(pairs), "predict")

    def rank(self, query: str, documents: Iterable[str], *, top_k: int | None = None) -> Ranking:
        """Order documents by how well they answer a query. A tie goes to the lower index.

        Parameters
        ----------
        query : str
        documents : iterable of str
        top_k : int, optional
            Return at most this many.

        Returns
        -------
        scores, indices : numpy.ndarray
        """
        if len(self.labels) != 1:
            raise ValueError(f"rank: this model has {len(self.labels)} labels; use predict")
        if isinstance(top_k, bool) or not isinstance(top_k, Integral | None):
            raise TypeError(f"rank: top_k must be a whole number; got {top_k!r:.60}")
        if top_k is not None and int(top_k) < 1:
            raise ValueError(f"rank: top_k must be at least 1; got {top_k}")
        text = self._reader.text
        text(query, "rank: the query")
        pairs = (
            (text(query, "rank: the query"), text(document, f"rank: the document at position {i}"))
            for i, document in enumerate(each_item(documents, "rank", "documents"))
        )
        scores = self._scores(pairs, "rank")
        order = np.argsort(-scores, kind="stable")[:top_k].astype(np.int64)
        return Ranking(scores[order], order)

    def count_tokens(self, pairs: Iterable[Sequence[str]]) -> Array:
        """Return how many tokens `predict` reads of each pair, with the special ones."""
        batches = self._tokenized(self._checked(pairs), threads=1)
        return np.concatenate([np.empty(0, np.int64), *(batch.lengths for batch in batches)])

    def _load_head(
        self, base: BaseModel, model: Architecture, head: Classifier, precision: Precision
    ) -> None:
        hidden, dense = model.hidden_size, head.dense.format(prefix=base.prefix)
        shapes = shapes_of(dense, (hidden, hidden), head.dense_has_bias)
        shapes |= shapes_of(head.output, (len(self.labels), hidden))
        if head.norm:
            shapes |= shapes_of(head.norm, (hidden,), "final_norm" in model.biased)
        self._head = base.with_pooling(precision, [head.pooling], shapes)
        steps: list[Callable[[Array], Array]] = [Dense(base.tensors, dense, head.activation)]
        steps += [LayerNorm(base.tensors, head.norm, model.epsilon)] if head.norm else []
        self._steps = [*steps, Dense(base.tensors, head.output)]

    def _checked(self, pairs: Any) -> Iterator[_Pair]:
        if hasattr(pairs, "columns") or not isinstance(pairs, Iterable) or isinstance(pairs, str):
            raise TypeError(
                f"predict: pairs must be pairs of strings, such as zip(queries, documents); got "
                f"{type(pairs).__name__}"
            )
        require_order(pairs, "predict", "pairs")
        for position, pair in enumerate(pairs):
            where = f"the pair at position {position}"
            if not isinstance(pair, tuple | list | np.ndarray):
                raise TypeError(f"predict: {where} is {pair!r:.60}, not two strings")
            if len(pair) != 2:
                raise ValueError(f"predict: {where} has {len(pair)} texts, not two")
            first, second = (
                self._reader.text(text, f"predict: a text of {where}") for text in pair
            )
            yield first, second

    def _scores(self, pairs: Iterable[_Pair], op: str) -> Array:
        threads, parts = config.current().thread_count(), [np.empty((0, len(self.labels)), F32)]
        for batch in self._tokenized(pairs, threads):
            scores = self._pool(op, batch, threads)
            for step in self._steps:
                scores = step(scores)
            parts.append(scores)
        joined = np.concatenate(parts)
        return joined[:, 0] if len(self.labels) == 1 else joined

    def _tokenized(self, pairs: Iterable[_Pair], threads: int) -> Iterator[Tokens]:
        return tokenized(pairs, lambda pair: pair[0].size + pair[1].size, self._joined, threads)

    def _joined(self, pairs: list[_Pair]) -> Tokens:
        self._reader.read_first([text for pair in pairs for text in pair])
        before, between, after = self._special
        inputs, firsts, cut = [], [], 0
        for pair in pairs:
            first, second = self._longest_first(*pair)
            cut += len(first) + len(second) < sum(len(text.tokens) for text in pair)
            inputs.append(before + first + between + second + after)
            firsts.append(len(first))
        if self._first_type is None:
            return Tokens.of(inputs, cut=cut)
        second_texts = np.array(firsts, np.int32) + np.int32(self._first_type)
        return Tokens.of(inputs, cut=cut, second_texts=second_texts)

    def _longest_first(self, first: Text, second: Text) -> tuple[list[int], list[int]]:
        """The shorter text keeps up to half of the room, and the longer one gets the rest."""
        room = self._room
        self._reader.read_beyond(first, room)
        self._reader.read_beyond(second, room)
        # If both are cut, an odd token goes to the longer, which takes reading on to know.
        while room % 2 and min(len(first.tokens), len(second.tokens)) > room // 2:
            counts = len(first.tokens), len(second.tokens)
            self._reader.read_beyond(first, len(second.tokens))
            self._reader.read_beyond(second, len(first.tokens))
            if counts == (len(first.tokens), len(second.tokens)):
                break
        if len(first.tokens) > len(second.tokens):
            kept = second.tokens[: room // 2]
            return first.tokens[: room - len(kept)], kept
        kept = first.tokens[: room // 2]
        return kept, second.tokens[: room - len(kept)]
