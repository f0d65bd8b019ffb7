"""Tuning results, kept between processes in the user's cache folder.

Each is a small file of its own, put in place whole, so processes need no lock and lose none of each
other's. Whatever goes wrong with the folder costs only the time to tune again.
"""

import contextlib
import functools
import hashlib
import json
import os
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from halftile import _core, system

_MOST_FILES = 4096
_MOST_BYTES = 1024


def folder() -> Path:
    """Where this CPU's results for this version are."""
    if not (root := os.environ.get("HALFTILE_CACHE_DIR")):
        usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
        root = os.path.join(os.environ.get("XDG_CACHE_HOME") or usual, "halftile")
    return Path(os.path.expanduser(root), "tuning", _machine_key())


@functools.cache
def _machine_key() -> str:
    facts = system.cpu_model(), _core.cpu_features(), system.caches(), _core.ONEDNN_VERSION
    return f"{metadata.version('halftile')}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:12]}"


def load(key: str) -> Any:
    """What was saved under a key, or None. The caller must check that it makes sense."""
    try:
        with open(folder() / f"{key}.json", "rb") as file:
            return json.loads(file.read(_MOST_BYTES))
    except (OSError, ValueError, RecursionError):
        return None


def save(key: str, value: Any) -> None:
    """Keep a result. Raises OSError if it cannot."""
    place = folder()
    place.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=place, suffix=".tmp")
    try:
        with open(descriptor, "w") as file:
            json.dump(value, file)
        os.replace(temporary, place / f"{key}.json")
    except BaseException:
        os.unlink(temporary)
        raise
    if len(names := os.listdir(place)) > _MOST_FILES:
        with contextlib.suppress(FileNotFoundError):  # another process is pruning too
            oldest_first = sorted((place / name for name in names), key=os.path.getmtime)
            for path in oldest_first[: _MOST_FILES // 2]:
                path.unlink()
