"""The ``halftile`` command."""

import argparse
import errno
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import distribution
from typing import TextIO

import halftile as ht
from halftile.io.arguments import add_commands
from halftile.io.errors import CommandError
from halftile.io.messages import say
from halftile.system import NotEnoughMemory

_COMMANDS = {
    "knn": ("search.parsers:knn", "find each row's nearest neighbours"),
    "dbscan": ("search.parsers:dbscan", "cluster rows by density"),
    "hdbscan": ("search.parsers:hdbscan", "cluster rows by density, with no radius to choose"),
    "kmeans": ("search.parsers:kmeans", "cluster rows around k centres"),
    "pairs": ("search.parsers:pairs", "find all pairs of close rows, such as duplicates"),
    "index": ("search.index_parsers:index", "save rows as an index, and search it"),
    "dedupe": ("text_parsers:dedupe", "drop the duplicates from a file of texts or vectors"),
    "embed": ("text_parsers:embed", "turn a file's texts into vectors"),
    "generate": ("model_parsers:generate", "answer a prompt with a language model, or chat"),
    "serve": ("model_parsers:serve", "serve models over OpenAI's HTTP API"),
    "info": ("parsers:info", "show the CPU, its kernels and the settings"),
    "check": ("parsers:check", "run every usable kernel against a reference"),
    "tune": ("parsers:tune", "tune shapes or a model's weights ahead of time"),
}
# The benchmarks are a package above the library, and plug their command in by an entry point.
_PLUGINS = {"bench": "time halftile beside the installed peers"}

_EXAMPLES = """examples:
  halftile knn items.csv --id-column name -k 5
  halftile dbscan points.npy --eps 0.3 --plot clusters.png
  halftile dedupe posts.csv --model sentence-transformers/all-MiniLM-L6-v2 --radius 0.1 -o clean.csv
  halftile index build items.npy -o items.index
  halftile embed posts.csv --model sentence-transformers/all-MiniLM-L6-v2 -o posts.parquet
  halftile generate HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?"
  halftile bench knn --quick

`halftile COMMAND --help` has a command's options."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments, without the program's name. By default, those of this process.

    Returns
    -------
    int
        The exit status.
    """
    if sys.stdout is None:
        return _fail("standard output is closed; send it to /dev/null instead")
    _buffer_output()
    try:
        try:
            args = _parser().parse_args(argv)
            _check_settings()
            status: int = args.run(args)
        finally:
            sys.stdout.flush()
    except (CommandError, ImportError, NotEnoughMemory) as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("out of memory; use fewer rows, or ask for a smaller result")
    except KeyboardInterrupt:
        say("halftile: interrupted")
        return 128 + signal.SIGINT
    except BrokenPipeError:  # The reader has left, as `head` does.
        _discard(sys.stdout, sys.stderr)
        return 128 + signal.SIGPIPE
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _discard(sys.stdout)
        return _fail(f"cannot write the output: {error.strerror}")
    return status


def _buffer_output() -> None:
    """Under ``PYTHONUNBUFFERED``, Python would not notice a write that a full disk cuts short."""
    out = sys.__stdout__
    if out is not None and out is sys.stdout and isinstance(out.buffer, io.FileIO):
        buffer = io.BufferedWriter(io.FileIO(out.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(buffer, out.encoding, out.errors, line_buffering=True)


def _fail(message: str) -> int:
    say(f"halftile: error: {message}")
    return 1


def _discard(*streams: TextIO) -> None:
    """Python flushes once more at exit, so give a stream that cannot be written a sink."""
    for stream in streams:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="halftile",
        description="Language models, embeddings and exact neighbour search on the CPU.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"halftile {ht.__version__}")
    own = {name: (f"{__name__}.{where}", text) for name, (where, text) in _COMMANDS.items()}
    points = distribution("halftile").entry_points.select(group="halftile.commands")
    plugins = {point.name: (point.value, _PLUGINS[point.name]) for point in points}
    add_commands(parser, "command", own | plugins)
    return parser


def _check_settings() -> None:
    """Report a bad ``HALFTILE_*`` variable before any work starts."""
    try:
        ht.get_config()
    except ValueError as error:
        raise CommandError(str(error)) from error
