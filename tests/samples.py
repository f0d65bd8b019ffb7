"""Seeded arrays, and the same values in awkward layouts."""

import tempfile

import numpy as np
import pytest

import halftile as ht

F32, BF16 = np.dtype(np.float32), np.dtype(ht.bfloat16)

each_dtype = pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
each_pair = pytest.mark.parametrize(
    ("left", "right"), [(F32, F32), (F32, BF16), (BF16, F32), (BF16, BF16)], ids=str
)


def normal(shape, dtype=F32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def integers(shape, dtype=F32, seed=0):
    """Small and never zero: float32 sums of their products are exact, and each term shows."""
    return np.random.default_rng(seed).choice([-4, -3, -2, -1, 1, 2, 3, 4], shape).astype(dtype)


def _stepped(array):
    # NaN between the elements shows a read that strays.
    wide = np.full([2 * n for n in array.shape], np.nan if array.dtype.kind in "fV" else 99)
    view = wide.astype(array.dtype)[(slice(None, None, 2),) * array.ndim]
    view[...] = array
    return view


def _padded(array):
    wide = np.concatenate([array, array, array], axis=-1)
    return wide[..., array.shape[-1] : 2 * array.shape[-1]]


def _read_only(array):
    copy = array.copy()
    copy.flags.writeable = False
    return copy


def _unaligned(array):
    view = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def _memory_mapped(array):
    with tempfile.TemporaryFile() as file:
        file.write(array.tobytes())
        file.flush()
        return np.memmap(file, array.dtype, "r", shape=array.shape)


LAYOUTS = {
    "transposed": np.asfortranarray,
    "stepped": _stepped,
    "padded": _padded,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "reversed rows": lambda array: array[::-1].copy()[::-1],
    "read-only": _read_only,
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "unaligned": _unaligned,
    "memory-mapped": _memory_mapped,
}

each_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


class Foreign:
    """A tensor of some other library, which offers DLPack and nothing else."""

    def __init__(self, tensor):
        self._tensor = tensor

    def __dlpack__(self, **options):
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._tensor.__dlpack_device__()
