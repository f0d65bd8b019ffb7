"""The ``halftile`` command."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

import halftile as ht
from halftile.cli.commands import add_commands
from halftile.cli.errors import CommandError

_COMMANDS = {
    "info": ("info", "show the CPU, its kernels and the settings"),
    "check": ("check", "run every usable kernel against a reference"),
    "tune": ("tune", "tune shapes or a model's weights ahead of time"),
    "bench": ("bench", "time halftile beside the installed peers"),
}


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
    args = _parser().parse_args(argv)
    try:
        _check_settings()
        status: int = args.run(args)
        sys.stdout.flush()
    except CommandError as error:
        print(f"halftile: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("halftile: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has left, as `head` does. Python flushes once more at exit, so give it a sink.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="halftile",
        description="Low-precision matrix multiplication and exact neighbour search on the CPU.",
    )
    parser.add_argument("--version", action="version", version=f"halftile {ht.__version__}")
    add_commands(parser, "command", _COMMANDS)
    return parser


def _check_settings() -> None:
    """Report a bad ``HALFTILE_*`` variable before any work starts."""
    try:
        ht.get_config()
    except ValueError as error:
        raise CommandError(str(error)) from error
