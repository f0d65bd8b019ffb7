"""``halftile bench generate``: `LanguageModel` beside llama.cpp and transformers."""

import argparse

from halftile.io.arguments import deferred
from halftile_bench import options
from halftile_bench.generate.contenders import CONTENDERS
from halftile_bench.model import sources

SUITES = ("divergence", "chat", "context", "prompt", "batch", "start")


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench generate`` command."""
    parser.description = "Time halftile.models.LanguageModel beside llama.cpp and transformers."
    parser.epilog = """examples:
  halftile bench generate --quick
  halftile bench generate gemma3-1b --suite chat prompt

Build llama.cpp for this CPU first: pip install --no-binary llama-cpp-python llama-cpp-python"""
    parser.set_defaults(run=deferred("halftile_bench.generate.command:main"))
    parser.add_argument(
        "name",
        nargs="?",
        metavar="NAME",
        help="a language model's Hugging Face name or folder, or a configuration with random "
        f"weights: {', '.join(sources.RANDOM)} (default: {sources.SMOLLM2}, and gemma3-tiny with "
        "--quick)",
    )
    options.add_common(parser, SUITES, CONTENDERS)
    parser.add_argument(
        "--new-tokens", type=options.positive, metavar="N", help="the most tokens in an answer"
    )
    parser.add_argument(
        "--gguf", metavar="FOLDER", help="keep this model's files for llama.cpp here, between runs"
    )
