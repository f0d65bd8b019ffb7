"""Every test starts from the default settings, whatever the caller's environment says."""

import dataclasses
import os
import tempfile

import hypothesis
import pytest

import halftile as ht
from halftile import config, cpu

pytest.register_assert_rewrite("calls", "reference")

from calls import assert_served_as_set, forget_plans  # noqa: E402

for field in dataclasses.fields(config.Settings):
    os.environ.pop(f"HALFTILE_{field.name.upper()}", None)
os.environ.pop("OMP_NUM_THREADS", None)

hypothesis.settings.register_profile(
    "halftile",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("halftile")

_FALLBACK_REASONS = {kernel.isa: kernel.fallback_reason for kernel in cpu.report().kernels}


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        choices=("brgemm", "onednn"),
        help="make this the default back end, and check which one served each product",
    )


def pytest_configure(config):
    # No test reads the user's tuning results, or adds to them.
    folder = tempfile.TemporaryDirectory(prefix="halftile-")
    config.add_cleanup(folder.cleanup)
    os.environ["HALFTILE_CACHE_DIR"] = folder.name
    if backend := config.getoption("backend"):
        os.environ["HALFTILE_BACKEND"] = backend


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "ecosystem":
            item.add_marker("ecosystem")


def pytest_sessionfinish(session):
    """CI installs all that the tests need, so there a test may not be skipped for lack of it."""
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") != "true" or terminal is None:
        return
    for report in terminal.stats.get("skipped", ()):
        if "could not import" in str(report.longrepr) or "/ecosystem/" in report.nodeid:
            terminal.write_line(f"\nCI must run {report.nodeid}, which was skipped.", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Give the skips for one missing instruction set one place, and so one line in the summary."""
    report = yield
    for_the_cpu = {"isa", "bf16_instructions"} & set(getattr(item, "fixturenames", ()))
    if for_the_cpu and call.when == "setup" and isinstance(report.longrepr, tuple):
        report.longrepr = (__file__, 1, report.longrepr[2])
    return report


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    """Undo `set_config`, and have the next call read the variables again."""
    monkeypatch.setattr(config, "_process", None)


@pytest.fixture(autouse=True)
def served_as_set(request):
    """Under ``--backend``, every product must be served by it, or declined by its rules."""
    backend = request.config.getoption("backend")
    if backend is None or "own_backend" in request.fixturenames:
        yield
        return
    with ht.profile() as profile:
        yield
    for call in profile.calls:
        assert_served_as_set(call, backend)


@pytest.fixture
def own_backend(default_settings):
    """For a test that sets the back end itself, or is about the default one."""
    ht.set_config(backend="auto")


@pytest.fixture
def pin_rates():
    """A function that replaces the kernels' measured rates, given by their left operand's type."""
    kernels = cpu.usable(cpu.ALL_KERNELS, None)

    def pin(**rates):
        rates = {"float32": 1, "bfloat16": 2, "int8": 4} | rates
        for kernel in kernels:
            kernel.rate = 1e10 * rates[kernel.a]
        forget_plans()

    yield pin
    pin(float32=0, bfloat16=0, int8=0)  # so that they are measured again


@pytest.fixture(params=_FALLBACK_REASONS)
def isa(request, pin_rates):
    """Each instruction set in turn as `max_isa`, with rates that make its kernels the fastest."""
    if fallback_reason := _FALLBACK_REASONS[request.param]:
        pytest.skip(f"{request.param} cannot run here: {fallback_reason}")
    pin_rates()
    ht.set_config(max_isa=request.param)
    return request.param


@pytest.fixture
def bf16_instructions(pin_rates):
    """Skip without BF16 instructions. With them, they count as faster than FMA."""
    if not ht.machine().has_bf16:
        pytest.skip("this CPU has no BF16 instructions")
    pin_rates()
