"""``halftile dedupe``: a file's own rows, without those that repeat a kept one or a test set's."""

import argparse
import os
from contextlib import ExitStack

import numpy as np

from halftile.cli.dedupe import reports, sources
from halftile.cli.dedupe.matches import find_matches
from halftile.cli.search import inputs
from halftile.io.errors import CommandError
from halftile.io.messages import counted, say
from halftile.io.writers import Destination

_FOR_TEXTS = (
    *("text_column", "against_text_column", "dtype", "quantize", "revision"),
    *("prompt", "prompt_name", "normalize", "truncate_dim"),
)
_FOR_VECTORS = ("columns", "key", "decimal", "against_columns", "against_key")


def run(args: argparse.Namespace) -> int:
    """Write the rows to keep, or without a radius show what several would drop."""
    _check_options(args)
    dropped = args.dropped and Destination(args.dropped, [args.data, *args.against])
    with ExitStack() as stack:
        files = (sources.VectorFiles if args.model is None else sources.TextFiles)(args, stack)
        write = None if args.radius is None else files.writer()
        metric = args.metric or files.usual_metric
        parts = files.parts(metric)
        if write is None:
            reports.print_radii(parts, metric)
            return 0

        matches = find_matches(parts, args.radius, metric)
        counts = np.bincount(matches.parts[matches.is_dropped], minlength=len(parts))
        total, (own, *others) = len(parts[0].vectors), counts.tolist()
        near = [f"{n:,} near {part.path}" for n, part in zip(others, parts[1:], strict=True)]
        say(
            f"Keeping {total - counts.sum():,} of {counted(total, 'row')} at a {metric} radius of "
            f"{args.radius:g}; dropping {' and '.join([*near, counted(own, 'duplicate')])}"
        )
        if dropped:
            dropped.write(reports.of_dropped(parts, matches))
        write(~matches.is_dropped)
    return 0


def _check_options(args: argparse.Namespace) -> None:
    for name in _FOR_TEXTS if args.model is None else _FOR_VECTORS:
        if getattr(args, name) is not None:
            why = "needs --model" if args.model is None else "is for a file of vectors, not --model"
            raise CommandError(f"--{name.replace('_', '-')} {why}")
    inputs.check_degrees(args, args.metric or ("cosine" if args.model else "euclidean"))
    if args.radius is None:
        if args.output is not None or args.dropped is not None:
            option = "--dropped" if args.output is None else "-o"
            raise CommandError(
                f"{option} needs --radius; leave it out to see what several would do"
            )
        return
    inputs.check_radius("--radius", args.radius, "euclidean")
    if args.dropped is not None:
        paths = (args.output or "-", args.dropped)
        if len({os.path.realpath("/dev/stdout" if str(p) == "-" else p) for p in paths}) == 1:
            raise CommandError("-o and --dropped name the same file")
