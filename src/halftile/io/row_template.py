"""A text with places for the cells of a row."""

import re
from collections.abc import Mapping

from halftile.io.errors import CommandError

# Not `str.format`, which would take the dot, colon or bracket in a column's title for its syntax.
_MARK = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")


class RowTemplate:
    """``{title}`` stands for the cell in that column, and a doubled brace for a brace.

    Examples
    --------
    >>> template = RowTemplate("{{{a.b}}} and {c}")
    >>> template.titles, template.fill({"a.b": "{c}", "c": "2"})
    (['a.b', 'c'], '{{c}} and 2')
    """

    def __init__(self, text: str) -> None:
        marks = list(_MARK.finditer(text))
        if any(len(mark[0]) == 1 for mark in marks):
            raise CommandError("--template has a lone brace; write a brace as {{ or }}")
        self._text = text
        self.titles = list(dict.fromkeys(mark[1] for mark in marks if mark[1]))
        if not self.titles:
            raise CommandError("--template names no column; put one in braces, as in {text}")

    def fill(self, cells: Mapping[str, str]) -> str:
        return _MARK.sub(lambda mark: cells[mark[1]] if mark[1] else mark[0][0], self._text)
