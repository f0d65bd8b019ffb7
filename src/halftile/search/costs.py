"""What the steps of a search take on one core. A factor of two is near enough.

``halftile bench knn --suite machine`` measures this table on the CPU at hand, beside the one in
use. The kernels' peak rates differ far more between CPUs, so each process measures its own.
"""

from dataclasses import dataclass

from halftile.search.filters import Filter

_TERMS_BYTES = 16  # a row's `RowTerms`, which the filter reads beside its codes


def row_bytes(kernel: Filter, columns: int) -> float:
    """What the filter reads of a row."""
    return columns * kernel.b_bits / 8 + _TERMS_BYTES


@dataclass(frozen=True)
class Costs:
    """The fields are in seconds, and the methods add them up for larger steps."""

    stream_byte: float  # reading codes in order
    fetch_value: float  # reading scattered rows
    copy_value: float  # gathering rows into new memory
    round_value: float  # making codes of a row
    tree_row: float  # sorting a row into the tree
    tree_value: float  # sketching it for that, and extending a box
    measure_pair: float  # an exact cost, besides its columns
    measure_value: float  # a column of an exact cost, for a row in the cache
    test_pair: float  # the filter's test
    hit: float  # bounding a hit and listing it
    kernel_slowdown: float  # a filter's time for its products, over that at its peak rate

    def tree(self, columns: int) -> float:
        """What the tree adds to building a row."""
        return self.tree_row + columns * self.tree_value

    def building(self, rows: int, columns: int) -> float:
        return rows * (self.tree(columns) + columns * self.round_value)

    def measuring(self, columns: int) -> float:
        return self.measure_pair + columns * self.measure_value

    def survivor(self, columns: int) -> float:
        """Fetching a row and measuring it."""
        return columns * self.fetch_value + self.measuring(columns)

    def pair(self, kernel: Filter, columns: int) -> float:
        """A query and a row in the filter."""
        return self.kernel_slowdown * columns / kernel.rate + self.test_pair

    def streaming(self, kernel: Filter, rows: float, columns: int) -> float:
        return rows * row_bytes(kernel, columns) * self.stream_byte

    def sweeping(self, kernel: Filter, rows: int, columns: int, queries: float) -> float:
        """With no box or screen to rule any rows out."""
        return self.streaming(kernel, rows, columns) + rows * queries * self.pair(kernel, columns)


# Round figures for an AMD Zen 3 with AVX2.
DEFAULT = Costs(
    stream_byte=0.1e-9,
    fetch_value=0.25e-9,
    copy_value=1e-9,
    round_value=0.5e-9,
    tree_row=200e-9,
    tree_value=1.5e-9,
    measure_pair=40e-9,
    measure_value=0.2e-9,
    test_pair=0.1e-9,
    hit=25e-9,
    kernel_slowdown=1.15,
)
