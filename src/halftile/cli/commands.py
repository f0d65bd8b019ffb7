"""Subcommands that are imported only when they are named, so that ``--help`` is instant."""

import argparse
import importlib
from collections.abc import Mapping
from typing import Any


class LazyParser(argparse.ArgumentParser):
    """A parser that its module's ``configure`` fills in when there are arguments to parse."""

    def __init__(self, *, module: str | None = None, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        self._module = module

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        module, self._module = self._module, None
        if module:
            importlib.import_module(module).configure(self)
        return super().parse_known_args(args, namespace)


def positive(text: str) -> int:
    """Parse a whole number above zero."""
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def add_commands(
    parser: argparse.ArgumentParser, kind: str, commands: Mapping[str, tuple[str, str]]
) -> None:
    """Add subcommands, given by name as their module under `halftile.cli` and a line of help."""
    subparsers = parser.add_subparsers(
        title=f"{kind}s", metavar=kind.upper(), required=True, parser_class=LazyParser
    )
    for name, (module, summary) in commands.items():
        subparsers.add_parser(name, help=summary, module=f"halftile.cli.{module}")
