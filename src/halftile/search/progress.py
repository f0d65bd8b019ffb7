"""The progress bar of a long search."""

import sys
from typing import Any

_PATIENCE_SECONDS = 2.0
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


def is_wanted(setting: bool | None) -> bool:
    if sys.stderr is None or getattr(sys.stderr, "closed", False):
        return False
    return getattr(sys.stderr, "isatty", bool)() if setting is None else setting


class Bar:
    """With `patient`, it appears only once the call has proved long, and leaves no trace."""

    def __init__(self, title: str, *, patient: bool) -> None:
        self._title, self._patient = title, patient
        self._bar: Any = None

    def update(self, done: float) -> None:
        if self._bar is None:
            if self._patient and done >= 1:
                return
            from tqdm import tqdm  # slow to import, and most calls never get here

            self._bar = tqdm(
                desc=self._title,
                total=1.0,
                delay=self._patient * _PATIENCE_SECONDS,
                leave=not self._patient,
                bar_format=_FORMAT,
            )
        self._bar.update(max(min(done, 1.0) - self._bar.n, 0.0))

    def close(self, *, finished: bool) -> None:
        if finished and not self._patient:
            self.update(1.0)
        if self._bar is not None:
            self._bar.close()
