"""What the core's planner is told of this machine: its caches, and where tuning results live."""

import hashlib
from importlib import metadata
from pathlib import Path

from halftile import _core, files, system


def results_file() -> Path:
    """The file of this CPU's results, for this version."""
    facts = system.cpu_model(), _core.cpu_features(), system.caches(), _core.ONEDNN_VERSION
    machine = hashlib.sha256(repr(facts).encode()).hexdigest()[:12]
    return files.cache_folder() / "tuning" / f"{metadata.version('halftile')}-{machine}.txt"


def describe_machine() -> None:
    _core.set_caches(*system.caches()[:2])
    _core.set_tuning_file(bytes(results_file()))
