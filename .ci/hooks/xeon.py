"""A pytest plugin for the emulated Xeon, on which every x86 kernel can run.

It refuses any other machine, and gives the kernels a Sapphire Rapids' rates, so that halftile
chooses among them as it would there.
"""

import pytest

# The python lane runs these on the hardware.
NATIVE = ("portable", "avx2")


def pytest_sessionstart():
    from halftile import cpu

    for kernel in cpu.ALL_KERNELS:
        if kernel.fallback_reason:
            raise pytest.UsageError(f"{kernel.name} cannot run: {kernel.fallback_reason}")


def pytest_collection_modifyitems(config, items):
    def is_native(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return getattr(parameters.get("kernel"), "isa", parameters.get("isa")) in NATIVE

    config.hook.pytest_deselected(items=[item for item in items if is_native(item)])
    items[:] = [item for item in items if not is_native(item)]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    from hardware.machines import MACHINES

    from halftile import cpu

    for kernel in cpu.ALL_KERNELS:
        kernel.rate = 5e10 * MACHINES["Sapphire Rapids"].rate(kernel.name)
