"""``halftile bench model``: a whole language model, accelerated and in plain PyTorch."""

import argparse

from halftile.io.arguments import deferred
from halftile_bench import options
from halftile_bench.model import sources
from halftile_bench.model.contenders import CONTENDERS

PROMPT_TOKENS = 256
NEW_TOKENS = 16
ERROR_TOKENS = 1024


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench model`` command."""
    parser.description = "Time a language model with halftile, and in PyTorch's float32 and BF16."
    parser.epilog = """examples:
  halftile bench model --quick
  halftile bench model openai-community/gpt2 --suite generation --plot gpt2.png"""
    parser.set_defaults(run=deferred("halftile_bench.model.command:main"))
    parser.add_argument(
        "name",
        nargs="?",
        metavar="NAME",
        help="a causal language model's Hugging Face name or folder, or a configuration with "
        f"random weights: {', '.join(sources.RANDOM)} (default: {sources.SMOLLM2}, and "
        "gemma3-tiny with --quick)",
    )
    options.add_common(parser, ["generation", "prompt"], CONTENDERS)
    for flag, default, what in (
        ("--prompt-tokens", PROMPT_TOKENS, "the length of the prompt"),
        ("--new-tokens", NEW_TOKENS, "the tokens generated in one turn"),
    ):
        help_text = f"{what} (default: {default})"
        parser.add_argument(
            flag, type=options.positive, default=default, metavar="N", help=help_text
        )
    parser.add_argument(
        "--error-tokens",
        type=options.positive,
        metavar="N",
        help=f"the tokens that the logits' error is pooled over (default: {ERROR_TOKENS}, and 32 "
        "with --quick)",
    )
