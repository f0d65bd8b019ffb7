"""The options of the commands that run a model."""

import argparse
from pathlib import Path

from halftile.cli.search import options
from halftile.io.arguments import OnOrOff, deferred, positive

_GENERATE_EXAMPLES = """examples:
  halftile generate HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?"
  halftile generate HuggingFaceTB/SmolLM2-135M-Instruct --temperature 0.7
  halftile generate ./my-model --raw "Once upon a time" --quantize int8"""
_EMBED_EXAMPLES = """examples:
  halftile embed lines.txt --model sentence-transformers/all-MiniLM-L6-v2 -o vectors.npy
  halftile embed posts.csv --model ./minilm --text-column body --id-column id -o posts.parquet"""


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
    _add_loading(parser)


def embed(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``embed`` command."""
    parser.description = (
        "Embed each text of a file with a sentence-transformers model. Parquet output keeps the\n"
        "texts and their names beside the vectors, and the search commands read it as it is."
    )
    parser.epilog = _EMBED_EXAMPLES
    parser.set_defaults(run=deferred("halftile.cli.embed:run"), decimal=None)
    add = parser.add_argument
    add(
        "file",
        type=Path,
        metavar="FILE",
        help="a text on each line (.txt, or - for standard input), or a .csv, .tsv, .jsonl or "
        ".parquet table",
    )
    add("--model", required=True, metavar="NAME", help="a Hugging Face name, or a folder")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help=".parquet or .npy")
    add("--prompt", metavar="TEXT", help="put this before each text")
    add("--prompt-name", metavar="NAME", help="use one of the model's own prompts, such as query")
    add("--normalize", action=OnOrOff, help="scale the vectors to length 1 (as the model says)")
    add("--truncate-dim", type=positive, metavar="N", help="keep each vector's first N values")
    _add_loading(parser)

    group = parser.add_argument_group("what to read")
    group.add_argument("--text-column", metavar="COLUMN", help="the column of texts (text)")
    options.add_labels(group)
    options.add_dialect(parser)


def _add_loading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--dtype", choices=("float32", "bfloat16"), help="of the arithmetic (the checkpoint's)")
    add("--quantize", choices=("int8",), help="round the weights to 8 bits, which is lossy")
    add("--revision", metavar="REVISION", help="a branch, tag or commit on the Hub")
