"""Weights, packed once into the layout that a kernel reads."""

import contextlib
import time
from typing import Any

import numpy as np

from halftile import _core, config, profiling
from halftile.arrays import BF16, F32, Array, Dtype, as_array, as_dtype
from halftile.gemm.convert import cast

# Version 2 adds int8. The others are still saved as version 1, which older releases open.
FORMAT_VERSION = 2

_BITS = {"float32": "<u4", "bfloat16": "<u2", "int8": "u1"}
_INT8 = np.dtype(np.int8)

# Decoding saves reading and costs arithmetic, so it pays only with a few rows. A matrix's first
# calls decide, once: it is compressed if most of them had few.
_FIRST_CALLS = 24


class PackedWeight:
    """A weight matrix in a kernel's layout. `pack` makes one.

    It owns its values, which never change, so any number of threads may use it. BF16 weights that
    mostly meet one row at a time shrink to three quarters, with nothing lost. A call that needs
    another layout, under another `max_isa`, `precision` or `backend`, adds that layout once.

    Attributes
    ----------
    shape : tuple of int
        (out_features, in_features).
    dtype : numpy.dtype
        float32 or BF16, or int8 if it is quantized.
    nbytes : int
        The memory held by all the layouts in use.
    """

    __module__ = "halftile"  # the name in pickles, which must outlast this file's
    __slots__ = ("__weakref__", "_calls_to_watch", "_dtype", "_native", "_shape", "_short_calls")

    _shape: tuple[int, int]
    _dtype: Dtype
    _native: _core.PackedWeight
    _calls_to_watch: int
    _short_calls: int

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("a PackedWeight is made by halftile.pack(weight)")

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    @property
    def dtype(self) -> Dtype:
        return self._dtype

    @property
    def nbytes(self) -> int:
        return self._native.nbytes

    def __repr__(self) -> str:
        return f"PackedWeight(shape={self._shape}, dtype={self._dtype})"

    def __getstate__(self) -> dict[str, Any]:
        # Plain integers in a fixed byte order: no CPU's layout, and no other package's dtype.
        name, (n, k) = self._dtype.name, self._shape
        if self._dtype != _INT8:
            bits = self._values().view(f"u{self._dtype.itemsize}")
            return {"format": 1, "dtype": name, "bits": bits.astype(_BITS[name], copy=False)}
        bits = self._stored((n, k + -k % _core.ROTATION_BLOCK), np.dtype(np.uint8))
        scales = np.array(self._native.scales(), "<f4")
        return {"format": 2, "dtype": name, "bits": bits, "columns": k, "scales": scales}

    def __setstate__(self, state: object) -> None:
        fields = state if isinstance(state, dict) else {}
        version, name, bits = (fields.get(key) for key in ("format", "dtype", "bits"))
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError(
                f"this PackedWeight was saved in format {version}, and this halftile reads format "
                f"{FORMAT_VERSION}; upgrade halftile to open it"
            )
        damaged = ValueError("this pickled PackedWeight is damaged; pack its weight matrix again")
        if not (
            isinstance(name, str)
            and isinstance(bits, np.ndarray)
            and name in _BITS
            and version == (2 if name == "int8" else 1)
            and (bits.ndim, bits.dtype) == (2, _BITS[name])
        ):
            raise damaged
        bits = np.asarray(bits)  # joblib may have mapped it
        if name != "int8":
            return self._fill(bits.astype(f"u{bits.itemsize}", copy=False).view(name), name)
        settings = config.current()
        try:
            k, scales = fields["columns"], np.array(fields["scales"], F32)
            self._native = _core.PackedWeight(
                codes=np.ascontiguousarray(bits),
                columns=k,
                scales=scales,
                settings=settings.native,
                threads=settings.thread_count(),
            )
        except (KeyError, TypeError, ValueError):
            raise damaged from None
        self._shape, self._dtype, self._calls_to_watch = (len(bits), k), _INT8, 0

    def _fill(self, weight: Array, name: str) -> None:
        settings = config.current()
        self._native = _core.PackedWeight(
            weight, _core.Format[name], settings.native, settings.thread_count()
        )
        self._shape = weight.shape[0], weight.shape[1]
        self._dtype = {"bfloat12": BF16, "bfloat16": BF16, "float32": F32}.get(name, _INT8)
        self._calls_to_watch, self._short_calls = _FIRST_CALLS if name == "bfloat16" else 0, 0

    def _watch(self, results: int) -> None:
        """Count one of the first calls. Those in flight keep the form that they were given."""
        settings = config.current().native
        self._short_calls += results <= _core.few_rows(settings) * self._shape[0]
        left = self._calls_to_watch = max(self._calls_to_watch - 1, 0)
        if left == 0 and 2 * self._short_calls > _FIRST_CALLS:
            name = _core.lossless_bfloat16_format(*self._shape, settings).name
            with contextlib.suppress(MemoryError):
                if name == "bfloat12":
                    self._fill(self._values(), name)

    def _stored(self, shape: tuple[int, int], dtype: Dtype) -> Array:
        stored = np.empty(shape, dtype)
        self._native.unpack(stored.reshape(-1).view(np.uint8), config.current().thread_count())
        return stored

    def _values(self) -> Array:
        """The matrix that it stands for, in float32 if it is quantized."""
        if self._dtype != _INT8:
            return self._stored(self._shape, self._dtype)
        values = np.empty(self._shape, F32)
        self._native.read(values, config.current().thread_count())
        return values


def pack_as(weight: Array, name: str) -> PackedWeight:
    """Pack a float32 or BF16 matrix in one of the core's formats, such as "bfloat12" or "int4"."""
    packed = object.__new__(PackedWeight)
    packed._fill(weight, name)
    return packed


def pack(weight: Any, *, dtype: Any = None, quantize: str | None = None) -> PackedWeight:
    """Copy a weight matrix into the layout that `linear` and `gated_linear` read fastest.

    Parameters
    ----------
    weight : array_like of shape (out_features, in_features)
        As in ``torch.nn.Linear``. Later changes to it do not reach the packed copy.
    dtype : {float32, bfloat16}, optional
        The type to keep the values in. By default the weight's own, which must be one of these.
    quantize : {"int8"}, optional
        Keep eight bits a value, and a scale for each row. A row's error is about 1% of its norm.

    Returns
    -------
    PackedWeight

    Examples
    --------
    >>> import halftile as ht, numpy as np
    >>> ht.pack(np.ones((32, 8), np.float32), dtype=ht.bfloat16)
    PackedWeight(shape=(32, 8), dtype=bfloat16)
    """
    start = time.perf_counter()
    array = (
        weight._values() if isinstance(weight, PackedWeight) else as_array(weight, "pack", "weight")
    )
    if array.ndim != 2:
        raise ValueError(
            f"pack: weight has shape {array.shape}; it must be 2-D, (out_features, in_features)"
        )
    if array.dtype.kind == "c":
        raise TypeError(f"pack: weight is {array.dtype}; it must be real")
    if quantize is not None and not (isinstance(quantize, str) and quantize == "int8"):
        raise ValueError(f"pack: quantize must be None or 'int8'; got {quantize!r}")
    own = F32 if quantize and array.dtype != BF16 else array.dtype
    kept = own if dtype is None else as_dtype(dtype, "pack", "dtype")
    if kept not in (F32, BF16):
        raise TypeError(
            f"pack: {'weight' if dtype is None else 'dtype'} is {kept}, and packed weights are "
            "float32 or BF16; pass dtype=np.float32 or dtype=halftile.bfloat16"
        )
    if quantize or array.dtype not in (F32, BF16):
        array = cast(array, kept)
    packed = pack_as(array, quantize or kept.name)
    zones, name = {"pack": time.perf_counter() - start}, packed._native.format.name
    profiling.record(profiling.Call("pack", packed.shape, "native", name, f"kept as {name}", zones))
    return packed
