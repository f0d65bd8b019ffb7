"""``halftile dbscan``: a file's clusters, or the radius with which to look for them."""

import argparse
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from halftile.cli.commands import positive
from halftile.cli.errors import CommandError
from halftile.cli.messages import counted, say
from halftile.cli.plots import clusters, k_distance
from halftile.cli.plots.picture import Picture
from halftile.cli.readers.vectors import Vectors
from halftile.cli.search import options, results, sizes
from halftile.cli.writers import Destination
from halftile.search.dbscan import dbscan
from halftile.search.inputs import METRICS


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``dbscan`` command."""
    parser.description = (
        "Cluster rows by density, with scikit-learn's labels. The result has the columns row,\n"
        "cluster (-1 is noise) and core. Without --eps, draw the k-distance curve and print a\n"
        "suggested value."
    )
    parser.epilog = """examples:
  halftile dbscan points.csv --plot curve.png           # suggest an eps
  halftile dbscan points.csv --eps 0.3 --plot clusters.png -o clusters.csv
  halftile dbscan docs.parquet --id-column url --metric cosine --eps 0.1 --min-samples 10"""
    parser.set_defaults(run=run)
    options.add_data(parser, [metric for metric in METRICS if metric != "dot"])
    parser.add_argument(
        "--eps", type=options.finite, metavar="E", help="the radius of a neighbourhood"
    )
    parser.add_argument(
        "--min-samples",
        type=positive,
        default=5,
        metavar="N",
        help="the rows within eps that make a core row, itself included (default: 5)",
    )
    options.add_output(parser)
    parser.add_argument(
        "--plot",
        nargs="?",
        const="",
        metavar="FILE",
        help="draw to a .png, .svg or .pdf file (default: NAME-clusters.png, or without --eps "
        "NAME-k-distance.png)",
    )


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
        _suggest(options.read_data(args), args, picture)
        return 0

    options.check_radius("--eps", args.eps, args.metric)
    destination = Destination(args.output, [args.data])
    data = options.read_data(args)
    sizes.check_filter(data)
    with options.naming_files(data):
        found = dbscan(data.rows, args.eps, args.min_samples, metric=args.metric)
    noise = int(np.count_nonzero(found.labels < 0))
    summary = f"{counted(int(found.labels.max()) + 1, 'cluster')}, {counted(noise, 'row')} of noise"
    say(f"Found {summary}")
    with ExitStack() as stack:
        if picture is not None:
            title = f"{data.path.name}: {summary} at eps = {args.eps:g}"
            with picture.drawing(8, 6) as figure:
                clusters.draw(figure, data, found.labels, args.metric, title)
            # Both files are replaced or neither, but a reader that leaves early costs no picture.
            stack.enter_context(picture.saving())
            if destination.path is None:
                stack.close()
        destination.write(results.of_clusters(found, data.names))
    return 0


def _suggest(data: Vectors, args: argparse.Namespace, picture: Picture | None) -> None:
    k = max(args.min_samples - 1, 1)
    if len(data.rows) <= k:
        raise CommandError(
            f"{data.path} has {counted(len(data.rows), 'row')}, too few to suggest an eps for "
            f"--min-samples {args.min_samples}"
        )
    with options.naming_files(data):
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
