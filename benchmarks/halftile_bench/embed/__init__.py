"""``halftile bench embed``: `Embedder` beside sentence-transformers, ONNX Runtime and OpenVINO."""

import argparse
from pathlib import Path

from halftile.io.arguments import deferred
from halftile_bench import options
from halftile_bench.embed.contenders import CONTENDERS

SUITES = ("accuracy", "definitions", "passages", "longest", "query", "start")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WORDNET = Path("/usr/share/wordnet/data.noun")


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench embed`` command."""
    parser.description = "Time halftile.models.Embedder and its peers, from strings to vectors."
    parser.epilog = """examples:
  halftile bench embed
  halftile bench embed sentence-transformers/all-mpnet-base-v2 --suite definitions query
  halftile bench embed answerdotai/ModernBERT-base --suite passages longest"""
    parser.set_defaults(run=deferred("halftile_bench.embed.command:main"))
    add_options(parser, MINILM, SUITES)


def add_options(parser: argparse.ArgumentParser, model: str, suites: tuple[str, ...]) -> None:
    parser.add_argument(
        "name",
        nargs="?",
        default=model,
        metavar="NAME",
        help="a model's Hugging Face name or folder (default: %(default)s)",
    )
    options.add_common(parser, suites, CONTENDERS)
    parser.add_argument(
        "--wordnet",
        type=Path,
        default=WORDNET,
        metavar="FILE",
        help="WordNet's nouns (default: %(default)s, from Debian's wordnet-base)",
    )
    parser.add_argument(
        "--cache",
        metavar="FOLDER",
        help="keep this model's converted files and float64 vectors here, between runs",
    )
