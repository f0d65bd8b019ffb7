"""``halftile hdbscan``: a file's clusters, whatever their densities."""

import argparse

from halftile.cli.search import clustering, inputs, results, sizes
from halftile.io.errors import CommandError
from halftile.io.messages import counted
from halftile.search import hdbscan


def run(args: argparse.Namespace) -> int:
    """Cluster and write the result."""
    if args.min_cluster_size < 2:
        raise CommandError("--min-cluster-size is 1; a cluster has at least 2 rows")
    inputs.check_radius("--epsilon", args.epsilon, args.metric)
    outputs = clustering.Outputs(args)
    data = inputs.read_data(args)
    count, samples = len(data.rows), args.min_samples or args.min_cluster_size
    option = "--min-samples" if args.min_samples else "--min-cluster-size"
    if count < max(samples, 2):
        needs = f"{option} {samples:,}" if samples > 1 else "a cluster"
        raise CommandError(f"{data.path} has {counted(count, 'row')}, too few for {needs}")
    sizes.check_filter(data)
    sizes.require_neighbors(samples, count, "rows", "set a lower --min-samples")

    with inputs.naming_files(args.metric, data):
        merges = hdbscan.single_linkage(data.rows, samples, metric=args.metric)
    found = hdbscan.CondensedTree(
        merges,
        args.min_cluster_size,
        method=args.selection,
        allow_single_cluster=args.allow_single_cluster,
        epsilon=args.epsilon,
    ).clusters()
    summary = clustering.summarise(
        found.labels,
        if_merged="--selection leaf" if args.selection == "eom" else "a smaller --min-cluster-size",
        if_noisy="a smaller --min-samples",
    )
    columns = {"probability": found.probabilities}
    result = results.of_clusters(found._asdict(), columns, data.labels)
    outputs.write(data, found.labels, summary, result)
    return 0
