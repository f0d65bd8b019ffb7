"""Giving a module a subclass of its own class, and taking it away again.

The module stays the same object, with the same parameters, hooks and name. So tied weights, saving,
and code that reads ``layer.weight`` or tests ``isinstance`` all work as before.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn

from halftile._integrations.torch.options import _Options


class Accelerated(nn.Module):
    """The base of the mixins. Without a state, their ``forward`` is the original one."""

    @staticmethod
    def new_state(options: _Options) -> Any:
        """What the module keeps under ``_halftile`` in its ``__dict__``."""
        raise NotImplementedError

    def __reduce_ex__(self, protocol: Any) -> Any:
        base = _base_of(self)
        if base is None:
            return super().__reduce_ex__(protocol)
        # Pickles and copies name the original class, and hold no packed weights.
        attributes = dict(self.__getstate__())  # type: ignore[no-untyped-call]
        state = attributes.pop("_halftile", None)
        return _revive, (base, state and state.options), attributes


_Recogniser = Callable[[type[nn.Module]], type[Accelerated] | None]
_R = TypeVar("_R", bound=_Recogniser)

_recognisers: list[_Recogniser] = []


def recogniser(function: _R) -> _R:
    """Register a function that gives the mixin for the classes that it knows."""
    _recognisers.append(function)
    return function


def convert(module: nn.Module, mixin: type[Accelerated], options: _Options) -> None:
    vars(module)["_halftile"] = mixin.new_state(options)
    if not isinstance(module, mixin):
        module.__class__ = _subclass(mixin, type(module))  # type: ignore[arg-type]


def revert(module: nn.Module) -> None:
    vars(module).pop("_halftile", None)
    if base := _base_of(module):
        module.__class__ = base


def _revive(cls: type[nn.Module], options: _Options | None) -> nn.Module:
    """Make an empty module for a pickle or a copy to fill."""
    module = cls.__new__(cls)
    for recognise in _recognisers:
        if options and (mixin := recognise(cls)):
            convert(module, mixin, options)
    return module


_revive.__module__ = "halftile.torch"  # the name in pickles, which must outlast this file's


@functools.lru_cache(maxsize=256)
def _subclass(mixin: type[Accelerated], base: type[nn.Module]) -> type[Accelerated]:
    # Transformers and others pick modules by the name of their class.
    namespace = {"__module__": "halftile.torch", "_halftile_base": base}
    return type(base.__name__, (mixin, base), namespace)


def _base_of(module: nn.Module) -> type[nn.Module] | None:
    """The original class, unless another was put on top of ours, as parametrizations are."""
    return vars(type(module)).get("_halftile_base")
