"""A pytest plugin that refuses to run on anything but the emulated extension."""

import pytest


def pytest_sessionstart():
    from halftile import _core

    if not _core.EMULATED:
        raise pytest.UsageError(f"{_core.__file__} was not built with HALFTILE_EMULATOR=ON")
