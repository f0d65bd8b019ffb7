"""``halftile bench scaling``: how evenly a model's step would be shared among many cores."""

import argparse

from halftile.io.arguments import deferred
from halftile_bench import options


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench scaling`` command."""
    parser.description = "Count how evenly a model's step is shared among 8, 32 and 64 threads."
    run = deferred("halftile_bench.scaling.command:main")
    parser.set_defaults(run=run, plot=None, patience=None, contenders=None)
    options.add_basic(parser, ["gemma", "minilm"])
