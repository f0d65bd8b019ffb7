"""Parse arguments. A subcommand is imported only when named, so that none waits for the others."""

import argparse
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from halftile.io.messages import say


class _Store(argparse.Action):
    """Keeps an option's last value, as argparse does, but says so if it replaces another."""

    _is_given = False

    def __call__(self, parser: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        if self._is_given and values != getattr(namespace, self.dest):
            say(f"halftile: warning: {option} overrides an earlier {'/'.join(self.option_strings)}")
        self._is_given = True
        setattr(namespace, self.dest, values)


class OnOrOff(_Store, argparse.BooleanOptionalAction):
    """A flag and its ``--no-`` form."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        super().__call__(parser, namespace, not str(option).startswith("--no-"), option)


class LazyParser(argparse.ArgumentParser):
    """A parser that a function, given by name, fills in when there are arguments to parse."""

    def __init__(self, *, configure: str | None = None, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        self.register("action", None, _Store)
        self._configure = configure

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        configure, self._configure = self._configure, None
        if configure:
            deferred(configure)(self)
        return super().parse_known_args(args, namespace)


def deferred(name: str) -> Callable[[Any], Any]:
    """Return the function ``module:function``, to be imported when called."""
    return lambda argument: pkgutil.resolve_name(name)(argument)


def positive(text: str) -> int:
    """Parse a whole number above zero."""
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def add_commands(
    parser: argparse.ArgumentParser, kind: str, commands: Mapping[str, tuple[str, str]]
) -> None:
    """Add subcommands, given by name as what configures them and a line of help.

    The first is a module that has a ``configure``, or ``module:function``.
    """
    subparsers = parser.add_subparsers(
        title=f"{kind}s", metavar=kind.upper(), required=True, parser_class=LazyParser
    )
    for name, (source, summary) in commands.items():
        configure = source if ":" in source else f"{source}:configure"
        subparsers.add_parser(name, help=summary, configure=configure)
