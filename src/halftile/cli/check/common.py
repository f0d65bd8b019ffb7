"""How a check ends when it does not pass, and the sizes at the edges of a kernel's tile."""

from halftile.cpu import AnyKernel

# Around the 16 words that the widest instruction takes along K, and past a block of them.
DEPTHS = (1, 31, 64, 100, 1101)


class WrongResult(Exception):
    """A kernel or a back end disagrees with the reference."""


class CannotRun(Exception):
    """There is nothing to check on this CPU, or under these settings."""


def edge_heights(kernel: AnyKernel) -> list[int]:
    """Numbers of rows around half a tile and a whole one, and last those of several tiles."""
    half = kernel.mr // 2
    return sorted({1, half, half + 1, kernel.mr, 4 * kernel.mr + 3})
