import pytest

from halftile import cpu
from halftile.search import filters

pytest.register_assert_rewrite("search.checks", "search.oracle")


@pytest.fixture
def force(monkeypatch):
    """A function that makes every search use one filter kernel, or skips if it cannot run."""

    def use(kernel):
        if kernel.obstacle:
            pytest.skip(f"{kernel.isa} cannot run here: {kernel.obstacle}")
        monkeypatch.setattr(filters, "ladder", lambda *_: filters.Ladder((kernel,), ""))
        return kernel

    return use


@pytest.fixture(params=cpu.FILTER_KERNELS, ids=lambda kernel: kernel.name)
def kernel(request, force):
    """Each filter kernel in turn."""
    return force(request.param)
