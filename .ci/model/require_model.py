"""A pytest plugin that refuses to run on anything but the modelled extension."""

import pytest


def pytest_sessionstart():
    from halftile import _core

    if not _core.MODELLED:
        raise pytest.UsageError(f"{_core.__file__} was not built with HALFTILE_MODEL=ON")
