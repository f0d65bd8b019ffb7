import contextlib

import pytest

from halftile import cpu
from halftile.search import planner

pytest.register_assert_rewrite("search.checks", "search.oracle")


@pytest.fixture
def override():
    """A function that replaces some of the planner's options for the rest of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda **changes: stack.enter_context(planner.overriding(**changes))


@pytest.fixture
def force(override):
    """A function that makes every search use one filter kernel, or skips if it cannot run."""

    def use(kernel):
        if kernel.fallback_reason:
            pytest.skip(f"{kernel.isa} cannot run here: {kernel.fallback_reason}")
        override(filter=kernel)
        return kernel

    return use


@pytest.fixture(params=cpu.FILTER_KERNELS, ids=lambda kernel: kernel.name)
def kernel(request, force):
    """Each filter kernel in turn."""
    return force(request.param)
