"""The precision policy: float32 is rounded when the caller allows it, and the record says so."""

import numpy as np
import pytest
from calls import kernel_of, traced
from processes import address_space, linux_only, run_isolated
from products import PRODUCTS, each_product, last_call
from reference import assert_close, assert_same_bits
from samples import BF16, F32, each_pair, normal

import halftile as ht
from halftile import cpu

pytestmark = pytest.mark.kernels

FINE = 1 + 2**-10  # 1 in BF16
PRECISIONS = ["strict", "allow_bf16", "require_bf16"]


def rounds(name, m=64, n=64, k=64, left=F32, right=F32):
    """Whether a product rounds, with its reason. The values and the record must agree on it."""
    x, w = np.full((m, k), FINE).astype(left), (FINE * np.eye(n, k)).astype(right)
    product = PRODUCTS[name]
    result, call = last_call(product, x, w)
    rounded = kernel_of(call).a == "bfloat16"
    assert result.dtype == F32
    assert_close(result, product.expected(*(a.astype(BF16) if rounded else a for a in (x, w))))
    return rounded, call.reason


def test_strict_is_the_default_and_changes_nothing(isa):
    x = np.full((128, 128), FINE, F32)
    result, call = traced(ht.matmul, x, np.eye(128, dtype=F32))
    assert_same_bits(result, x)
    assert "strict" in call.reason


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("left", "right"), [(F32, F32), (F32, BF16), (BF16, F32)], ids=str)
def test_rounding_needs_permission_and_instructions(isa, precision, left, right):
    ht.set_config(precision=precision)
    for name in PRODUCTS:
        rounded, reason = rounds(name, left=left, right=right)
        assert rounded == (precision != "strict" and ht.machine().has_bf16)
        assert precision in reason
        if precision != "strict" and not rounded:
            assert "no BF16 instructions" in reason


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("size", ["m", "n", "k"])
def test_allow_bf16_starts_at_64(bf16_instructions, name, size):
    ht.set_config(precision="allow_bf16")
    rounded, reason = rounds(name, **{size: 63})
    assert rounded == (size == "m" and "packed" in name)
    assert rounded or "below 64" in reason


def test_a_stack_of_small_matrices_is_still_small(bf16_instructions):
    ht.set_config(precision="allow_bf16")
    x, eye = np.full((32, 2, 64), FINE, F32), np.eye(64, dtype=F32)
    assert (ht.matmul(x, eye) == FINE).all()
    assert (ht.linear(x, eye) == 1).all()  # its M counts every row


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("bf16_rate", [0.5, 1, 2])
def test_only_allow_bf16_asks_which_is_faster(bf16_instructions, pin_rates, name, bf16_rate):
    pin_rates(bfloat16=bf16_rate)
    with ht.config_context(precision="allow_bf16"):
        rounded, reason = rounds(name)
    assert rounded == (bf16_rate > 1)
    assert rounded or "FMA is faster" in reason
    with ht.config_context(precision="require_bf16"):
        assert rounds(name, 1, 1, 1)[0]


@each_product
@pytest.mark.parametrize("bf16_rate", [0.5, 2])
def test_bf16_operands_take_the_faster_kernel(isa, own_backend, pin_rates, product, bf16_rate):
    pin_rates(bfloat16=bf16_rate)
    x, w = normal((3, 9), BF16), normal((5, 9), BF16, seed=1)
    result, call = last_call(product, x, w)
    narrow = bf16_rate > 1 and ht.machine().has_bf16
    assert (kernel_of(call).a == "bfloat16") == narrow
    assert kernel_of(call).b == "bfloat16"
    assert_close(result, product.expected(x, w))


@each_pair
def test_the_newest_allowed_kernel_runs(isa, left, right):
    kernel = kernel_of(traced(ht.linear, np.ones(3, left), np.ones((2, 3), right))[1])
    alike = [k for k in cpu.MATMUL_KERNELS if (k.a, k.b) == (kernel.a, kernel.b)]
    assert cpu.fallback_reason(kernel, isa) is None
    assert all(cpu.fallback_reason(newer, isa) for newer in alike[alike.index(kernel) + 1 :])


@each_product
def test_operands_are_rounded_to_nearest_even(bf16_instructions, product):
    x, w = normal((9, 35)), normal((70, 35), seed=1)
    x[:, 0], x[:, 1] = 1 + 2**-8, 1 + 3 * 2**-8
    with ht.config_context(precision="require_bf16"):
        result = product(x, w)
    assert_close(result, product.expected(x.astype(BF16), w.astype(BF16)))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_float64_is_never_narrowed(pin_rates, precision):
    pin_rates()
    ht.set_config(precision=precision)
    x = np.full((64, 64), 1 + 2**-40)
    for result in (ht.matmul(x, np.eye(64)), ht.linear(x, ht.pack(np.eye(64), dtype=BF16))):
        assert_same_bits(result, x)


def test_packing_under_require_bf16_keeps_the_float32_values(bf16_instructions):
    x, w = np.ones((1, 64), F32), FINE * np.eye(64, dtype=F32)
    with ht.config_context(precision="require_bf16"):
        packed = ht.pack(w)
        for _ in range(2):
            assert (ht.linear(x, packed) == 1).all()
            assert packed.nbytes == w.nbytes * 3 // 2
    assert (ht.linear(x, packed) == FINE).all()


def without_room_to_round(precision):
    ht.set_config(backend="auto", threads=1)
    x, w = normal((3, 2048)), normal((4096, 2048), seed=1)
    packed = ht.pack(w)
    layers = [
        lambda: ht.linear(x, packed, w[:, 0]),
        lambda: ht.gated_linear(x, packed, packed, activation="silu"),
    ]
    strict = [layer() for layer in layers]
    for kernel in cpu.usable(cpu.MATMUL_KERNELS, None):
        kernel.rate = 2 if kernel.a == "bfloat16" else 1
    ht.set_config(precision=precision)
    with address_space(8 << 20):
        for layer, expected in zip(layers, strict, strict=True):
            result, call = traced(layer)
            assert_same_bits(result, expected)
            assert "no memory" in call.reason


@linux_only
@pytest.mark.parametrize("precision", PRECISIONS[1:])
def test_without_memory_for_the_rounded_copy(bf16_instructions, precision):
    run_isolated(without_room_to_round, precision)


def test_strict_keeps_subnormals(isa):
    x = np.full((2, 3), 2.0**-130, F32)
    assert (ht.matmul(x, np.ones((3, 2), F32)) == 3 * 2.0**-130).all()


def test_rates_are_measured_once():
    for kernel in cpu.usable(cpu.MATMUL_KERNELS, None):
        assert kernel.rate == kernel.rate > 0
