"""The options of the commands that embed a file's texts."""

import argparse
from pathlib import Path

from halftile.cli.model_options import add_loading, add_prompting
from halftile.cli.search import options
from halftile.io.arguments import deferred
from halftile.search.inputs import METRICS

_TEXTS = "a .csv, .tsv, .jsonl or .parquet table, or a text on each line (.txt, or - for a pipe)"
_MODEL = "a Hugging Face name, or a folder"


def embed(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``embed`` command."""
    parser.description = (
        "Embed each text of a file with a sentence-transformers model. Parquet output keeps the\n"
        "texts and their names beside the vectors, and the search commands read it as it is."
    )
    parser.epilog = """examples:
  halftile embed lines.txt --model sentence-transformers/all-MiniLM-L6-v2 -o vectors.npy
  halftile embed posts.csv --model ./minilm --text-column body --id-column id -o posts.parquet"""
    parser.set_defaults(run=deferred("halftile.cli.embed:run"), decimal=None)
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help=_TEXTS)
    add("--model", required=True, metavar="NAME", help=_MODEL)
    add("-o", "--output", type=Path, required=True, metavar="FILE", help=".parquet or .npy")
    add(
        "--long-texts",
        choices=("truncate", "average"),
        default="truncate",
        help="cut a text at the model's limit, or average over all of it (truncate)",
    )
    add_prompting(parser)
    add_loading(parser)

    group = parser.add_argument_group("what to read")
    group.add_argument("--text-column", metavar="COLUMN", help="the column of texts (text)")
    options.add_labels(group)
    options.add_dialect(parser)


def dedupe(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``dedupe`` command."""
    parser.description = (
        "Write a file's own rows, without each one that lies within the radius of an earlier row\n"
        "that was kept. Without --radius, show what several radii would drop."
    )
    parser.epilog = """examples:
  halftile dedupe posts.csv --model sentence-transformers/all-MiniLM-L6-v2    # choose a radius
  halftile dedupe posts.csv --model ./minilm --radius 0.1 -o clean.csv --dropped dropped.csv
  halftile dedupe train.parquet --radius 0.1 --against test.parquet -o clean.parquet"""
    parser.set_defaults(run=deferred("halftile.cli.dedupe:run"))
    add = parser.add_argument
    add("data", type=Path, metavar="FILE", help=f"with --model, {_TEXTS}; else a file of vectors")
    add("--radius", type=options.finite, metavar="R", help="the greatest distance of a duplicate")
    add(
        "--metric",
        choices=[metric for metric in METRICS if metric != "dot"],
        help="default: cosine for texts and for the Parquet files of embed, else euclidean",
    )
    add(
        "--against",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="first drop the rows that are near one of this file's; may be repeated",
    )
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="the kept rows; a table may become .csv, .tsv, .jsonl or .parquet (standard output)",
    )
    add(
        "--dropped",
        type=Path,
        metavar="FILE",
        help="list each dropped row beside the one it repeats, in .csv, .tsv, .parquet or .npz",
    )

    group = parser.add_argument_group("to compare texts")
    group.add_argument("--model", metavar="NAME", help=_MODEL)
    group.add_argument("--text-column", metavar="COLUMN", help="the column of texts (text)")
    add_prompting(group)
    add_loading(group)
    options.add_reading(parser)
    group = options.add_query_reading(parser, "--against-", "the files of --against")
    group.add_argument("--against-text-column", metavar="COLUMN", help="their column of texts")
