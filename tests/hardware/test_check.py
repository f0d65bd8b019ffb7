"""`halftile check` passes right kernels, and fails each kind of wrong one."""

import numpy as np
import pytest

import halftile as ht
from halftile import _core, cpu
from halftile.cli import main
from halftile.search import filters


@pytest.mark.kernels
def test_every_usable_kernel_passes(capsys):
    assert main(["check"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    for kernel in cpu.report().kernels:
        outcome = f"skipped: {kernel.obstacle}" if kernel.obstacle else "ok: "
        assert any(line.startswith(f"{kernel.name} {kernel.role} {outcome}") for line in lines)


def failure(capsys, role):
    """What is printed when the portable kernels of one role are wrong."""
    ht.set_config(max_isa="portable")
    assert main(["check"]) == 1
    printed = capsys.readouterr()
    assert f"f32_4x8_portable ({role})" in printed.err
    assert "are right" not in printed.out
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
    def nearest(segments, queries, values, ids, *rest, real=_core.nearest):
        counts = real(segments, queries, values, ids, *rest)
        ids[-1, -1] ^= 1
        return counts

    monkeypatch.setattr(_core, "nearest", nearest)
    assert "other neighbours" in failure(capsys, "filter")


def test_a_filter_that_passes_everything_fails(capsys, monkeypatch):
    monkeypatch.setattr(filters, "MARGIN_WIDTH", 1e9)
    assert "too few rows out" in failure(capsys, "filter")
