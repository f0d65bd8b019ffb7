"""`allow_bf16x6` and `allow_bf16x3`: float32 as sums of BF16 terms, which only AMX runs."""

import math

import numpy as np
import pytest
from calls import traced
from embedders import random_texts, write_embedder
from products import each_product, last_call
from reference import Bounded, assert_close, assert_same_bits, wide
from samples import BF16, F32, normal

import halftile as ht
from halftile.models import Embedder

pytestmark = pytest.mark.kernels

PRODUCTS = {"allow_bf16x6": 6, "allow_bf16x3": 3}
LEFT_OUT = {"allow_bf16x6": 2.0**-24, "allow_bf16x3": 2.0**-15}

each_precision = pytest.mark.parametrize("precision", PRODUCTS)
on_amx = pytest.mark.skipif(not ht.machine().has_amx_bf16, reason="amx cannot run here")


@pytest.fixture(autouse=True)
def _native(own_backend):
    ht.set_config(backend="native")


def bounded(x, w, products, left_out):
    """The true product, and the bound of docs/precision.md."""
    share = 1.02 * (left_out + (products * math.ceil(x.shape[-1] / 32) + 32) * 2.0**-24)
    return Bounded(wide(x) @ wide(w).T, share * np.abs(wide(x)) @ np.abs(wide(w)).T)


def strict(function, *args):
    with ht.config_context(precision="strict"):
        return function(*args)


def hard_operands(kind):
    x, w, rng = normal((64, 97)), normal((65, 97), seed=1), np.random.default_rng(2)
    if kind == "largest terms":  # each term is just under half a step of the one before
        worst = np.float32(1 + 2**-8 - 2**-17 - 2**-23)
        return np.full_like(x, worst), np.full_like(w, worst)
    if kind == "cancelling":
        x[:, 48:96], w[:, 48:96] = x[:, :48], -np.nextafter(w[:, :48], np.float32(9))
    if kind == "many scales":
        return tuple(np.ldexp(np.sign(a) + a / 8, rng.integers(-30, 30, a.shape)) for a in (x, w))
    if kind == "near underflow":
        return (np.abs(x) + 1) * np.float32(2**-102), (np.abs(w) + 1) * np.float32(2**25)
    return x, w


@on_amx
@each_precision
@pytest.mark.parametrize("kind", ["largest terms", "cancelling", "many scales", "near underflow"])
def test_amx_keeps_to_the_bound(precision, kind):
    ht.set_config(precision=precision)
    x, w = hard_operands(kind)
    result, call = traced(ht.linear, x, w)
    assert call.kernel == f"bf16x{PRODUCTS[precision]}_32x32_amx"
    assert "strict" not in call.reason
    assert_close(result, bounded(x, w, PRODUCTS[precision], LEFT_OUT[precision]))
    if (kind, precision) == ("largest terms", "allow_bf16x3"):  # so the bound is no guess
        assert np.abs(result / (wide(x) @ wide(w).T) - 1).min() > LEFT_OUT[precision] / 4


@on_amx
@each_product
def test_six_products_on_amx_are_as_accurate_as_float32(product):
    ht.set_config(precision="allow_bf16x6")
    x, w = normal((64, 130)), normal((70, 130), seed=1)
    result, call = last_call(product, x, w)
    assert call.kernel == "bf16x6_32x32_amx"
    errors = [
        np.linalg.norm(r - product.expected(x, w).value) for r in (result, strict(product, x, w))
    ]
    assert errors[0] <= errors[1]


@on_amx
@each_precision
def test_three_products_on_amx_lose_nothing_against_bf16_weights(precision):
    ht.set_config(precision=precision)
    x = normal((3, 64))
    result, call = traced(ht.linear, x, ht.pack(np.eye(64, dtype=BF16)))
    assert call.kernel == "bf16x3_32x32_amx"
    assert_same_bits(result, x)


@on_amx
@each_precision
def test_packed_weights_on_amx_need_no_copy_and_ignore_the_batch(precision):
    ht.set_config(precision=precision)
    x, w = normal((50, 100)), ht.pack(normal((80, 100), seed=1))
    nbytes, whole = w.nbytes, ht.linear(x, w)
    for m in (1, 16, 17, 33):
        assert_same_bits(ht.linear(x[-m:], w), whole[-m:])
    assert w.nbytes == nbytes


@on_amx
@each_precision
@pytest.mark.parametrize("packed", [False, True])
def test_rows_out_of_range_on_amx_give_what_strict_gives(precision, packed):
    ht.set_config(precision=precision)
    x, w, bias = normal((64, 64)), normal((64, 64), seed=1), normal((64,), seed=2)
    w = ht.pack(w) if packed else w
    usual = ht.linear(x, w, bias)
    odd = {1: np.inf, 5: -np.inf, 6: np.nan, 20: 1e-40, 21: 2.0**-104, 40: 1e-30, 63: 3.4e38}
    for row, value in odd.items():
        x[row, row] = value
    result, call = traced(ht.linear, x, w, bias)
    assert "7 of the rows ran as strict" in call.reason
    outside = np.isin(np.arange(64), list(odd))
    assert_same_bits(result[outside], strict(ht.linear, x, w, bias)[outside])
    assert_same_bits(result[~outside], usual[~outside])


@on_amx
@each_product
@pytest.mark.parametrize("value", [np.inf, np.nan, 1e-40])
def test_weights_out_of_range_on_amx_give_what_strict_gives(product, value):
    ht.set_config(precision="allow_bf16x6")
    x, w = normal((64, 64)), normal((64, 64), seed=1)
    w[63, 63] = value
    result, call = last_call(product, x, w)
    assert "allow_bf16x6 runs as strict" in call.reason
    assert_same_bits(result, strict(product, x, w))


@on_amx
def test_each_matrix_of_a_stack_on_amx_has_its_own_range():
    ht.set_config(precision="allow_bf16x3")
    a, b = normal((3, 64, 64)), normal((3, 64, 64), seed=1)
    b[1, 2, 3], a[2, 7, 0] = np.inf, 1e-39
    result = ht.matmul(a, b)
    for i in range(3):
        assert_same_bits(result[i], ht.matmul(a[i], b[i]))
    assert_same_bits(result[2, 7], strict(ht.matmul, a, b)[2, 7])


@on_amx
@each_precision
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "dot"])
def test_pairwise_distances_on_amx(precision, metric):
    ht.set_config(precision=precision)
    # Clusters of every tightness, so that pairs lie on both sides of the limit for exact sums.
    rows = normal((4, 200))[np.arange(72) % 4] + 50
    rows += np.geomspace(1e-3, 1, 72, dtype=F32)[:, None] * normal((72, 200), seed=1)
    found, call = traced(ht.pairwise_distances, rows, metric=metric)
    assert call.kernel == f"bf16x{PRODUCTS[precision]}_32x32_amx"
    assert_same_bits(found, found.T)

    x, six = wide(rows), precision == "allow_bf16x6"
    norms = np.outer(*[np.linalg.norm(x, axis=1)] * 2)
    if metric.endswith("euclidean"):
        exact = np.linalg.norm(x[:, None] - x, axis=2) ** (2 if metric == "sqeuclidean" else 1)
        allowed = (1e-4 if six else 1e-3) * exact
    else:
        exact = x @ x.T if metric == "dot" else 1 - x @ x.T / norms
        allowed = (1e-5 if six else 5e-5) * (norms if metric == "dot" else 1)
    assert_close(found, Bounded(exact, allowed))


@on_amx
@pytest.mark.parametrize(
    ("precision", "products"), [("strict", 6), ("require_bf16", 6), ("allow_bf16x3", 3)]
)
def test_a_float32_model_on_amx_chooses_its_products_as_it_loads(tmp_path, precision, products):
    folder, texts = write_embedder(tmp_path), random_texts([3, 20])
    with ht.config_context(max_isa="avx2"):
        on_fma = Embedder.load(folder)
    with ht.config_context(precision=precision):
        model = Embedder.load(folder)
    vectors, call = traced(model.encode, texts)
    assert call.kernel == f"bf16x{products}_32x32_amx"
    assert model.nbytes <= 1.5 * on_fma.nbytes
    # A few layers' errors, each about the share that is left out or a few roundings.
    expected, share = on_fma.encode(texts), max(LEFT_OUT[f"allow_bf16x{products}"], 2.0**-21)
    assert np.linalg.norm(vectors - expected) <= 8 * share * np.linalg.norm(expected)


@each_precision
def test_without_amx_or_below_64_they_run_as_strict(precision):
    ht.set_config(precision=precision)
    x = normal((64, 64))
    for max_isa, w in [("avx512_bf16", x), (None, x[:63])]:
        ht.set_config(max_isa=max_isa)
        for function in (ht.linear, ht.pairwise_distances):
            result, call = traced(function, x, w)
            assert f"{precision} runs as strict" in call.reason
            assert_same_bits(result, strict(function, x, w))
