"""Show which rows are dropped, and for which others."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

import halftile as ht
from halftile.arrays import Array
from halftile.cli.dedupe.matches import Matches, Part, find_matches
from halftile.io.readers.gather import as_text, joined
from halftile.io.readers.vectors import Labels
from halftile.io.tables import print_paragraph, print_table
from halftile.io.writers import Field, Result, unused

_COSINE_RADII = (0.0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)
_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4)  # of the rows, that have a neighbour within a radius
_SAMPLE_ROWS = 2000
_EXAMPLES = 3
_LINE = 100


def of_dropped(parts: Sequence[Part], matches: Matches) -> Result:
    """One row for each dropped row, beside the one that it repeats."""
    rows = np.flatnonzero(matches.is_dropped)
    own, theirs = _both_sides(parts, rows, matches.parts[rows], matches.rows[rows])
    names = np.array([str(part.path) for part in parts], object)
    columns = [
        ("row", rows, False),
        *((title, cells, True) for title, cells in own.items()),
        ("duplicate_of", matches.rows[rows], False),
        *([("duplicate_file", names[matches.parts[rows]], False)] if len(parts) > 1 else []),
        *((f"duplicate_{title}", cells, True) for title, cells in theirs.items()),
        ("distance", matches.distances[rows], False),
    ]
    fields = [
        Field(title, lambda at: at, cells, is_carried) for title, cells, is_carried in columns
    ]
    titles = Result(len(rows), fields, []).titles()
    return Result(len(rows), fields, [(t, c[1]) for t, c in zip(titles, columns, strict=True)])


def print_radii(parts: Sequence[Part], metric: str) -> None:
    """Print how many rows several radii would drop, and for each the pairs that just qualify."""
    total, table, examples, below = len(parts[0].vectors), [], [], -1.0
    for radius in _COSINE_RADII if metric == "cosine" else _radii(parts, metric):
        matches = find_matches(parts, radius, metric)
        dropped, leaked = int(matches.is_dropped.sum()), np.count_nonzero(matches.parts)
        cells = [f"{radius:g}", f"{dropped:,}", f"{dropped / max(total, 1):.1%}", f"{leaked:,}"]
        table.append(cells[: 3 + (len(parts) > 1)])
        rows = np.flatnonzero(matches.is_dropped & (matches.distances > below))
        for row in rows[np.argsort(-matches.distances[rows], kind="stable")[:_EXAMPLES]]:
            examples.append((radius, row, *(column[row] for column in matches)))
        below = radius
        if 2 * dropped > total:
            break
    titles = [f"Radius ({metric})", "Dropped", "Share", "Near --against"]
    print_table(titles[: len(table[0])], table, text=0)
    if examples:
        _print_examples(parts, *map(np.array, zip(*examples, strict=True)))
    print_paragraph("Pass as --radius the largest one whose pairs you would still call duplicates.")


def _radii(parts: Sequence[Part], metric: str) -> list[float]:
    """Round figures among the distances from some rows to their nearest."""
    data = parts[0].vectors
    if len(data) < 2:
        return [0.0]
    sample = data[:: math.ceil(len(data) / _SAMPLE_ROWS)]
    nearest = ht.knn(data, sample, 2, metric=metric).distances[:, 1]
    positive = nearest[nearest > 0]
    quantiles = np.quantile(positive, _SHARES).tolist() if len(positive) else []
    return sorted({0.0, *(float(f"{radius:.2g}") for radius in quantiles)})


def _print_examples(
    parts: Sequence[Part], radii: Array, rows: Array, where: Array, others: Array, distances: Array
) -> None:
    own, theirs = _both_sides(parts, rows, where, others)
    for at, radius in enumerate(radii):
        if at == 0 or radius != radii[at - 1]:
            print_paragraph(f"The farthest pairs within {radius:g}:")
        file = f" of {parts[where[at]].path}" if where[at] else ""
        print(f"\n  {distances[at]:<8.3g} row {rows[at]}{_excerpt(own, at)}")
        print(f"  {'':<8} row {others[at]}{file}{_excerpt(theirs, at)}")


def _excerpt(columns: dict[str, Array], at: int) -> str:
    """A row's cells on one line, with nothing that a terminal would act on or could not show."""
    cells = (as_text(cells[at])[: 4 * _LINE] for cells in columns.values() if cells[at] is not None)
    text = " ".join(" | ".join(cells).split())
    text = text if len(text) <= _LINE else text[: _LINE - 3] + "..."
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return f": {text.encode(encoding, 'backslashreplace').decode(encoding)}" if columns else ""


def _both_sides(
    parts: Sequence[Part], rows: Array, where: Array, others: Array
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The labels of some rows of the first part, and of their matches in the parts `where`."""
    theirs: dict[str, list[Any]] = {}
    for at, part in enumerate(parts):
        places = np.flatnonzero(where == at)
        for title, cells in _columns(part.labels(others[places])).items():
            column = theirs.setdefault(title, [None] * len(rows))
            for place, cell in zip(places.tolist(), cells.tolist(), strict=True):
                column[place] = cell
    return _columns(parts[0].labels(rows)), {t: joined([cells]) for t, cells in theirs.items()}


def _columns(labels: Labels) -> dict[str, Array]:
    columns = {} if labels.names is None else {"id": labels.names}
    return columns | {unused(t, set(columns)): cells for t, cells in labels.carried.items()}
