"""Each way to ask for a product, as a function of x and an (N, K) weight."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
import reference

import halftile as ht


class Product(NamedTuple):
    op: str
    run: Callable
    expected: Callable

    def __call__(self, x, w, **options):
        return self.run(x, w, **options)


def _matmul(x, w, **options):
    return ht.matmul(x, w.T, **options)


def _packed(x, w, **options):
    return ht.linear(x, ht.pack(w), **options)


def _gated(x, w, **options):
    return ht.gated_linear(x, w, w[::-1], activation="relu", **options)


def _gated_packed(x, w, **options):
    return ht.gated_linear(x, ht.pack(w), ht.pack(w[::-1]), activation="relu", **options)


def _expected_gated(x, w):
    return reference.gated_linear(x, w, w[::-1], activation="relu")


PRODUCTS = {
    "matmul": Product("matmul", _matmul, reference.linear),
    "linear": Product("linear", ht.linear, reference.linear),
    "packed": Product("linear", _packed, reference.linear),
    "gated": Product("gated_linear", _gated, _expected_gated),
    "gated packed": Product("gated_linear", _gated_packed, _expected_gated),
}

each_product = pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)


def last_call(product, x, w, **options):
    """The result, and the record of the product itself, after those of any packing."""
    with ht.profile() as profile:
        result = product(x, w, **options)
    assert profile.calls[-1].op == product.op
    return result, profile.calls[-1]
