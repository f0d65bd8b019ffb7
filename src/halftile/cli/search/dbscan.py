"""``halftile dbscan``: a file's clusters, or the radius with which to look for them."""

import argparse

from halftile.cli.plots import k_distance
from halftile.cli.search import clustering, inputs, results, sizes
from halftile.io.errors import CommandError
from halftile.io.messages import counted, say
from halftile.io.picture import Picture
from halftile.io.readers.vectors import Vectors
from halftile.search.dbscan import dbscan


def run(args: argparse.Namespace) -> int:
    """Cluster and write the result, or suggest an ``eps``."""
    if args.eps is None:
        if args.output is not None:
            raise CommandError("-o needs --eps; leave out both to get a suggested value")
        picture = clustering.picture_of(args, "k-distance")
        _suggest(inputs.read_data(args), args, picture)
        return 0

    inputs.check_radius("--eps", args.eps, args.metric)
    outputs = clustering.Outputs(args)
    data = inputs.read_data(args)
    sizes.check_filter(data)
    with inputs.naming_files(args.metric, data):
        found = dbscan(data.rows, args.eps, args.min_samples, metric=args.metric)
    summary = clustering.summarise(
        found.labels,
        if_merged="a smaller --eps or a larger --min-samples",
        if_noisy="a larger --eps or a smaller --min-samples",
    )
    result = results.of_clusters(found._asdict(), {"core": found.core.view("i1")}, data.labels)
    outputs.write(data, found.labels, f"{summary} at eps = {args.eps:g}", result)
    return 0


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
