"""Errors that reach the user as one line, with no traceback."""


class CommandError(Exception):
    """Bad input to a command. The message names the cause."""


def first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, or its type if it has none."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
