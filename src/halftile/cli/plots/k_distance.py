"""The k-distance curve, whose knee suggests DBSCAN's ``eps``."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np

import halftile as ht
from halftile.arrays import Array
from halftile.io.errors import CommandError
from halftile.io.picture import BLUE, ORANGE
from halftile.io.readers.vectors import Vectors

_MOST_ROWS = 5000
_MOST_NEIGHBORS = 1 << 24
_OUTLIERS = 0.01  # The share of the farthest rows, which would flatten the rest of the curve.


@dataclass(frozen=True)
class Curve:
    """The sorted distances from some of `rows` rows to their k-th neighbours, and their knee."""

    distances: Array
    rows: int
    k: int
    eps: float

    @property
    def share(self) -> float:
        """The fraction of the rows that have k neighbours within `eps`."""
        return float(np.mean(self.distances <= self.eps))

    @property
    def top(self) -> float:
        """The height to draw, which leaves off outliers that would hide the knee."""
        return min(float(self.distances[-1]), 4 * self.eps) or float(self.distances[-1]) or 1.0


def measure(data: Vectors, k: int, metric: str) -> Curve:
    """Measure the curve of all the rows, or of a sample of them against all."""
    count, most = len(data.rows), min(_MOST_ROWS, max(_MOST_NEIGHBORS // k, 1))
    sample = np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
    found = ht.knn(data.rows, data.rows[sample], k + 1, metric=metric)  # Each finds itself too.
    distances = np.sort(found.distances[:, k])
    if not np.isfinite(distances[-1]):
        raise CommandError(f"distances in {data.path} overflow float64; scale the values down")
    # Rounding up keeps the rows at the knee inside, which matters when many are, as on a grid.
    eps = Context(3, ROUND_CEILING).create_decimal(repr(knee(distances)))
    return Curve(distances, count, k, float(eps))


def knee(distances: Array) -> float:
    """Return the value at which a rising curve lies farthest below the line between its ends.

    Examples
    --------
    >>> knee(np.array([1.0, 1.1, 1.2, 1.3, 5.0, 9.0]))
    1.3
    """
    kept = distances[: len(distances) - int(_OUTLIERS * len(distances))]
    below = np.linspace(kept[0], kept[-1], len(kept)) - kept
    return float(kept[np.argmax(below)] if below.max() > 0 else np.median(kept))


def draw(figure: Any, curve: Curve, name: str) -> None:
    """Draw the curve and the suggestion."""
    axes, count = figure.subplots(), len(curve.distances)
    axes.plot(100 * np.arange(1, count + 1) / count, curve.distances, color=BLUE, linewidth=2)
    axes.axhline(curve.eps, color=ORANGE, linestyle="--")
    axes.plot(100 * curve.share, curve.eps, "o", color=ORANGE, clip_on=False)
    note = f"--eps {curve.eps:g} makes {curve.share:.0%} of the rows core"
    axes.annotate(note, (0, curve.eps), (8, 6), textcoords="offset points")
    rows = "rows" if count == curve.rows else f"a sample of {count:,} rows"
    axes.set(
        title=f"{name}: k-distance curve",
        xlabel=f"% of {rows}, sorted by that distance",
        ylabel=f"distance to neighbour {curve.k}",
        xlim=(0, 101),
        ylim=(0, 1.1 * max(curve.top, curve.eps)),
    )
    axes.grid()


def as_text(curve: Curve, width: int = 60, height: int = 12) -> str:
    """Draw the curve in characters, for a terminal."""
    values = np.quantile(curve.distances, np.linspace(0, 1, width), method="nearest")
    levels = np.rint(np.minimum(values, curve.top) / curve.top * (height - 1))
    marked = round(min(curve.eps / curve.top, 1) * (height - 1))
    lines = [
        f"Distance to neighbour {curve.k}, with the rows sorted by it (--plot saves a picture)"
    ]
    for level in reversed(range(height)):
        label = {0: 0, height - 1: curve.top, marked: curve.eps}.get(level)
        line = "".join("*" if at == level else "-" if level == marked else " " for at in levels)
        lines.append(f"{'' if label is None else f'{label:.3g}':>9} |{line}".rstrip())
    return "\n".join([*lines, f"{'+':>11}{'-' * width}", f"{'0%':>13}{'100%':>{width - 2}}"])
