"""The small layers that follow pooling. They stay float32 in every mode."""

from typing import Any

import numpy as np

from halftile import config
from halftile.arrays import F32, Array
from halftile.gemm.linear import linear
from halftile.gemm.packed import pack
from halftile.models.checkpoint import Shape, Tensors


def shapes_of(name: str, shape: Shape, biased: bool = True) -> dict[str, Shape]:
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if biased else {})


def unit_rows(vectors: Array) -> Array:
    lengths = np.sqrt(np.square(vectors, dtype=np.float64).sum(axis=1, keepdims=True))
    return np.asarray(vectors / np.maximum(lengths, 1e-12), F32)


def sigmoid(scores: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -scores.astype(np.float64))), F32)


def _bias(tensors: Tensors, name: str) -> Array | None:
    return tensors.read(f"{name}.bias").astype(F32) if f"{name}.bias" in tensors else None


class Dense:
    """A linear layer. Its activation is one of `linear`'s, or "tanh"."""

    def __init__(self, tensors: Tensors, name: str, activation: str | None = None) -> None:
        self.weight = pack(tensors.read(f"{name}.weight"), dtype=F32)
        self._bias, self._activation = _bias(tensors, name), activation
        self._settings = {key: config.get_config()[key] for key in ("backend", "max_isa")}

    def __call__(self, vectors: Array) -> Array:
        fused: Any = None if self._activation == "tanh" else self._activation
        with config.config_context(precision="strict", **self._settings):
            out: Array = linear(vectors, self.weight, bias=self._bias, activation=fused)
        return np.tanh(out) if self._activation == "tanh" else out


class LayerNorm:
    def __init__(self, tensors: Tensors, name: str, epsilon: float) -> None:
        self._weight, self._bias = tensors.read(f"{name}.weight").astype(F32), _bias(tensors, name)
        self._epsilon = epsilon

    def __call__(self, vectors: Array) -> Array:
        centred = vectors - vectors.mean(axis=1, dtype=np.float64, keepdims=True)
        out = centred / np.sqrt(np.square(centred).mean(axis=1, keepdims=True) + self._epsilon)
        return np.asarray(out * self._weight + (0 if self._bias is None else self._bias), F32)
