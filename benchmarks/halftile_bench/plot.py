"""``halftile bench plot``: a picture of halftile, its peers and the ceiling, from saved results."""

import argparse
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from halftile.io.errors import CommandError, first_line
from halftile.io.picture import BLUE, GREY, INK, ORANGE, Picture
from halftile.io.tables import dimensions, figure

Document = dict[str, Any]
Row = dict[str, Any]

_STYLES = {
    "halftile": ("halftile", BLUE),
    "halftile-float32": ("halftile float32", "#6aaef0"),
    "halftile-plain": ("halftile, speculate=False", "#6aaef0"),
    "halftile-int8": ("halftile int8", "#1f4f8f"),
    "halftile-int8-plain": ("halftile int8, speculate=False", "#9ccbf7"),
    "llama-bf16": ("llama.cpp BF16", ORANGE),
    "llama-q8_0": ("llama.cpp Q8_0", "#5a9e6f"),
    "numpy": ("NumPy float32", ORANGE),
    "torch": ("PyTorch", "#c8553d"),
    "torch-f32": ("PyTorch float32", "#8a6fb0"),
    "torch-float32": ("PyTorch float32", "#8a6fb0"),
    "torch-bfloat16": ("PyTorch BF16", "#c8553d"),
    "onednn": ("oneDNN, prepacked", "#5a9e6f"),
    "sklearn": ("scikit-learn", ORANGE),
    "intelex": ("scikit-learn-intelex", "#5a9e6f"),
    "aocl": ("AOCL-DA", "#c8553d"),
    "faiss": ("faiss", "#8a6fb0"),
    "scipy": ("SciPy", "#8c7a5b"),
}
_TITLES = {
    ("matmul", "packed"): "Linear layers, packed BF16 weights",
    ("matmul", "gated"): "Gated feed-forward layers",
    ("knn", "k10"): "Exact nearest neighbours, k = 10",
    ("knn", "k100"): "Exact nearest neighbours, k = 100",
    ("dbscan", "main"): "DBSCAN",
    ("model", "generation"): "Generation",
    ("model", "prompt"): "Reading a prompt",
}
_ACROSS = 3
_SLOTS = 9  # A tall panel has room for at least this many bars, so that a few are not fat.
_BACKING = {"facecolor": "white", "linewidth": 0, "pad": 0.5}


@dataclass(frozen=True)
class _Panel:
    """The timed rows of one suite."""

    document: Document
    suite: str
    rows: list[Row]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row["contenders"]))

    @property
    def is_curve(self) -> bool:
        return self.suite in ("packed", "gated") and len({r["shape"][0] for r in self.rows}) > 1

    def ceiling(self, row: Row) -> float | None:
        """Return the least seconds in which the machine could do a row's work, if that is known."""
        rate = self.document.get("ceilings", {}).get("int8")
        if rate and self.suite in ("k10", "k100"):
            return float(2 * row["queries"] * math.prod(row["shape"]) / rate)
        return row.get("ceiling_seconds")


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench plot`` command."""
    parser.description = "Draw results that --json saved, with a panel for each file's first suite."
    parser.epilog = """examples:
  halftile bench plot matmul.json knn.json dbscan.json -o speed.png
  halftile bench plot knn.json --suite k100 few-columns -o knn.svg"""
    parser.set_defaults(run=main)
    parser.add_argument("files", nargs="+", type=Path, metavar="JSON", help="saved results")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help=".png, .svg or .pdf"
    )
    parser.add_argument("--suite", nargs="+", metavar="NAME", help="draw these suites instead")


def main(args: argparse.Namespace) -> int:
    """Draw the picture."""
    picture = Picture(args.output, args.files)
    documents = [_read(path) for path in args.files]
    timed = dict.fromkeys(suite for document in documents for suite in _timed(document))
    for suite in set(args.suite or ()) - timed.keys():
        raise CommandError(f"no suite {suite!r} was timed; these were: {', '.join(timed)}")
    try:
        draw(picture, documents, args.suite)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        files = " or ".join(map(str, args.files))
        raise CommandError(f"{files} has a missing or altered value ({error!r})") from error
    return 0


def draw(picture: Picture, documents: Sequence[Document], suites: Sequence[str] | None) -> None:
    """Draw and save the named suites of each run, or else its first."""
    panels = [
        _Panel(document, suite, rows)
        for document in documents
        for place, (suite, rows) in enumerate(_timed(document).items())
        if (suite in suites if suites else place == 0)
    ]
    if not panels:
        raise CommandError("there is nothing to draw: no suite that ran compares times")
    across, down = min(len(panels), _ACROSS), math.ceil(len(panels) / _ACROSS)
    bars = max(0 if p.is_curve else len(p.rows) * (len(p.names) + 2) for p in panels)
    is_small = bars < _SLOTS and not any(panel.is_curve for panel in panels)
    height = 3 if is_small else max(5, 1.6 + 0.15 * bars)
    with picture.drawing(max(4.6 * across, 7), down * height) as sheet:
        for place, panel in enumerate(panels, 1):
            axes, benchmark = sheet.add_subplot(down, across, place), panel.document["benchmark"]
            axes.set_title(_TITLES.get((benchmark, panel.suite), f"{benchmark}: {panel.suite}"))
            if panel.is_curve:
                _draw_curves(axes, panel)
            else:
                _draw_bars(axes, panel, 0 if is_small else _SLOTS)
        machines = dict.fromkeys(
            f"{d['cpu']} ({d['isa']}), {d['threads']} thread{'s' * (d['threads'] != 1)}"
            + (", quick run" if d["quick"] else "")
            for d in documents
        )
        sheet.supxlabel(f"{'; '.join(machines)}. Medians of interleaved turns.", fontsize=9)
    picture.save()


def _read(path: Path) -> Document:
    try:
        document: Document = json.loads(path.read_bytes())
        if document["format"] > 1:
            raise CommandError(f"{path} is in format {document['format']}; upgrade halftile")
        _timed(document)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise CommandError(f"{path} is not valid JSON: {first_line(error)}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise CommandError(f"{path} is not a file that `halftile bench --json` saved") from error
    return document


def _timed(document: Document) -> dict[str, list[Row]]:
    suites = defaultdict(list)
    for row in document["results"]:
        if any(outcome["seconds"] for outcome in row.get("contenders", {}).values()):
            suites[row["suite"]].append(row)
    return suites


def _seconds(row: Row, name: str) -> float | None:
    """Return a contender's time, or for one that was stopped, how long it was given."""
    outcome: dict[str, float | None] = row["contenders"].get(name, {})
    return outcome.get("first_call" if _was_stopped(row, name) else "seconds")


def _was_stopped(row: Row, name: str) -> bool:
    return bool(row["contenders"].get(name, {}).get("failure") == "stopped")


def _draw_curves(axes: Any, panel: _Panel) -> None:
    """Speed against the rows of x, as a mean over the layers that ran at every number of rows."""
    by_layer: dict[tuple[Any, ...], dict[int, Row]] = defaultdict(dict)
    for row in panel.rows:
        by_layer[row["work"], *row["shape"][1:]][row["shape"][0]] = row
    sizes = max((sorted(layer) for layer in by_layer.values()), key=len)
    layers = [layer for layer in by_layer.values() if all(m in layer for m in sizes)]

    def rates(name: str | None) -> list[float]:
        means = []
        for rows in ([layer[m] for layer in layers] for m in sizes):
            times = [_seconds(row, name) if name else panel.ceiling(row) for row in rows]
            each = [r["operations"] / t / 1e9 for r, t in zip(rows, times, strict=True) if t]
            means.append(geometric_mean(each) if len(each) == len(rows) else math.nan)
        return means

    axes.plot(sizes, rates(None), "--", color=INK, linewidth=1.2, label="ceiling")
    for name in panel.names:
        label, colour = _STYLES.get(name, (name, GREY))
        if any(_was_stopped(row, name) for layer in layers for row in layer.values()):
            label += " (at most)"
        if not all(map(math.isnan, values := rates(name))):
            width = 2.6 if name == "halftile" else 1.5
            axes.plot(sizes, values, "o-", color=colour, linewidth=width, markersize=4, label=label)
    axes.set_xscale("log")
    axes.set_xticks(sizes, map(str, sizes))
    axes.minorticks_off()
    mean = f", geometric mean of {len(layers)} layers" if len(layers) > 1 else ""
    axes.set(xlabel="rows of x", ylabel=f"GFLOP/s{mean}", ylim=(0, None))
    axes.grid()
    _add_legend(axes)


def _draw_bars(axes: Any, panel: _Panel, slots: int) -> None:
    """Each case's speeds as multiples of its best peer's, with the times beside them."""
    names, top, longest = panel.names, 0.0, 1.0
    peers = [name for name in names if not name.startswith("halftile")]
    for row in panel.rows:
        times = {name: seconds for name in names if (seconds := _seconds(row, name))}
        unit = min([t for name, t in times.items() if name in peers] or times.values())
        work = str(row.get("work", ""))
        if "operations" in row:
            work += f" {dimensions(*row['shape'])}"
        beside = {"textcoords": "offset points", "va": "center", "fontsize": 8.5}
        axes.annotate(work, (0, top), (3, 0), fontweight="bold", **beside)
        for y, name in enumerate(names, 1):
            label, colour = _STYLES.get(name, (name, GREY))
            speed = unit / times[name] if name in times else 0
            if name not in times:
                text = f"{label} {row['contenders'].get(name, {}).get('failure') or 'did not run'}"
            else:
                text = _duration(times[name])
                if _was_stopped(row, name):
                    axes.barh(top + y, speed, 0.8, fill=False, edgecolor=colour)
                    text = f"{label} stopped at {text}"
                else:
                    axes.barh(top + y, speed, 0.9, color=colour, label=label)
            if peers and name not in peers and speed:
                text = f"{speed:.1f}×, {text}"
            axes.annotate(text, (speed, top + y), (3, 0), bbox=_BACKING, **beside)
            longest = max(longest, 1.35 * speed)
        if ceiling := panel.ceiling(row):
            label = "ceiling" if "ceiling_seconds" in row else "ceiling: all pairs in int8"
            span = (top + 0.5, top + len(names) + 0.5)
            axes.vlines(unit / ceiling, *span, INK, "--", linewidth=1.2, label=label)
            longest = max(longest, 1.05 * unit / ceiling)
        top += len(names) + 1.6
    against = "the best peer's" if peers else "its own"
    axes.set(xlim=(0, longest), ylim=(max(top - 0.8, slots), -0.8), yticks=[])
    axes.set_xlabel(f"speed, as a multiple of {against}")
    axes.grid(axis="x")
    _add_legend(axes)


def _add_legend(axes: Any) -> None:
    handles, labels = axes.get_legend_handles_labels()
    entries = dict(zip(labels, handles, strict=True))
    labels = sorted(entries, key=lambda label: label.startswith("ceiling"))
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4}
    axes.legend([entries[label] for label in labels], labels, ncols=2, fontsize=9, **place)


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{figure(seconds)} s"
    return f"{figure(1e3 * seconds)} ms" if seconds >= 1e-3 else f"{figure(1e6 * seconds)} µs"
