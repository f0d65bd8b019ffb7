"""``halftile dbscan``: a file's clusters, or the radius with which to look for them."""

import argparse
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from halftile.arrays import Array
from halftile.cli.errors import CommandError
from halftile.cli.messages import counted, say
from halftile.cli.plots import clusters, k_distance
from halftile.cli.plots.picture import Picture
from halftile.cli.readers.vectors import Vectors
from halftile.cli.search import inputs, results, sizes
from halftile.cli.writers import Destination
from halftile.search.dbscan import dbscan


def run(args: argparse.Namespace) -> int:
    """Cluster and write the result, or suggest an ``eps``."""
    picture = None
    if args.plot is not None:
        stem = "stdin" if str(args.data) == "-" else args.data.stem
        usual = f"{stem}-{'k-distance' if args.eps is None else 'clusters'}.png"
        picture = Picture(Path(args.plot or usual), [args.data])
    if args.eps is None:
        if args.output is not None:
            raise CommandError("-o needs --eps; leave out both to get a suggested value")
        _suggest(inputs.read_data(args), args, picture)
        return 0

    inputs.check_radius("--eps", args.eps, args.metric)
    destination = Destination(args.output, [args.data])
    data = inputs.read_data(args)
    sizes.check_filter(data)
    with inputs.naming_files(args.metric, data):
        found = dbscan(data.rows, args.eps, args.min_samples, metric=args.metric)
    summary = _summarise(found.labels)
    with ExitStack() as stack:
        if picture is not None:
            title = f"{data.path.name}: {summary} at eps = {args.eps:g}"
            with picture.drawing(8, 6) as figure:
                clusters.draw(figure, data, found.labels, args.metric, title)
            # Both files are replaced or neither, but a reader that leaves early costs no picture.
            stack.enter_context(picture.saving())
            if destination.path is None:
                stack.close()
        destination.write(results.of_clusters(found, data.labels))
    return 0


def _summarise(labels: Array) -> str:
    """Say what was found, and what to try if ``eps`` looks wrong. Return the counts in words."""
    noise, *clusters = np.bincount(labels + 1).tolist()
    summary = f"{counted(len(clusters), 'cluster')}, {counted(noise, 'row')} of noise"
    largest = max(clusters, default=0)
    share = f"; the largest cluster has {largest / len(labels):.0%} of the rows" if clusters else ""
    say(f"Found {summary}{share}")
    if 2 * largest > len(labels):
        say(
            "Most of the rows are in one cluster. If you expected several, try a smaller --eps or "
            "a larger --min-samples."
        )
    elif 2 * noise > len(labels):
        say("Most of the rows are noise. Try a larger --eps or a smaller --min-samples.")
    return summary


def _suggest(data: Vectors, args: argparse.Namespace, picture: Picture | None) -> None:
    k = max(args.min_samples - 1, 1)
    if len(data.rows) <= k:
        raise CommandError(
            f"{data.path} has {counted(len(data.rows), 'row')}, too few to suggest an eps for "
            f"--min-samples {args.min_samples}"
        )
    with inputs.naming_files(args.metric, data):
        curve = k_distance.measure(data, k, args.metric)
    if picture is None:
        say(k_distance.as_text(curve))
    else:
        with picture.drawing(8, 5) as figure:
            k_distance.draw(figure, curve, data.path.name)
        picture.save()
    say(
        f"Try --eps {curve.eps:g}, at the curve's knee: {curve.share:.0%} of the rows would be core"
    )
    print(f"{curve.eps:g}")
