"""The 4-bit copies that speculation uses. Making them is paid for out of the time that it saves."""

import math
import threading
import time

from halftile import _core, system

# About how long the copy of a matrix takes to make, in the steps that read that matrix.
_STEPS_TO_MAKE = 60


class Copies:
    """First the output layer's search is made, and then the draft, a layer at a time.

    A quantized model gets neither, since they would not be enough cheaper than the model itself.

    Attributes
    ----------
    model : _core.LmHead
        The real model, which searches its output layer once it can.
    """

    def __init__(self, model: _core.LmHead) -> None:
        self.model = model
        self._unfinished: _core.LmHead | None = None
        self._layers_made = 0
        self._savings = 0.0  # seconds
        self._lock = threading.Lock()

    @property
    def draft(self) -> _core.LmHead | None:
        return self._unfinished if self._layers_made == self.model.layers else None

    @property
    def nbytes(self) -> int:
        """With the real model's."""
        layers = self._unfinished.layer_bytes if self._unfinished else self.model.layer_bytes
        left = self.model.layer_bytes * (1 - self._layers_made / self.model.layers)
        return self.model.nbytes + round(layers - left)

    def invest(self, saved: float, step_seconds: float, threads: int) -> None:
        """Add to the savings, and make the next part if they cover it."""
        if self.draft is not None or not self._lock.acquire(blocking=False):
            return
        try:
            self._savings += saved
            if self._savings >= _STEPS_TO_MAKE * step_seconds * self._next_share():
                start = time.perf_counter()
                made = self.make_next(threads)
                self._savings -= time.perf_counter() - start if made else math.inf
        finally:
            self._lock.release()

    def _next_share(self) -> float:
        layers = self.model.layer_bytes / self.model.nbytes
        return 1 - layers if self._unfinished is None else layers / self.model.layers

    def make_next(self, threads: int) -> bool:
        """Make one more part, unless all are made or memory is short."""
        if self.model.is_quantized:
            return False
        try:
            if self._unfinished is None:
                if system.available_memory() < self.model.nbytes:  # the copies take up to half
                    return False
                self.model = self._unfinished = self.model.with_search(threads)
            elif self.draft is None:
                self._unfinished = self._unfinished.with_draft_layer(self._layers_made, threads)
                self._layers_made += 1
            else:
                return False
        except MemoryError:
            return False
        return True
