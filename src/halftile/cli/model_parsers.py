"""The options of the commands that run a language model."""

import argparse

from halftile.cli.model_options import add_loading
from halftile.io.arguments import deferred, positive

_GENERATE_EXAMPLES = """examples:
  halftile generate HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?"
  halftile generate HuggingFaceTB/SmolLM2-135M-Instruct --temperature 0.7
  halftile generate ./my-model --raw "Once upon a time" --quantize int8"""


def generate(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``generate`` command."""
    parser.description = "Stream a language model's answer to standard output."
    parser.epilog = _GENERATE_EXAMPLES
    parser.set_defaults(run=deferred("halftile.cli.generate:run"))
    add = parser.add_argument
    add("model", metavar="MODEL", help="a Hugging Face name, or a folder")
    add(
        "prompt",
        nargs="?",
        metavar="PROMPT",
        help="without one, standard input is the prompt, or on a terminal a chat begins",
    )
    form = parser.add_mutually_exclusive_group().add_argument
    form("--system", metavar="TEXT", help="a system message, to come before the prompt")
    form("--raw", action="store_true", help="continue the prompt as it is, with no chat template")
    add("-n", "--max-new-tokens", type=positive, default=256, metavar="N", help="(256)")
    add("--min-new-tokens", type=int, default=0, metavar="N", help="(0)")
    add("--temperature", type=float, default=0.0, metavar="T", help="0 is greedy (0)")
    add("--top-k", type=positive, metavar="K", help="sample among the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="sample among the likeliest that sum to P")
    add("--repetition-penalty", type=float, default=1.0, metavar="R", help="1 is none (1)")
    add("--seed", type=int, metavar="N", help="makes sampling repeatable")
    add("--stop", action="append", metavar="TEXT", help="end before this text; may be repeated")
    add(
        "--no-speculate",
        dest="speculate",
        action="store_false",
        help="give the same answer more slowly, with less memory",
    )
    add_loading(parser)
