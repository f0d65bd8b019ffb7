"""A picture's file, and the style that all the pictures share."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from halftile.extras import import_extra
from halftile.io import outputs
from halftile.io.errors import CommandError
from halftile.io.messages import say

BLUE, ORANGE, INK, GREY = "#0b6bcb", "#e08a1e", "#24292f", "#aab1b9"

_FORMATS = (".png", ".svg", ".pdf")
_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "font.size": 10,
    "grid.color": "#e6e9ec",
    "legend.frameon": False,
    "text.color": INK,
    "text.parse_math": False,  # Titles come from users' files, and may have dollar signs.
}


class Picture:
    """A picture to be drawn and then saved. Making one checks that both are possible."""

    def __init__(self, path: Path, inputs: Iterable[Path | None]) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise CommandError(f"cannot draw to {path}: end its name in .png, .svg or .pdf")
        outputs.check_writable(path, inputs)
        import_extra("matplotlib", "plot", "drawing a picture")
        self._path = path
        self._content = io.BytesIO()

    @contextmanager
    def drawing(self, width: float, height: float) -> Iterator[Any]:
        """Yield a matplotlib figure of this many inches, and render it when the block ends."""
        from matplotlib import style
        from matplotlib.figure import Figure

        with style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure((width, height), layout="constrained")
            yield figure
            figure.savefig(self._content, format=self._path.suffix.lower()[1:], dpi=130)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Write the picture, and put it in place if the block ends well."""
        with outputs.replacing(self._path) as draft:
            draft.write_bytes(self._content.getvalue())
            yield
        say(f"Wrote {self._path}")

    def save(self) -> None:
        """Write the picture."""
        with self.saving():
            pass
