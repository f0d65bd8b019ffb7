"""The 4-bit copies that speculation uses, made a part at a time."""

from halftile import _core, system


class Copies:
    """First the output layer's search is made, and then the draft model, a layer at a time.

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
        self._has_given_up = model.is_quantized

    @property
    def has_search(self) -> bool:
        return self._unfinished is not None

    @property
    def parts(self) -> int:
        """How many have been made."""
        return self.has_search + self._layers_made

    @property
    def draft(self) -> _core.LmHead | None:
        return self._unfinished if self._layers_made == self.model.layers else None

    @property
    def nbytes(self) -> int:
        """With the real model's."""
        layers = self._unfinished.layer_bytes if self._unfinished else self.model.layer_bytes
        left = self.model.layer_bytes * (1 - self._layers_made / self.model.layers)
        return self.model.nbytes + round(layers - left)

    def make_next(self, threads: int) -> bool:
        """Make one more part, unless all are made or memory has been short."""
        if self._has_given_up or self.draft is not None:
            return False
        try:
            if self._unfinished is None:
                system.require_memory(self.model.nbytes, "the copies", "")  # they take up to half
                self.model = self._unfinished = self.model.with_search(threads)
            else:
                self._unfinished = self._unfinished.with_draft_layer(self._layers_made, threads)
                self._layers_made += 1
        except MemoryError:
            self._has_given_up = True
        return not self._has_given_up
