"""What surrounds every search: its settings, its progress bar and its profile record."""

import contextlib
import time
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Self

from halftile import _core, config, profiling
from halftile.search import progress

Progress = Callable[[float], None] | None

_ONLY_NATIVE = "searches run on the native back end only"


class SearchCall:
    """Use it in a ``with`` block. The record is made if the block ends well."""

    def __init__(self, op: str, shape: tuple[int, ...], *, quiet: bool = False) -> None:
        self.op, self.shape = op, shape
        self.settings = config.current()
        self.threads = self.settings.search_thread_count()
        self.backend = "native"
        self._recording = bool(profiling.active())
        self._choices: dict[str, str] = {}
        self._notes: list[str] = []
        self._zones: dict[str, float] = {}
        self._counts: dict[str, int] = {}
        self._stage = (0.0, 1.0)
        wish = False if quiet else self.settings.progress
        self._bar = progress.Bar(op, patient=wish is None) if progress.is_wanted(wish) else None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._bar is not None:
            self._bar.close(finished=error is None)
        if error is None and self._recording:
            kernel, reasons = ", ".join(self._choices), list(self._choices.values())
            declined = _ONLY_NATIVE if self.settings.backend in _core.BACKENDS else None
            reason = "; ".join(dict.fromkeys(filter(None, [declined, *reasons, *self._notes])))
            profiling.record(
                profiling.Call(
                    self.op, self.shape, self.backend, kernel, reason, self._zones, self._counts
                )
            )

    def ran_on(self, kernel: str, reason: str) -> None:
        self._choices.setdefault(kernel, reason)

    def note(self, reason: str) -> None:
        """Record a choice besides that of the kernel."""
        self._notes.append(reason)

    def count(self, counts: _core.Counts) -> None:
        if not self._recording:
            return
        for name in ("pairs", "hits", "survivors", "repeated"):
            if (value := getattr(counts, name)) or name != "repeated":
                self._counts[name] = self._counts.get(name, 0) + value

    def zone(self, name: str) -> contextlib.AbstractContextManager[None]:
        return self._timed(name) if self._recording else contextlib.nullcontext()

    @contextlib.contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._zones[name] = self._zones.get(name, 0.0) + time.perf_counter() - start

    @contextlib.contextmanager
    def stage(self, start: float, end: float) -> Iterator[None]:
        """Within the block, the total work is just this share of what it was."""
        low, high = outer = self._stage
        self._stage = (low + start * (high - low), low + end * (high - low))
        yield
        self._stage = outer

    def progress(self, start: int = 0, count: int = 1, total: int = 1) -> Progress:
        """A callback for a step that does `count` of the `total` work, from `start` on."""
        bar, (low, high) = self._bar, self._stage
        if bar is None:
            return None
        return lambda done: bar.update(low + (high - low) * (start + done * count) / total)
