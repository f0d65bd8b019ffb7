"""A pickled estimator holds its parameters, plain arrays and a format version."""

from typing import Any

from sklearn.base import BaseEstimator

FORMAT_VERSION = 1

_KEY = "_halftile_format"
_REBUILT = ("_index", "_tree", "_predictor")


class Versioned(BaseEstimator):  # type: ignore[misc]
    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        kept = {name: state[name] for name in state if name not in _REBUILT}
        return kept | {_KEY: FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(_KEY, None)
        if not isinstance(version, int) or version < 1:
            raise ValueError(
                f"this pickled {type(self).__name__} is damaged: it has no format version"
            )
        if version > FORMAT_VERSION:
            raise ValueError(
                f"this pickled {type(self).__name__} is in format version {version}, and this "
                f"halftile reads version {FORMAT_VERSION}; upgrade halftile to open it"
            )
        super().__setstate__(state)
