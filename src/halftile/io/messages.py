"""What a command says on standard error while it works."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import halftile as ht
from halftile.search import progress


def say(text: str) -> None:
    """Print a line on standard error."""
    if sys.stderr is not None:  # `print` would fall back on standard output, among the results.
        print(text, file=sys.stderr)


def counted(count: int, noun: str) -> str:
    """Put a count before a noun.

    Examples
    --------
    >>> counted(1, "row"), counted(2000, "row")
    ('1 row', '2,000 rows')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int = 20) -> str:
    """Join items with commas, leaving out the middle of a long list.

    Examples
    --------
    >>> listed("abcdefgh", most=4)
    'a, b, ..., g, h'
    """
    if len(items) > most:
        items = [*items[: most // 2], "...", *items[-(most // 2) :]]
    return ", ".join(items)


def quoted(cell: str) -> str:
    """Quote a file's text, with control characters escaped and no more than fits in a message."""
    return repr(cell if len(cell) <= 40 else cell[:37] + "...")


@contextmanager
def progress_bar(title: str, *, quiet: bool = False) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the fraction done. The ``progress`` setting rules the bar."""
    wish = ht.get_config()["progress"]
    if quiet or not progress.is_wanted(wish):
        yield lambda done: None
        return
    bar, finished = progress.Bar(title, patient=wish is None), False
    try:
        yield bar.update
        finished = True
    finally:
        bar.close(finished=finished)
