"""`halftile check` passes right kernels and back ends, and fails each kind of wrong one."""

import numpy as np
import pytest

import halftile as ht
from halftile import cpu
from halftile.cli import check, main
from halftile.search import planner

each_backend = pytest.mark.parametrize(
    "backend",
    cpu.BACKENDS[1:] or [pytest.param(None, marks=pytest.mark.skip("this build has no oneDNN"))],
)


def printed_lines(capsys):
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


@pytest.mark.kernels
def test_every_usable_kernel_passes(capsys):
    assert main(["check"]) == 0
    lines = printed_lines(capsys)
    for kernel in cpu.report().kernels:
        outcome = f"skipped: {kernel.fallback_reason}" if kernel.fallback_reason else "ok: "
        assert any(line.startswith(f"{kernel.name} {kernel.role} {outcome}") for line in lines)

    passed = {line.partition(" ok: ")[0] for line in lines}
    for kernel in cpu.usable(cpu.MATMUL_KERNELS, None):
        assert (f"{kernel.name} compressed" in passed) == (kernel.b == "bfloat16")
    for backend in cpu.BACKENDS[1:]:
        assert f"float32_{backend} back end" in passed
        assert f"bfloat16_{backend} back end" in passed or "avx512_bf16" not in lines[1].split()


def failure(capsys, role, name="f32_4x8_portable"):
    """What is printed when the portable kernels of one role are wrong."""
    ht.set_config(max_isa="portable")
    assert main(["check"]) == 1
    printed = capsys.readouterr()
    assert f"{name} ({role})" in printed.err
    assert "can run here pass" not in printed.out
    return printed.out


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda y: y.astype(ht.bfloat16).astype(np.float32), "times the error bound"),
        (lambda y: np.where(y > 2, np.nan, y), "times the error bound"),
        (lambda y: np.nextafter(y, 0) if len(y) == 1 else y, "depends on its batch"),
        (lambda y: y + 0 * y[-1], "depends on its batch"),
    ],
    ids=["narrow sums", "stray NaN", "another chain for one row", "NaN crosses rows"],
)
def test_a_wrong_product_fails(capsys, monkeypatch, spoil, complaint):
    linear = ht.linear
    monkeypatch.setattr(ht, "linear", lambda x, w: spoil(linear(x, w)))
    assert complaint in failure(capsys, "matmul")


def test_a_wrong_neighbour_fails(capsys, monkeypatch):
    def search(*arguments, real=ht.Index.search, **options):
        found = real(*arguments, **options)
        found.indices[-1, -1] ^= 1
        return found

    monkeypatch.setattr(ht.Index, "search", search)
    assert "other neighbours" in failure(capsys, "filter")


def test_a_filter_that_passes_everything_fails(capsys):
    with planner.overriding(margin_width=1e9):
        assert "too few rows out" in failure(capsys, "filter")


def test_a_product_that_compression_changes_fails(capsys, monkeypatch):
    def linear(x, w, real=ht.linear):
        compressed = isinstance(w, ht.PackedWeight) and w._native.format.name == "bfloat12"
        return np.nextafter(real(x, w), 0) if compressed else real(x, w)

    monkeypatch.setattr(ht, "linear", linear)
    assert "compression changes a result" in failure(capsys, "compressed", "f32bf16_4x8_portable")


@pytest.fixture
def backend_line(capsys, monkeypatch, backend):
    """A function that checks one back end alone, in float32, and gives the status and its line."""

    def run():
        only = [each for each in check._checks() if each.name == f"float32_{backend}"]
        monkeypatch.setattr(check, "_checks", lambda: only)
        return main(["check"]), printed_lines(capsys)[3]

    return run


@each_backend
@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda y, options: y.astype(ht.bfloat16).astype(y.dtype), "times the error bound"),
        (lambda y, options: y - options.get("bias", 0), "times the error bound"),
        (lambda y, options: y + 0 * y[-1], "does not stay in its row"),
    ],
    ids=["narrow sums", "no bias", "NaN crosses rows"],
)
def test_a_wrong_back_end_fails(backend_line, monkeypatch, spoil, complaint):
    linear = ht.linear
    monkeypatch.setattr(ht, "linear", lambda x, w, **kw: spoil(linear(x, w, **kw), kw))
    status, line = backend_line()
    assert (status, complaint in line) == (1, True)


@each_backend
def test_the_native_path_cannot_stand_in_for_a_back_end(backend_line, monkeypatch, backend):
    def linear(x, w, real=ht.linear, **options):
        with ht.config_context(backend="native" if x.any() else backend):
            return real(x, w, **options)

    monkeypatch.setattr(ht, "linear", linear)
    status, line = backend_line()
    assert (status, "ran in its place" in line) == (1, True)


@each_backend
def test_a_back_end_that_declines_is_skipped_with_its_reason(backend_line):
    ht.set_config(max_isa="portable")
    status, line = backend_line()
    assert (status, "skipped: oneDNN cannot be held to max_isa" in line) == (0, True)
