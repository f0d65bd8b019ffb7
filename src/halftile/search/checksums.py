"""CRC-32 at the speed of memory: in blocks, on all the threads, while the bytes are in cache."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from zlib_ng import zlib_ng

from halftile import config, files
from halftile.arrays import Array

_BLOCK_BYTES = 512 << 10  # stays in L2
_TASK_BYTES = 32 << 20


def of_array(array: Array) -> str:
    """The checksum of a dense array's bytes."""
    return _checksum(array, None)


def read(tensor: files.Tensor, *, mmap: bool) -> tuple[Array, str]:
    """A tensor's values and their checksum."""
    if mmap:
        array = tensor.read(mmap=True)
        return array, of_array(array)

    def fill(block: memoryview, start: int) -> None:
        # A file that has shrunk meanwhile leaves the rest unread, which the checksum then shows.
        while block and (count := os.preadv(tensor.file.fileno(), [block], tensor.offset + start)):
            block, start = block[count:], start + count

    array = np.empty(tensor.shape, tensor.dtype)
    return array, _checksum(array, fill)


def _checksum(array: Array, fill: Callable[[memoryview, int], None] | None) -> str:
    data = array.reshape(-1).view(np.uint8).data

    def task(first: int) -> tuple[int, int]:
        crc, end = 0, min(first + _TASK_BYTES, len(data))
        step = _TASK_BYTES if fill is None else _BLOCK_BYTES
        for start in range(first, end, step):
            block = data[start : start + step]
            if fill is not None:
                fill(block, start)
            crc = zlib_ng.crc32(block, crc)
        return crc, end - first

    firsts = range(0, len(data), _TASK_BYTES)
    if len(firsts) > 1:
        with ThreadPoolExecutor(config.current().thread_count()) as pool:
            pieces = list(pool.map(task, firsts))
    else:
        pieces = [task(0)]
    return (
        f"{functools.reduce(lambda crc, piece: zlib_ng.crc32_combine(crc, *piece), pieces, 0):08x}"
    )
