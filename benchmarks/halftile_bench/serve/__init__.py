"""``halftile bench serve``: the server under many clients, beside the library and its peers."""

import argparse

from halftile.io.arguments import deferred
from halftile_bench import options
from halftile_bench.generate import PEERS_HELP, add_generation_options
from halftile_bench.model.sources import SMOLLM2
from halftile_bench.serve.contenders import CONTENDERS

SUITES = ("sixteen", "one", "pause", "prefix", "schema", "embed", "soak")

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench serve`` command."""
    parser.description = (
        "Time halftile serve from clients on this machine, which share its cores.\n"
        "It downloads the two models unless they are folders, with --quick too."
    )
    parser.epilog = f"""examples:
  halftile bench serve --quick
  halftile bench serve HuggingFaceTB/SmolLM2-360M-Instruct --suite sixteen pause

{PEERS_HELP}"""
    parser.set_defaults(run=deferred("halftile_bench.serve.command:main"))
    add = parser.add_argument
    add("name", nargs="?", default=SMOLLM2, metavar="NAME", help=f"a chat model ({SMOLLM2})")
    add("--embedder", default=_MINILM, metavar="NAME", help=f"an embedding model ({_MINILM})")
    options.add_common(parser, SUITES, CONTENDERS)
    add_generation_options(parser)
