"""Guessing the next token from what followed the same tokens before."""

from halftile.arrays import Array

MATCHES = (8, 5, 3, 2, 1)  # the lengths that are tried
_MOST_SEARCHED = 4096  # tokens


def guess(tokens: Array) -> tuple[int, int] | None:
    """What followed the latest earlier copy of the longest ending, and that ending's length.

    Examples
    --------
    >>> import numpy as np
    >>> guess(np.int32([1, 2, 3, 9, 2, 4, 1, 2])), guess(np.int32([1, 2]))
    ((3, 2), None)
    """
    recent, size = tokens[-_MOST_SEARCHED:], tokens.itemsize
    text, found = recent.tobytes(), None
    end = len(text) - size
    for length in reversed(MATCHES):
        ending = text[-length * size :]
        start = text.rfind(ending, 0, end)
        while start > 0 and start % size:  # those bytes straddle tokens
            start = text.rfind(ending, 0, start + len(ending) - 1)
        if start < 0:
            break
        end = start + len(ending)
        found = int(recent[end // size]), length
    return found
