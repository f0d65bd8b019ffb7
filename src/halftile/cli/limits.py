"""Refuse work that cannot fit in memory, before the system ends the process for trying."""

from halftile.cli.errors import CommandError
from halftile.cli.tables import figure
from halftile.system import available_memory as available_memory


def require_memory(nbytes: int, what: str, remedy: str) -> None:
    """Raise a `CommandError` if `what` needs more memory than there is."""
    if nbytes > available_memory():
        raise too_large(nbytes, what, remedy)


def too_large(nbytes: int, what: str, remedy: str) -> CommandError:
    """Return the error for something that does not fit."""
    return CommandError(
        f"{what} would need {size(nbytes)} of memory, and {size(available_memory())} is "
        f"available; {remedy}"
    )


def size(nbytes: int) -> str:
    """Format a number of bytes.

    Examples
    --------
    >>> size(1_500_000), size(16 * 10**12)
    ('1.50 MB', '16,000 GB')
    """
    return f"{figure(nbytes / 1e9)} GB" if nbytes >= 1e9 else f"{figure(nbytes / 1e6)} MB"
