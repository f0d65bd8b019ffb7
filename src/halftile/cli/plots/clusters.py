"""Clusters in two dimensions."""

from typing import Any

import numpy as np

from halftile.arrays import Array
from halftile.io.picture import GREY
from halftile.io.readers.vectors import Vectors

_MOST_POINTS = 30_000
_MOST_VALUES = 1 << 24
_COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9")  # C7 is grey, as noise is.


def draw(figure: Any, data: Vectors, labels: Array, metric: str, title: str) -> None:
    """Draw the rows, or a sample of many, in their clusters' colours."""
    count, width = data.rows.shape
    most = min(_MOST_POINTS, max(_MOST_VALUES // width, 100))
    drawn = np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
    rows, shown = data.rows[drawn].astype(np.float64), labels[drawn]
    titles = [data.choice.label(place) for place in data.choice.features]
    if len(titles) != width or not any(data.choice.titles):
        titles = [f"column {n}" for n in (titles if len(titles) == width else (1, 2))]
    if width == 1:
        points, titles = np.column_stack([rows, drawn]), [titles[0], "row"]
    elif metric == "haversine":  # as on a map
        points, titles = np.degrees(rows[:, ::-1]), ["longitude", "latitude"]
    elif width == 2:
        points = rows
    else:
        points, shares = project(unit_rows(rows) if metric == "cosine" else rows)
        titles = [f"principal component {n + 1} ({shares[n]:.0%} of the variance)" for n in (0, 1)]

    sizes = np.bincount(labels[labels >= 0])
    by_size = np.argsort(-sizes, kind="stable")
    rank = np.append(np.argsort(by_size), -1)[shown]
    axes, area = figure.subplots(), float(np.clip(30_000 / len(drawn), 2, 36))

    def scatter(chosen: Array, label: str, **style: Any) -> None:
        axes.scatter(*points[chosen].T, area, label=label, linewidths=0, rasterized=True, **style)

    for place, cluster in enumerate(by_size[: len(_COLOURS)]):
        scatter(rank == place, f"cluster {cluster} ({sizes[cluster]:,})", color=_COLOURS[place])
    if (others := len(sizes) - len(_COLOURS)) > 0:
        from matplotlib import colormaps

        chosen, palette = rank >= len(_COLOURS), colormaps["tab20b"]
        scatter(
            chosen, f"{others:,} smaller, in other colours", c=palette(7 * rank[chosen] % palette.N)
        )
    if noise := count - int(sizes.sum()):
        scatter(rank < 0, f"noise ({noise:,})", color=GREY, zorder=0.9)

    sample = f"\nA sample of {len(drawn):,} of the {count:,} rows" if len(drawn) < count else ""
    axes.set(xlabel=titles[0], ylabel=titles[1], title=title + sample)
    spans = np.ptp(points, axis=0)
    if width > 1 and spans.max() < 10 * spans.min():  # Distances then look as they are.
        axes.set_aspect("equal", "datalim")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), markerscale=(45 / area) ** 0.5)


def project(rows: Array) -> tuple[Array, Array]:
    """Return the rows' first two principal components, and each one's share of the variance."""
    scale = np.abs(rows).max() or 1.0
    centred = rows / scale
    centred -= centred.mean(axis=0)
    # Subspace iteration, whose cost is linear in the columns where a whole SVD's is not.
    basis = np.random.default_rng(0).standard_normal((rows.shape[1], min(rows.shape[1], 12)))
    for _ in range(6):
        basis = np.linalg.qr(centred.T @ (centred @ basis)).Q
    reduced = centred @ basis
    points = reduced @ np.linalg.eigh(reduced.T @ reduced).eigenvectors[:, :-3:-1]
    return points * scale, np.square(points).sum(axis=0) / (np.vdot(centred, centred) or 1.0)


def unit_rows(rows: Array) -> Array:
    """Return the rows scaled to length 1, but for rows of zeros."""
    largest = np.abs(rows).max(axis=1, keepdims=True)
    rows = rows / np.where(largest > 0, largest, 1)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1))
