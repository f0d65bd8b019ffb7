"""Packed weights own their values, and their pickles open anywhere."""

import copy
import gc
import pickle
import pickletools
import weakref

import numpy as np
import pytest
import reference
from products import each_product
from reference import assert_exact, assert_same_bits
from samples import BF16, F32, each_dtype, integers, normal

import halftile as ht


def values_of(packed):
    return ht.linear(np.eye(packed.shape[1], dtype=F32), packed).T.astype(packed.dtype)


@each_dtype
@pytest.mark.parametrize("source", [F32, BF16, np.float64, np.float16, np.int8])
def test_pack_converts(dtype, source):
    w = (9 * normal((5, 9))).astype(source)
    packed = ht.pack(w, dtype=dtype)
    assert isinstance(packed, ht.PackedWeight)
    assert (packed.shape, packed.dtype) == ((5, 9), dtype)
    assert repr(packed) == f"PackedWeight(shape=(5, 9), dtype={dtype})"
    assert_same_bits(values_of(packed), w.astype(dtype))


def test_packed_weights_can_be_packed_again():
    w = normal((5, 9))
    assert_same_bits(values_of(ht.pack(ht.pack(w), dtype=BF16)), w.astype(BF16))


@pytest.mark.parametrize("shape", [(576, 576), (192, 576), (2048, 640), (1153, 257)])
def test_a_model_matrix_takes_its_own_bytes(isa, own_backend, shape):
    w = np.ones(shape, BF16)
    packed = ht.pack(w)
    for m in (1, 20):
        ht.linear(np.ones((m, shape[1]), BF16), packed)
        ht.linear(np.ones((m, shape[1]), F32), packed)
    assert w.nbytes <= packed.nbytes <= (1.05 if shape[0] % 64 == 0 else 1.1) * w.nbytes


@each_dtype
def test_later_writes_do_not_reach_packed_weights(dtype):
    x, w = integers((3, 64), dtype), integers((64, 64), dtype, seed=1)
    packed, expected, source = ht.pack(w), reference.linear(x, w), weakref.ref(w)
    w[...] = 0
    del w
    assert source() is None
    for max_isa in (None, "portable"):
        with ht.config_context(max_isa=max_isa):
            assert_exact(ht.linear(x, packed), expected)


@each_product
@each_dtype
@pytest.mark.parametrize("m", [1, 100])
def test_new_values_at_an_old_address_are_seen(product, dtype, m):
    x, w = np.empty((m, 70), dtype), np.empty((300, 70), dtype)
    for seed in range(3):
        x[...], w[...] = integers(x.shape, seed=seed), integers(w.shape, seed=9 + seed)
        assert_exact(product(x, w), product.expected(x, w))


def test_no_cache_keeps_an_operand_alive():
    x, w = normal((3, 9)), normal((5, 9))
    packed = ht.pack(w)
    with ht.profile() as profile:
        results = [ht.linear(x, packed), ht.linear(x, w), ht.matmul(x, w.T)]
    references = [weakref.ref(value) for value in (x, w, packed, *results)]
    del x, w, packed, results
    gc.collect()
    assert profile.calls
    assert all(reference() is None for reference in references)


@pytest.mark.kernels
@each_dtype
def test_weights_move_between_instruction_sets(isa, dtype):
    x, w = integers((7, 35), dtype), integers((67, 35), dtype, seed=1)
    packed = ht.pack(w)
    saved = pickle.dumps(packed)
    with ht.config_context(max_isa="portable"):
        assert saved == pickle.dumps(ht.pack(w))
        loaded = pickle.loads(saved)
        for weight in (packed, loaded):
            assert_exact(ht.linear(x, weight), reference.linear(x, w))
    assert_exact(ht.linear(x, loaded), reference.linear(x, w))


@each_dtype
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (70, 33)])
def test_copies_keep_every_bit(dtype, shape):
    bits = np.random.default_rng(0).integers(256, size=(*shape, dtype.itemsize), dtype=np.uint8)
    packed = ht.pack(bits.view(dtype)[..., 0])
    protocols = range(pickle.HIGHEST_PROTOCOL + 1)
    copies = [pickle.loads(pickle.dumps(packed, protocol)) for protocol in protocols]
    for other in (*copies, copy.copy(packed), copy.deepcopy(packed)):
        assert (other.shape, other.dtype) == (shape, dtype)
        assert other.__getstate__()["bits"].tobytes() == bits.tobytes()


def test_a_pickle_opens_from_a_memory_map(tmp_path):
    joblib, w = pytest.importorskip("joblib"), normal((5, 9))
    joblib.dump(ht.pack(w), tmp_path / "w")
    assert_same_bits(values_of(joblib.load(tmp_path / "w", mmap_mode="r")), w)


def test_a_pickle_names_no_private_module_of_ours():
    saved = pickle.dumps(ht.pack(np.ones((2, 2), BF16)), 2)
    names = [name for op, name, _ in pickletools.genops(saved) if op.name == "GLOBAL"]
    assert [name for name in names if "halftile" in name or "ml_dtypes" in name] == [
        "halftile PackedWeight"
    ]


def restore(state):
    object.__new__(ht.PackedWeight).__setstate__(state)


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(ValueError, match=r"format 3.*upgrade halftile"):
        restore({"format": 3})


@pytest.mark.parametrize(
    "damage",
    [
        {"format": None},
        {"format": 0},
        {"format": "1"},
        {"dtype": "float16"},
        {"dtype": "bfloat16"},
        {"dtype": []},
        {"bits": None},
        {"bits": [[1], [2, 3]]},
        {"bits": np.ones(4, "<u4")},
        {"bits": np.ones((2, 2), F32)},
    ],
    ids=str,
)
def test_a_damaged_pickle_says_so(damage):
    state = ht.pack(np.ones((2, 2), F32)).__getstate__()
    for damaged in (state | damage, list(state)):
        with pytest.raises(ValueError, match="damaged"):
            restore(damaged)
