"""The texts to embed, from WordNet, and the job of embedding them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from halftile.io.errors import CommandError
from halftile_bench.contender import Call

Item = str | tuple[str, str]
"""A text to embed, or a pair to score."""

QUERY = "how long does a domestic cat usually live?"


@dataclass(frozen=True)
class Source:
    """A checkpoint, the folder for its converted files, and texts to calibrate eight bits on."""

    checkpoint: str
    cache: str
    calibration: tuple[Item, ...]

    @property
    def reranks(self) -> bool:
        return isinstance(self.calibration[0], tuple)


@dataclass(frozen=True)
class Embedding:
    """Turn strings into vectors, or pairs into scores. A peer tries each of the batch sizes."""

    source: Source
    texts: tuple[Item, ...]
    batch_sizes: tuple[int, ...]
    precision: str = "strict"

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """Make sure that no text was skipped. The accuracy suite checks the values."""
        if len(answer) != len(self.texts) or not np.isfinite(answer).all():
            raise ValueError(f"did not give {len(self.texts)} finite results")
        return {}


def definitions(path: Path) -> list[str]:
    """Each noun's definition without its examples, in WordNet's order, which is by topic."""
    try:
        lines = path.read_text().splitlines()
    except OSError as error:
        raise CommandError(
            f"cannot read {path}: {error.strerror}; install wordnet-base, or pass --wordnet"
        ) from error
    return [line.split(" | ")[1].split('; "')[0].strip() for line in lines if " | " in line]


def sample(texts: Sequence[str], count: int, seed: int = 0) -> tuple[str, ...]:
    order = np.random.default_rng(seed).permutation(len(texts))
    return tuple(texts[i] for i in order[:count])


def whole_batches(texts: Sequence[str], tokenizer: Any, count: int, size: int) -> tuple[str, ...]:
    """Evenly spaced batches from many texts in order of length, shuffled together.

    A peer that sorts them pads as little as it would on the whole corpus.
    """
    texts = sample(texts, 20_000)
    ordered = np.argsort([len(each) for each in tokenizer.encode_batch_fast(texts)], kind="stable")
    starts = ((np.arange(count) + 0.5) / count * (len(texts) - size)).astype(int)
    chosen = [texts[i] for start in starts for i in ordered[start : start + size]]
    return sample(chosen, len(chosen))


def passages(
    texts: Sequence[str], tokenizer: Any, count: int, least: int = 200, most: int = 256
) -> tuple[str, ...]:
    """Runs of consecutive definitions, with between so many tokens."""
    rng = np.random.default_rng(0)
    found: list[str] = []
    for first in rng.permutation(len(texts)):
        passage = ". ".join(texts[first : first + rng.integers(least // 25, most // 11 + 1)])
        found += [passage] if least <= len(tokenizer.encode(passage)) <= most else []
        if len(found) == count:
            return tuple(found)
    raise CommandError(f"there are too few definitions for {count} passages")
