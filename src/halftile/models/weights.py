"""How a model's matrices are kept in memory, and whether its activations may be rounded."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from halftile import _core, config
from halftile.arrays import BF16, F32, Array, Dtype, as_dtype
from halftile.gemm.packed import pack_as
from halftile.models.checkpoint import Shape, Tensors
from halftile.system import require_memory


@dataclass(frozen=True)
class Precision:
    """The `dtype` and `quantize` of a model's ``load``."""

    dtype: Dtype | None
    quantize: str | None

    @classmethod
    def of(cls, dtype: Any, quantize: Any, op: str) -> "Precision":
        wanted = None if dtype is None else as_dtype(dtype, op, "dtype")
        if wanted is not None and wanted not in (F32, BF16):
            raise TypeError(
                f"{op}: dtype must be None, np.float32 or halftile.bfloat16; got {wanted}"
            )
        if quantize is not None and not (isinstance(quantize, str) and quantize == "int8"):
            raise ValueError(f"{op}: quantize must be None or 'int8'; got {quantize!r}")
        return cls(wanted, quantize)


class Packer:
    """Packs the matrices of a checkpoint, once it is known that they will fit.

    `tables` names those that are never quantized. BF16 is compressed unless `compress` is
    false, which suits a model that reads many rows at once.

    Attributes
    ----------
    tensors : Tensors
    may_round : bool
        Whether activations may be BF16.
    settings : _core.Settings
        Those now in force, but strict: a model does its own rounding.
    float32_precision : _core.Precision
        How AMX multiplies float32 activations: as six products, or as three if the setting says so.
    """

    def __init__(
        self,
        precision: Precision,
        tensors: Tensors,
        shapes: Mapping[str, Shape],
        tables: Collection[str],
        *,
        compress: bool = True,
    ) -> None:
        self.tensors, self._compress = tensors, compress
        counts = {name: math.prod(shape) for name, shape in shapes.items() if len(shape) == 2}
        stored = {tensors.dtype(name) for name in counts}
        wide, narrow = (precision.dtype is not None and precision.dtype == d for d in (F32, BF16))
        self._exact = BF16 if narrow or stored == {BF16} else F32
        self._quantize = precision.quantize
        self.may_round = not wide and (self._exact == BF16 or self._quantize is not None)
        self.settings = replace(config.current(), precision="strict").native
        three = config.current().precision == "allow_bf16x3"
        self.float32_precision = _core.Precision["allow_bf16x3" if three else "allow_bf16x6"]

        size: float = 1 if self._quantize else self._exact.itemsize
        lossless = _core.lossless_bfloat16_format(1024, 1024, self.settings).name
        if size == 2 and compress and lossless != "bfloat16":
            size = 1.5
        largest = max(counts.values()) * (2 if stored == {BF16} else 4)
        sizes = dict.fromkeys(tables, self._exact.itemsize)
        nbytes = int(sum(count * sizes.get(name, size) for name, count in counts.items()))
        remedy = "choose a smaller one" if self._quantize else "quantize='int8' needs less"
        require_memory(
            max(nbytes, int(size * max(counts.values())) + largest), "this model", remedy
        )

    def pack(self, values: Array, *, exact: bool = False) -> _core.PackedWeight:
        """Pack a matrix. An `exact` one is never quantized."""
        name = self._exact.name if exact else self._quantize or self._exact.name
        if self._compress and name == "bfloat16":
            name = _core.lossless_bfloat16_format(len(values), values.shape[1], self.settings).name
        return pack_as(values, name)._native

    def table(self, values: Array) -> _core.LookupTable:
        """A matrix that is read a row at a time, and so is neither packed nor quantized."""
        return _core.LookupTable(values.astype(self._exact, copy=False))
