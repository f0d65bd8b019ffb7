"""A checkpoint's JSON files, read with messages that name the file and the key."""

import json
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NoReturn

from halftile.models.errors import CheckpointError

_LARGEST_SIZE = 2**31 - 1


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise CheckpointError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{path} is not valid JSON: {error}") from error


class Fields:
    """A JSON object. `defaults` stand in for missing keys, but not for those that are null."""

    def __init__(self, values: Any, source: str, defaults: Mapping[str, Any] | None = None) -> None:
        if not isinstance(values, dict):
            raise CheckpointError(f"{source} must be a JSON object, not {values!r:.60}")
        self.values: dict[str, Any] = {**(defaults or {}), **values}
        self.source = source

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Fields":
        return Fields(self.values, self.source, defaults)

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def section(self, key: str) -> "Fields":
        """The object under a key, or an empty one."""
        return Fields(self.get(key, {}), f"{key} in {self.source}")

    def size(
        self, key: str, default: int | None = None, *, least: int = 1, most: int = _LARGEST_SIZE
    ) -> int:
        value = self.get(key, default)
        if type(value) is not int or not least <= value <= most:
            self.invalid(key, f"a whole number from {least} to {most}")
        return value

    def positive(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 0 < value < math.inf:
            self.invalid(key, "a number above 0")
        return float(value)

    def optional_positive(self, key: str) -> float | None:
        return None if self.get(key) is None else self.positive(key)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.get(key, default)
        if type(value) is not bool:
            self.invalid(key, "true or false")
        return value

    def choice(self, key: str, implemented: Collection[str], default: str | None = None) -> str:
        value = self.get(key, default)
        if not isinstance(value, str):
            self.invalid(key, f"one of {', '.join(implemented)}")
        if value not in implemented:
            self.refuse(key, f"it has {', '.join(implemented)}")
        return value

    def refuse_unless(self, neutral: Mapping[str, Any]) -> None:
        """Refuse each of these settings, unless it is absent or has the value that does nothing."""
        for key, value in neutral.items():
            if self.get(key, value) != value:
                self.refuse(key)

    def refuse(self, key: str, note: str = "") -> NoReturn:
        raise CheckpointError(
            f"{self.source} sets {key} to {json.dumps(self.get(key)):.200}, which halftile does "
            f"not implement{'; ' if note else ''}{note}"
        )

    def invalid(self, key: str, wanted: str) -> NoReturn:
        found = "it is missing" if self.get(key) is None else f"got {self.get(key)!r:.60}"
        raise CheckpointError(f"{key} in {self.source} must be {wanted}; {found}")
