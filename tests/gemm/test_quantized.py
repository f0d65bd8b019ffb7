"""Weights of eight bits, and of four."""

import pickle

import numpy as np
import pytest
import reference
from calls import traced
from reference import assert_same_bits
from samples import BF16, F32, each_dtype, normal

import halftile as ht
from halftile.gemm.packed import pack_as

pytestmark = pytest.mark.usefixtures("own_backend")


def int8(w):
    return ht.pack(w, quantize="int8")


def relative(found, wanted):
    """Each row's error, over its norm."""
    return np.linalg.norm(found - wanted, axis=-1) / np.linalg.norm(wanted, axis=-1)


@pytest.mark.parametrize(
    ("name", "error", "share"), [("int8", 0.011, 0.25), ("int4", 0.125, 0.125)]
)
def test_size_and_error(name, error, share):
    # Steps of at most 4.8 deviations / 127 err by a step / sqrt(12). Lloyd and Max's err by 0.097.
    w = normal((96, 1024)) * np.logspace(-20, 20, 96, dtype=F32)[:, None]
    packed = pack_as(w, name)
    assert (packed.shape, packed.dtype) == (w.shape, np.int8)
    assert packed.nbytes / w.nbytes == pytest.approx(share, rel=0.02)
    assert relative(packed._values().astype(float), w.astype(float)).max() < error


def test_an_outlier_does_not_coarsen_its_row():
    w = normal((8, 256))
    w[:, 5] = 60  # without the rotation, the others would err by 60 / 127 / sqrt(12) = 0.14
    assert np.sqrt(np.mean((int8(w)._values() - w) ** 2)) < 0.03


@pytest.mark.kernels
@each_dtype
@pytest.mark.parametrize("k", [1, 64, 200])
def test_layers_are_close_to_those_of_the_values_that_are_kept(isa, dtype, k):
    x, bias = normal((37, k), dtype), normal(70)
    gate, up = (int8(normal((70, k), seed=seed)) for seed in (1, 2))
    layer, call = traced(ht.linear, x, gate, bias, scale=0.5, activation="gelu", out_dtype=F32)
    assert call.kernel.startswith("i8_")
    wanted = reference.linear(x, gate._values(), bias, scale=0.5, activation="gelu")
    assert relative(layer, wanted.value).max() < 1e-3
    gated = ht.gated_linear(x, gate, up, activation="silu", out_dtype=F32)
    wanted = reference.gated_linear(x, gate._values(), up._values(), activation="silu")
    assert relative(gated, wanted.value).max() < 1e-3
    assert ht.linear(x, gate).dtype == dtype
    for rows in (3, slice(5, 9), slice(0, 20)):
        assert_same_bits(
            ht.gated_linear(x[rows], gate, up, activation="silu", out_dtype=F32), gated[rows]
        )


@pytest.mark.kernels
def test_zeros_and_nan_stay_in_their_rows_and_columns(isa):
    x, w = normal((4, 70)), normal((5, 70), seed=1)
    x[0], x[1, 3], w[0], w[1, 3] = 0, np.nan, 0, np.inf
    result = ht.linear(x, int8(w))
    assert np.isnan(result[1]).all()
    assert np.isnan(result[:, 1]).all()
    rest = np.delete(np.delete(result, 1, 0), 1, 1)
    assert not rest[0].any()
    assert not rest[:, 0].any()
    assert np.isfinite(rest).all()


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (70, 33)])
def test_a_pickle_keeps_every_bit_on_any_cpu(shape):
    packed, x = int8(normal(shape, BF16)), normal((2, shape[1]))
    saved = pickle.dumps(packed)
    with ht.config_context(max_isa="portable"):
        loaded = pickle.loads(saved)
        assert pickle.dumps(loaded) == saved == pickle.dumps(int8(normal(shape, BF16)))
    assert_same_bits(ht.linear(x, loaded), ht.linear(x, packed))


def test_the_saved_bytes_mean_what_the_docs_say():
    packed = int8(normal((3, 100)))
    state, hadamard = packed.__getstate__(), np.ones((1, 1))
    for _ in range(6):
        hadamard = np.block([[hadamard, hadamard], [hadamard, -hadamard]])
    blocks = (state["bits"].astype(float) - 128).reshape(3, 2, 64) @ hadamard / 8
    values = (blocks.reshape(3, 128) * state["scales"][:, None])[:, : state["columns"]]
    np.testing.assert_allclose(packed._values(), values, rtol=1e-6)


@pytest.mark.parametrize(
    "damage",
    [{"format": 1}, {"columns": 200}, {"columns": "9"}, {"scales": None}, {"scales": [1]}],
    ids=str,
)
def test_a_damaged_pickle_says_so(damage):
    with pytest.raises(ValueError, match="damaged"):
        object.__new__(ht.PackedWeight).__setstate__(int8(normal((2, 9))).__getstate__() | damage)


def test_float64_rows_meet_the_values_that_are_kept():
    packed, x = int8(normal((5, 9)).astype(float)), normal((2, 9)).astype(float)
    np.testing.assert_allclose(ht.linear(x, packed), x @ packed._values().T)


def test_errors():
    w = normal((2, 3))
    with pytest.raises(ValueError, match="quantize must be None or 'int8'; got 'int4'"):
        ht.pack(w, quantize="int4")
    with pytest.raises(ValueError, match="at most 65536 columns, and this one has 65537"):
        int8(np.ones((1, 65537), F32))
    with pytest.raises(TypeError, match="only one of w_gate and w_up is quantized"):
        ht.gated_linear(w, int8(w), w, activation=None)
