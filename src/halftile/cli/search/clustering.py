"""What the clustering commands share: their summary, their picture and their writing."""

import argparse
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from halftile.arrays import Array
from halftile.cli.plots import clusters
from halftile.io.messages import counted, say
from halftile.io.picture import Picture
from halftile.io.readers.vectors import Vectors
from halftile.io.writers import Destination, Result


def picture_of(args: argparse.Namespace, subject: str = "clusters") -> Picture | None:
    """Return the picture that ``--plot`` asks for."""
    if args.plot is None:
        return None
    stem = "stdin" if str(args.data) == "-" else args.data.stem
    return Picture(Path(args.plot or f"{stem}-{subject}.png"), [args.data])


def summarise(labels: Array, if_merged: str = "", if_noisy: str = "") -> str:
    """Say what was found, and any advice that applies. Return the counts in words."""
    noise, *sizes = np.bincount(labels + 1).tolist()
    summary = counted(len(sizes) - sizes.count(0), "cluster")
    if if_noisy:
        summary += f", {counted(noise, 'row')} of noise"
    largest = max(sizes, default=0)
    share = f"; the largest cluster has {largest / len(labels):.0%} of the rows" if sizes else ""
    say(f"Found {summary}{share}")
    if if_merged and 2 * largest > len(labels):
        say(f"Most of the rows are in one cluster. If you expected several, try {if_merged}.")
    elif 2 * noise > len(labels):
        say(f"Most of the rows are noise. Try {if_noisy}.")
    return summary


class Outputs:
    """The result's destination and any picture. Making one checks that they can be written."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._picture, self._metric = picture_of(args), args.metric
        self._destination = Destination(args.output, [args.data])

    def write(self, data: Vectors, labels: Array, summary: str, result: Result) -> None:
        """Replace both files or neither, but a reader that leaves early costs no picture."""
        with ExitStack() as stack:
            if self._picture is not None:
                with self._picture.drawing(8, 6) as figure:
                    title = f"{data.path.name}: {summary}"
                    clusters.draw(figure, data, labels, self._metric, title)
                stack.enter_context(self._picture.saving())
                if self._destination.path is None:
                    stack.close()
            self._destination.write(result)
