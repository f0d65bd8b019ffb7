"""The options that the commands which run a model share."""

import argparse

from halftile.io.arguments import OnOrOff, positive


def add_loading(parser: argparse._ActionsContainer) -> None:
    """Add the arguments of a model's ``load``."""
    add = parser.add_argument
    add("--dtype", choices=("float32", "bfloat16"), help="of the arithmetic (the checkpoint's)")
    add("--quantize", choices=("int8",), help="round the weights to 8 bits, which is lossy")
    add("--revision", metavar="REVISION", help="a branch, tag or commit on the Hub")


def add_prompting(parser: argparse._ActionsContainer) -> None:
    """Add the arguments of `Embedder.encode`."""
    add = parser.add_argument
    add("--prompt", metavar="TEXT", help="put this before each text")
    add("--prompt-name", metavar="NAME", help="use one of the model's own prompts, such as query")
    add("--normalize", action=OnOrOff, help="scale the vectors to length 1 (as the model says)")
    add("--truncate-dim", type=positive, metavar="N", help="keep each vector's first N values")
