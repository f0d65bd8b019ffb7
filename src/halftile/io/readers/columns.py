"""Decide which of a table's columns are features, and which holds the names."""

import fnmatch
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from halftile.io.errors import CommandError
from halftile.io.messages import listed, quoted
from halftile.io.readers.vectors import Choice, Request

UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?")  # What pandas makes of an empty title.

# The kinds of column that can be features.
NUMBERS, LISTS, LISTS_AS_TEXT, INDEX = "numbers", "lists", "lists as text", "pandas' index"

_RANGE = re.compile(r"([0-9]{1,9})(-([0-9]{0,9}))?")


def choose(
    path: Path,
    titles: Sequence[str],
    unfit: Mapping[int, str],
    request: Request,
    lists: Sequence[int] = (),
) -> tuple[Choice, list[str]]:
    """Apply a request to a table's columns.

    Parameters
    ----------
    path : Path
    titles : sequence of str
        A title for each column, empty if it has none.
    unfit : mapping
        By place, why a column is not a feature unless it is asked for.
    request : Request
    lists : sequence of int
        The places of the columns of lists. An unfit one serves if there is no other feature.

    Returns
    -------
    choice : Choice
    notes : list of str
        What was left out without being asked, and what may have been taken by mistake.
    """
    if request.key is not None:
        raise CommandError(f"{path} is a table, so {request.prefix}key does not apply")
    table, like = Titles(path, titles), request.like
    by_title = like is not None and any(titles) and all(like.titles[p] for p in like.features)
    is_alike = like is not None and list(like.titles) == list(titles)
    by_place = is_alike or (
        like is not None
        and not by_title
        and len(like.titles) == len(titles)
        and unfit.keys().isdisjoint(like.features)  # or pandas' index could pass for a feature
    )

    def followed(place: int | None) -> int | None:
        """Return the queries' column that matches one of the data's labels, if they have one."""
        if like is None or place is None:
            return None
        return place if by_place else table.find(like.titles[place])

    if request.id_column is not None:
        id_column: int | None = table.one(request.id_column, f"{request.prefix}id-column")
    else:
        id_column = followed(like.id_column if like else None)
    if request.carry is not None:
        carried = table.all(request.carry)
    else:
        carried = [p for p in map(followed, like.carried if like else ()) if p is not None]

    if request.columns is not None:
        features = [place for place in table.all(request.columns) if place != id_column]
    elif like is not None and by_place:
        features = [place for place in like.features if place != id_column]
    elif like is not None and by_title:
        features = [table.matching(like.titles[place], request.prefix) for place in like.features]
    else:
        free = [place for place in range(len(titles)) if place not in (id_column, *carried)]
        features = [p for p in free if p not in unfit] or [p for p in free if p in lists]
        if len(rivals := [titles[p] or str(p + 1) for p in features if p in lists]) > 1:
            raise CommandError(
                f"{path} has lists in {listed(rivals)}; choose with {request.prefix}columns"
            )

    choice = Choice(titles, features, id_column, carried)
    notes = [] if request.columns is not None else _notes(choice, unfit, request)
    if not features:
        raise CommandError("; ".join([f"{path} has no column of numbers to use", *notes]))
    return choice, notes


def comparable(title: str) -> str:
    """Reduce a title to what stays the same when someone types it again.

    Examples
    --------
    >>> comparable("Petal_Width "), comparable("petal width")
    ('petalwidth', 'petalwidth')
    """
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", title).casefold())


def _notes(choice: Choice, unfit: Mapping[int, str], request: Request) -> list[str]:
    used, left_out = {*choice.features, *choice.labelled}, defaultdict(list)
    for place in range(len(choice.titles)):
        if place not in used:
            left_out[unfit.get(place, "not a feature of the data")].append(choice.label(place))
    notes = [
        f"left out column{'s' * (len(labels) > 1)} {listed(labels)} ({reason})"
        for reason, labels in left_out.items()
    ]
    for label in left_out.get(LISTS_AS_TEXT, [])[:1]:
        notes.append(f"if the vectors are in column {label}, pass {request.prefix}columns {label}")
    return notes + [
        f"column {title} is used as a feature; if it names the rows, pass "
        f"{request.prefix}id-column {title}"
        for title in (choice.titles[place] for place in choice.features)
        if title.lower() in ("id", "index") or title.lower().endswith("_id")
    ]


class Titles:
    """Finds columns by title, and failing that by number, counting from 1."""

    def __init__(self, path: Path, titles: Sequence[str]) -> None:
        self._path, self._titles = path, titles
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._loose: dict[str, list[int]] = defaultdict(list)
        for place, title in enumerate(titles):
            if title:
                self._exact[title].append(place)
                self._loose[comparable(title)].append(place)

    def find(self, title: str) -> int | None:
        """Return the place of the column with this title, if there is one."""
        places = self._exact.get(title) or self._loose.get(comparable(title), [])
        if len(places) > 1:
            raise CommandError(
                f"{self._path}: columns {places[0] + 1} and {places[1] + 1} are both called "
                f"{quoted(title)}; choose by number"
            )
        return places[0] if places else None

    def matching(self, title: str, prefix: str) -> int:
        """Return the column that has the title of one of the data's features."""
        place = self.find(title)
        if place is None:
            raise CommandError(
                f"{self._lacks(title)}. The data has it; to match columns by their order instead, "
                f"list them with {prefix}columns"
            )
        return place

    def one(self, pick: str, option: str) -> int:
        """Return the one column that the value of `option` names."""
        places = self._several(pick)
        if len(places) > 1:
            raise CommandError(f"{option} takes one column, but {quoted(pick)} is {len(places)}")
        return places[0]

    def all(self, picks: Sequence[str]) -> list[int]:
        """Return the columns that some titles, numbers, ranges or patterns name, each once."""
        return list(dict.fromkeys(place for pick in picks for place in self._several(pick)))

    def _several(self, pick: str) -> Sequence[int]:
        if (place := self.find(pick)) is not None:
            return [place]
        if parts := [part.strip() for part in pick.split(",") if "," in pick and part.strip()]:
            return [place for part in parts for place in self._several(part)]
        if numbers := _RANGE.fullmatch(pick):
            first = int(numbers[1])
            last = int(numbers[3] or len(self._titles)) if numbers[2] else first
            if 1 <= first <= last <= len(self._titles):
                return range(first - 1, last)
        if places := [p for p, t in enumerate(self._titles) if t and fnmatch.fnmatchcase(t, pick)]:
            return places
        raise CommandError(self._lacks(pick))

    def _lacks(self, pick: str) -> str:
        numbers = f"numbered 1 to {len(self._titles)}"
        titles = listed([title for title in self._titles if title])
        has = f"are {titles}, or {numbers}" if titles else f"have no titles, and are {numbers}"
        return f"{self._path} has no column {quoted(pick)}; its columns {has}"
