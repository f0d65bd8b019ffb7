"""Read the IDX files in which MNIST and Fashion-MNIST are published."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from halftile.io.errors import CommandError, first_line

_MAGIC = b"\x00\x00\x08"  # Unsigned bytes. The next byte is the number of dimensions.


def read_idx(path: Path) -> NDArray[np.uint8]:
    """Read an IDX file of unsigned bytes, compressed with gzip if its name ends in ``.gz``.

    Raises
    ------
    CommandError
        If the file is missing, truncated or in another format.
    """
    try:
        content = path.read_bytes()
        if path.suffix.lower() == ".gz":
            content = gzip.decompress(content)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CommandError(f"cannot decompress {path}: {first_line(error)}") from error
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from error

    if len(content) < 4 or not content.startswith(_MAGIC):
        raise CommandError(f"{path} is not an IDX file of unsigned bytes")
    start = 4 + 4 * content[3]
    shape = [int.from_bytes(content[at : at + 4], "big") for at in range(4, start, 4)]
    expected = start + math.prod(shape)
    if len(content) != expected:
        raise CommandError(f"{path} has {len(content):,} bytes, but its header says {expected:,}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
