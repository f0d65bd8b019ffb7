"""The options of the commands that run a language model, or serve models."""

import argparse
import csv
import json
import re
from pathlib import Path
from typing import Any

from halftile.cli.model_options import add_loading
from halftile.cli.search import options
from halftile.io.arguments import deferred, positive

_GENERATE_EXAMPLES = """examples:
  halftile generate HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?"
  halftile generate HuggingFaceTB/SmolLM2-135M-Instruct --temperature 0.7
  halftile generate ./my-model --raw "Once upon a time" --quantize int8
  halftile generate ./my-model --input posts.csv --template 'Is this spam? {text}' \\
      --choices Yes,No -o labelled.csv"""
_SERVE_EXAMPLES = """examples:
  halftile serve HuggingFaceTB/SmolLM2-135M-Instruct sentence-transformers/all-MiniLM-L6-v2
  HALFTILE_API_KEY=$(cat key.txt) halftile serve ./my-model --host 0.0.0.0 --kv-cache 8GB"""

_JSON_BYTES = 8_000_000
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def generate(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``generate`` command."""
    parser.description = (
        "Stream a language model's answer to standard output, or answer each row of a file."
    )
    parser.epilog = _GENERATE_EXAMPLES
    parser.set_defaults(run=deferred("halftile.cli.generate:run"), decimal=None)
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
    add("--min-p", type=float, metavar="P", help="leave out tokens below P times the likeliest")
    add("--repetition-penalty", type=float, default=1.0, metavar="R", help="1 is none (1)")
    add("--presence-penalty", type=float, default=0.0, metavar="P", help="for a token in use (0)")
    add("--frequency-penalty", type=float, default=0.0, metavar="P", help="for each use (0)")
    add("--seed", type=int, metavar="N", help="makes sampling repeatable")
    add("--stop", action="append", metavar="TEXT", help="end before this text; may be repeated")
    add(
        "--no-speculate",
        dest="speculate",
        action="store_false",
        help="give the same answer more slowly, with less memory",
    )
    add(
        "--template-options",
        type=_json_object,
        metavar="JSON",
        help="variables for the chat template, such as '{\"enable_thinking\": false}'",
    )
    add_loading(parser)

    form = (
        parser.add_argument_group("the answer's form").add_mutually_exclusive_group().add_argument
    )
    form("--choices", type=_choices, metavar="A,B,C", help="one of these; quote one with a comma")
    form("--schema", type=_json_object, metavar="JSON", help="a JSON Schema, or a file with one")
    form("--regex", metavar="PATTERN", help="a match of this regular expression")

    add = parser.add_argument_group("from a file to a file").add_argument
    add("--input", type=Path, metavar="FILE", help="a .csv, .tsv, .jsonl, .parquet or .txt file")
    add("--template", metavar="TEXT", help="a row's prompt, with columns in braces ({text})")
    add("-o", "--output", type=Path, metavar="FILE", help="the rows, with their answers")
    options.add_dialect(parser)


def serve(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``serve`` command."""
    parser.description = "Serve language models, embedders and rerankers over OpenAI's HTTP API."
    parser.epilog = _SERVE_EXAMPLES
    parser.set_defaults(run=deferred("halftile.cli.serve:run"))
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="a Hugging Face name, or a folder")
    add("--host", default="127.0.0.1", help="any but loopback needs a key (127.0.0.1)")
    add("--port", type=_port, default=8000, help="0 takes a free one (8000)")
    add(
        "--api-key",
        action="append",
        metavar="KEY",
        help="a key that clients must send; may be repeated (those in HALFTILE_API_KEY)",
    )
    add("--kv-cache", type=_size, default="2GB", metavar="SIZE", help="for each model (2GB)")
    add("--max-body", type=_size, metavar="SIZE", help="the largest request (8MB)")
    add("--max-queue", type=positive, metavar="N", help="requests that may run or wait (256)")
    add_loading(parser)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, got {text!r}")
    return int(text)


def _size(text: str) -> int:
    """Parse a number of bytes.

    Examples
    --------
    >>> _size("1.5GB"), _size("2 KiB"), _size("100")
    (1500000000, 2048, 100)
    """
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]i?|)b?", text.lower())
    if not found or not (size := round(float(found[1]) * _UNITS[found[2]])):
        raise argparse.ArgumentTypeError(f"expected a size such as 500MB or 2GiB, got {text!r}")
    return size


def _choices(text: str) -> list[str]:
    """Parse a list that is written like a line of CSV.

    Examples
    --------
    >>> _choices('yes, no, "yes, but"')
    ['yes', 'no', 'yes, but']
    """
    lines = csv.reader(text.splitlines(), skipinitialspace=True)
    choices = [choice.strip() for line in lines for choice in line]
    if len(choices) < 2 or "" in choices or len(set(choices)) < len(choices):
        raise argparse.ArgumentTypeError(f"expected two or more different choices, got {text!r}")
    return choices


def _json_object(text: str) -> dict[str, Any]:
    """Parse a JSON object, or the file that holds one."""
    try:
        if text.lstrip().startswith("{"):
            value = json.loads(text)
        else:
            with open(text, "rb") as file:
                content = file.read(_JSON_BYTES + 1)
            if len(content) > _JSON_BYTES:
                raise argparse.ArgumentTypeError(f"{text} has more than {_JSON_BYTES:,} bytes")
            value = json.loads(content)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {text}: {error.strerror}") from error
    except (RecursionError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{text!r:.60} is not JSON: {error}") from error
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(f"{text} must hold a JSON object")
    return value
