"""What the layers of one `accelerate` call share."""

import uuid
import warnings
from typing import Any
from weakref import WeakValueDictionary

import torch

from halftile._integrations.torch.copies import Copy
from halftile._integrations.torch.fallbacks import COMPILING, Fallback

FORMAT_VERSION = 1

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


class _Options:
    """The user's choices, the warnings given so far, and the copies that tied layers can share."""

    __module__ = "halftile.torch"  # the name in pickles, which must outlast this file's

    def __init__(self, dtype_name: str | None, pack: bool) -> None:
        self._dtype_name = dtype_name
        self.dtype = DTYPES[dtype_name] if dtype_name else None
        self.pack = pack or dtype_name is not None
        self.token = uuid.uuid4().hex
        _by_token[self.token] = self
        self._warned: set[Fallback] = set()
        self._copies: WeakValueDictionary[tuple[Any, ...], Copy] = WeakValueDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {"format": FORMAT_VERSION, "dtype": self._dtype_name, "pack": self.pack}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not isinstance(state.get("format"), int) or state["format"] < 1:
            raise ValueError("this accelerated model is damaged: it has no format version")
        if state["format"] > FORMAT_VERSION:
            raise ValueError(
                f"this accelerated model was saved in format {state['format']}, and this halftile "
                f"reads format {FORMAT_VERSION}; upgrade halftile to open it"
            )
        _Options.__init__(self, state["dtype"], state.get("pack", False))

    def copy_of(self, weight: torch.Tensor, dtype: torch.dtype, axis: int) -> Copy:
        """Pack a weight, unless a layer that is tied to it has done so."""
        key = id(weight), dtype, axis  # only a hint: a copy checks what it belongs to
        copy = self._copies.get(key)
        if copy is None or not copy.matches(weight):
            copy = self._copies[key] = Copy(weight, dtype, axis)
        return copy

    def warn(self, fallback: Fallback) -> None:
        """Say once that the model is not getting faster, and what to do about it."""
        if fallback.remedy and fallback not in self._warned:
            self._warned.add(fallback)
            warnings.warn(
                f"halftile leaves linear layers to PyTorch because {fallback.reason}, so they are "
                f"no faster. To speed them up, {fallback.remedy}.",
                stacklevel=1,  # the user's line is an unknown number of modules further up
            )


_by_token: WeakValueDictionary[str, _Options] = WeakValueDictionary()


def warn_of_compiling(token: str) -> bool:
    """It takes a token, since older versions of Dynamo can pass only constants."""
    _by_token[token].warn(COMPILING)
    return True


# Dynamo then runs the function while it traces, where a warning would break the graph. This is all
# that torch.compiler.assume_constant_result does, after seconds spent importing Dynamo.
warn_of_compiling._dynamo_marked_constant = True  # type: ignore[attr-defined]
