"""The options of a generation, checked once for all its prompts."""

import math
import numbers
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from halftile import _core

_LARGEST = 2**31 - 1


@dataclass
class Options:
    """The arguments of `LanguageModel.generate`, which describes them."""

    max_new_tokens: int = 256
    min_new_tokens: int = 0
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float = 1.0
    seed: int | None = None
    stop: str | Iterable[str] | None = ()
    speculate: bool = True

    def __post_init__(self) -> None:
        _require_count("max_new_tokens", self.max_new_tokens)
        _require_count("min_new_tokens", self.min_new_tokens)
        if self.min_new_tokens > self.max_new_tokens:
            raise ValueError(
                f"min_new_tokens is {self.min_new_tokens}, which is more than max_new_tokens, "
                f"{self.max_new_tokens}"
            )
        if not 0 <= _real("temperature", self.temperature) < math.inf:
            raise ValueError(f"temperature must be finite and at least 0; got {self.temperature}")
        if self.top_k is not None:
            _require_count("top_k", self.top_k)
        if self.top_p is not None and not 0 < _real("top_p", self.top_p) <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1; got {self.top_p}")
        if not 1e-6 <= _real("repetition_penalty", self.repetition_penalty) <= 1e6:
            raise ValueError(
                f"repetition_penalty must be from 1e-6 to 1e6; got {self.repetition_penalty}"
            )
        if self.seed is not None:
            _require_count("seed", self.seed)
            if self.seed >= 2**64:
                raise ValueError(f"seed must be below 2**64; got {self.seed}")
        if not isinstance(self.speculate, bool | np.bool_):
            raise TypeError(f"speculate must be True or False; got {self.speculate!r}")
        self.stop_strings = _strings(self.stop)

    def sampling(self, prompt_length: int, end_tokens: Sequence[int]) -> _core.Sampling:
        """What the core needs for one prompt. Without a seed, each prompt gets one of its own."""
        return _core.Sampling(
            temperature=float(self.temperature),
            top_k=min(int(self.top_k or 0), _LARGEST),
            top_p=float(self.top_p or 1),
            repetition_penalty=float(self.repetition_penalty),
            seed=secrets.randbits(64) if self.seed is None else int(self.seed),
            end_tokens=end_tokens,
            first_end=prompt_length + min(int(self.min_new_tokens), _LARGEST),
        )


def _require_count(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number; got {value!r}")
    if int(value) < 0:
        raise ValueError(f"{name} must be at least 0; got {value}")


def _real(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number; got {value!r}")
    return float(value)


def _strings(stop: Any) -> tuple[str, ...]:
    if stop is None:
        return ()
    strings = tuple(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else (stop,)
    if not all(isinstance(string, str) for string in strings):
        raise TypeError(f"stop must be a string or several strings; got {stop!r:.80}")
    if "" in strings:
        raise ValueError("stop has an empty string, which would end every answer at once")
    return strings
