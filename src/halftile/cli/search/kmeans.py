"""``halftile kmeans``: a file's rows in a given number of clusters."""

import argparse

import numpy as np

from halftile.cli.plots.clusters import unit_rows
from halftile.cli.search import clustering, inputs, results, sizes
from halftile.io.errors import CommandError
from halftile.io.messages import counted, say
from halftile.search import kmeans

_TOLERANCE = 1e-4  # scikit-learn's


def run(args: argparse.Namespace) -> int:
    """Cluster and write the result."""
    if not 0 <= args.seed < 2**32:
        raise CommandError(f"--seed is {args.seed}; it must be from 0 to {2**32 - 1}")
    outputs = clustering.Outputs(args)
    data = inputs.read_data(args)
    rows, dtype = data.rows, kmeans.centre_dtype(data.rows.dtype)
    if args.k > len(rows):
        raise CommandError(f"-k is {args.k:,}, but {data.path} has {counted(len(rows), 'row')}")
    sizes.check_filter(data)
    if args.metric == "cosine":
        data.check_values(args.metric)
        rows = unit_rows(rows.astype(dtype, copy=False))

    random = np.random.RandomState(args.seed)
    with inputs.naming_files(args.metric, data), kmeans.coded(rows, args.k) as coded:
        found = coded.cluster(
            lambda: coded.rows[coded.seeds(args.k, random)].astype(dtype),
            args.n_init,
            args.max_iter,
            _TOLERANCE,
        )
        distances = np.sqrt(coded.costs(found.centres, found.labels))
    summary = clustering.summarise(found.labels)
    say(f"The inertia is {found.inertia:.6g} after {counted(found.iterations, 'iteration')}")
    if found.iterations == args.max_iter:
        say("The centres may still be moving. Try a larger --max-iter.")
    arrays = {"labels": found.labels, "distances": distances, "centers": found.centres}
    result = results.of_clusters(arrays, {"distance": distances}, data.labels)
    outputs.write(data, found.labels, summary, result)
    return 0
