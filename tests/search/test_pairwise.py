"""`pairwise_distances` against its bounds, at each precision."""

import numpy as np
import pytest
from calls import kernel_of, traced
from numpy.testing import assert_array_equal
from samples import normal
from search import oracle
from search.hard_data import DTYPES, blobs, each_metric, each_stored_dtype, hard_case

import halftile as ht
from halftile.search import pairwise

BF16_ERROR = 1.02 * 2**-7


def assert_within_bounds(found, x, y, metric, *, rounded=False):
    exact, limits = oracle.distances(x, y, metric), np.finfo(found.dtype)
    assert found.shape == exact.shape
    with np.errstate(all="ignore"):
        if metric.endswith("euclidean"):
            assert (found[exact == 0] <= np.sqrt(x.shape[1]) * 2.0**-536).all()
            assert (found >= 0).all()
            share = 1e-11 if found.dtype == np.float64 else 1e-4
            allowed = exact * (
                {"euclidean": 0.065, "sqeuclidean": 0.13}[metric] if rounded else share
            )
        else:
            allowed = BF16_ERROR if rounded else 1e-11 if found.dtype == np.float64 else 1e-5
            if metric == "cosine":
                assert ((found >= 0) & (found <= 2)).all()
            else:
                allowed *= np.outer(*(np.hypot.reduce(np.abs(a.astype(float)), 1) for a in (x, y)))
        # Nothing is promised beyond the range of the result's type, or of the float64 sum.
        floor = np.sqrt(x.shape[1]) * 2.0**-536 if metric == "euclidean" else 0
        allowed = allowed + floor + x.shape[1] * float(limits.smallest_subnormal)
        close = np.abs(found - exact) <= allowed
        assert (close | (np.abs(exact) + allowed > limits.max)).all()


def check(x, y, metric):
    """Checks a call against the bound for the kernel that it names. Returns whether it rounded."""
    found, call = traced(ht.pairwise_distances, x, y, metric=metric)
    rounded = call.backend == "native" and kernel_of(call).a == "bfloat16"
    assert_within_bounds(found, x, x if y is None else y, metric, rounded=rounded)
    if y is None:
        assert_array_equal(found, found.T)
        if metric.endswith("euclidean"):
            assert not found.diagonal().any()
    return rounded


@pytest.mark.parametrize("precision", ["strict", "allow_bf16", "require_bf16"])
def test_hard_data(isa, precision):
    ht.set_config(precision=precision)
    for seed in range(24, 96):
        case = hard_case(seed, (1, 2, 17, 64, 130, 300), 100)
        for x, y in [(case.queries, case.data), (case.data, None)]:
            assert not (check(x, y, case.metric) and precision == "strict")


@pytest.mark.kernels
@each_metric
@pytest.mark.parametrize("precision", ["strict", "require_bf16"])
def test_clusters_far_from_the_origin(isa, metric, precision):
    ht.set_config(precision=precision)
    rows = (blobs(np.random.default_rng(0), (90, 140), spread=0.2) + 50).astype(np.float32)
    rounded = check(rows[:20], rows[20:], metric)
    assert rounded == (precision == "require_bf16" and ht.machine().has_bf16)


@each_metric
@pytest.mark.parametrize("columns", [4096, 4097, 30_000])
def test_long_sums_of_equal_terms(metric, columns):
    # Their roundings all go the same way.
    rows = np.float32([[0], [0.7], [1.1], [1.9], [-0.3], [-1.3]]) * np.ones(columns, np.float32)
    assert not check(rows, None, metric)


@each_metric
@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_several_blocks(monkeypatch, metric, dtype):
    monkeypatch.setattr(pairwise, "_BLOCK_BYTES", 1)
    rows = normal((200, 20), dtype)
    check(rows, None, metric)
    check(rows[:150], rows[70:], metric)


@each_stored_dtype
def test_the_result_has_the_inputs_float_type(dtype):
    rows = np.ones((3, 2), dtype)
    assert ht.pairwise_distances(rows).dtype == (dtype if dtype == np.float64 else np.float32)
    assert ht.pairwise_distances(rows, np.ones((1, 2))).dtype == np.float64


def test_only_close_pairs_are_measured_directly():
    rows = normal((200, 64)) + 1000
    _, call = traced(ht.pairwise_distances, rows)
    assert (call.op, call.shape) == ("pairwise_distances", (200, 200, 64))
    assert (call.counts["pairs"], call.counts["survivors"]) == (200 * 200, 200)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("precision", "shape", "dtype", "bf16_rate", "rounds"),
    [
        ("strict", (64, 64, 64), np.float32, 2, False),
        ("allow_bf16", (64, 64, 64), np.float32, 2, True),
        ("allow_bf16", (64, 64, 64), np.float32, 0.5, False),
        ("allow_bf16", (63, 64, 64), np.float32, 2, False),
        ("allow_bf16", (64, 63, 64), np.float32, 2, False),
        ("allow_bf16", (64, 64, 63), np.float32, 2, False),
        ("require_bf16", (2, 3, 4), np.float32, 0.5, True),
        ("require_bf16", (64, 64, 64), np.float64, 2, False),
    ],
)
def test_bf16_only_where_the_policy_allows(pin_rates, precision, shape, dtype, bf16_rate, rounds):
    pin_rates(bfloat16=bf16_rate)
    ht.set_config(precision=precision)
    m, n, k = shape
    rounded = check(normal((m, k), dtype), normal((n, k), dtype, seed=1), "euclidean")
    assert rounded == (rounds and ht.machine().has_bf16)


@pytest.mark.parametrize("precision", ["allow_bf16", "require_bf16"])
def test_without_bf16_instructions_it_runs_as_strict(precision):
    ht.set_config(max_isa="portable")
    strict = ht.pairwise_distances(normal((64, 64)))
    ht.set_config(precision=precision)
    found, call = traced(ht.pairwise_distances, normal((64, 64)))
    assert f"{precision} runs as strict: no BF16 instructions" in call.reason
    assert_array_equal(found, strict)


@pytest.mark.kernels
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_the_worst_case_of_bf16_rounding(bf16_instructions, metric):
    # Row i of x differs from y's last in i signs, and no rounding raises their product.
    ht.set_config(precision="require_bf16")
    y = np.zeros((99, 1024), np.float32)  # so the central point is the origin
    y[-1] = 1 + 2**-8
    x = np.where(np.arange(1024) < np.c_[:50], -y[-1] - 2**-20, y[-1])
    assert check(x, y, metric)
    if metric == "sqeuclidean":
        error = ht.pairwise_distances(x, y, metric=metric) - oracle.distances(x, y, metric)
        squares = np.add.outer(*(np.square(a, dtype=float).sum(axis=1) for a in (x, y)))
        assert (np.abs(error) <= BF16_ERROR * squares).all()
