"""Weights, packed once into the layout that a kernel reads."""

import contextlib
import time
from typing import Any

import numpy as np

from halftile import _core, config, profiling
from halftile.arrays import BF16, F32, Array, Dtype, as_array, as_dtype
from halftile.gemm import policy
from halftile.gemm.convert import cast

FORMAT_VERSION = 1

_BITS = {"float32": "<u4", "bfloat16": "<u2"}


def layout_of(kernel: _core.MatmulKernel, backend: str = "native") -> str:
    """The name of the layout in which a back end reads weights. BRGeMM reads our panels."""
    return (
        f"{kernel.b} for onednn"
        if backend == "onednn"
        else f"{kernel.b} {kernel.nr} {kernel.k_step}"
    )


class PackedWeight:
    """A weight matrix in a kernel's layout. `pack` makes one.

    It owns its values, which never change, so any number of threads may use it. BF16 weights that
    mostly meet one row at a time may shrink to three quarters, with nothing lost. A call that needs
    another layout, under another `max_isa`, `precision` or `backend`, adds that layout once.

    Attributes
    ----------
    shape : tuple of int
        (out_features, in_features).
    dtype : numpy.dtype
        float32 or BF16.
    nbytes : int
        The memory held by all the layouts in use.
    """

    __module__ = "halftile"  # the name in pickles, which must outlast this file's
    __slots__ = ("__weakref__", "_dtype", "_layouts", "_shape", "_spares", "_uncodable")

    _shape: tuple[int, int]
    _dtype: Dtype
    _layouts: dict[str, Any]  # the first is panels of the values unrounded; the core reads this
    _spares: dict[str, _core.Panels]  # a layout's other form, while the two are on trial
    _uncodable: bool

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
        return sum(panels.nbytes for panels in [*self._layouts.values(), *self._spares.values()])

    def __repr__(self) -> str:
        return f"PackedWeight(shape={self._shape}, dtype={self._dtype})"

    def __getstate__(self) -> dict[str, Any]:
        # Plain integers in a fixed byte order: no CPU's layout, and no other package's dtype.
        bits = self._unpack().view(f"u{self._dtype.itemsize}")
        name = self._dtype.name
        return {
            "format": FORMAT_VERSION,
            "dtype": name,
            "bits": bits.astype(_BITS[name], copy=False),
        }

    def __setstate__(self, state: object) -> None:
        fields = state if isinstance(state, dict) else {}
        version, name, bits = (fields.get(key) for key in ("format", "dtype", "bits"))
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError(
                f"this PackedWeight was saved in format {version}, and this halftile reads format "
                f"{FORMAT_VERSION}; upgrade halftile to open it"
            )
        if not (
            version == FORMAT_VERSION
            and isinstance(name, str)
            and isinstance(bits, np.ndarray)
            and name in _BITS
            and (bits.ndim, bits.dtype) == (2, _BITS[name])
        ):
            raise ValueError("this pickled PackedWeight is damaged; pack its weight matrix again")
        self._fill(bits.astype(f"u{bits.itemsize}", copy=False).view(name), np.dtype(name))

    def _fill(self, weight: Array, dtype: Dtype) -> policy.Choice:
        settings = config.current()
        choice = policy.choose(dtype, dtype, 0, config.strict(settings))
        self._shape, self._dtype = (weight.shape[0], weight.shape[1]), dtype
        panels = _core.Panels(choice.kernel, weight, settings.thread_count())
        self._layouts, self._spares = {layout_of(choice.kernel): panels}, {}
        self._uncodable = False
        return choice

    def _unpack(self) -> Array:
        weight = np.empty(self._shape, self._dtype)
        original = next(iter(self._layouts.copy().values()))
        original.unpack(weight.reshape(-1).view(np.uint8), config.current().thread_count())
        return weight

    def _in_layout(self, kernel: _core.MatmulKernel, backend: str) -> Any:
        layout = layout_of(kernel, backend)
        if layout not in self._layouts:
            # Threads may race to make it. They make the same one, and no lock can outlive a fork.
            make = _core.Reordered if backend == "onednn" else _core.Panels
            made = make(kernel, self._unpack(), config.current().thread_count())
            self._layouts.setdefault(layout, made)
        return self._layouts[layout]

    def _recode(self, kernel: _core.MatmulKernel, coded: bool, *, keep_spare: bool) -> bool:
        """Give a kernel's panels the coded form or the plain one, and say whether they have it."""
        layout = layout_of(kernel)
        panels, spare = self._layouts[layout], self._spares.pop(layout, None)
        if panels.is_coded != coded:
            if spare is None and not (coded and self._uncodable):
                with contextlib.suppress(MemoryError):
                    spare = panels.recoded(kernel, config.current().thread_count())
                    self._uncodable = spare is None
            if spare is None:
                return False
            self._layouts[layout], spare = spare, panels
        if keep_spare and spare is not None:
            self._spares[layout] = spare
        return True


def pack(weight: Any, *, dtype: Any = None) -> PackedWeight:
    """Copy a weight matrix into the layout that `linear` and `gated_linear` read fastest.

    Parameters
    ----------
    weight : array_like of shape (out_features, in_features)
        As in ``torch.nn.Linear``. Later changes to it do not reach the packed copy.
    dtype : {float32, bfloat16}, optional
        The type to keep the values in. By default the weight's own, which must be one of these.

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
        weight._unpack() if isinstance(weight, PackedWeight) else as_array(weight, "pack", "weight")
    )
    if array.ndim != 2:
        raise ValueError(
            f"pack: weight has shape {array.shape}; it must be 2-D, (out_features, in_features)"
        )
    if array.dtype.kind == "c":
        raise TypeError(f"pack: weight is {array.dtype}; it must be real")
    kept = array.dtype if dtype is None else as_dtype(dtype, "pack", "dtype")
    if kept not in (F32, BF16):
        raise TypeError(
            f"pack: {'weight' if dtype is None else 'dtype'} is {kept}, and packed weights are "
            "float32 or BF16; pass dtype=np.float32 or dtype=halftile.bfloat16"
        )
    packed = object.__new__(PackedWeight)
    kernel, reason = packed._fill(array if array.dtype in (F32, BF16) else cast(array, kept), kept)
    zones = {"pack": time.perf_counter() - start}
    profiling.record(profiling.Call("pack", packed.shape, "native", kernel.name, reason, zones))
    return packed
