"""oneDNN's two back ends. With ``--backend``, the rest of the suite runs on them too."""

import gc
import itertools
import os
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from calls import assert_served_as_set, traced
from processes import address_space, ctrl_c, linux_only, run_isolated, thread_count
from products import PRODUCTS, each_product, last_call
from reference import ACTIVATIONS, assert_close, assert_exact, assert_same_bits
from samples import BF16, F32, LAYOUTS, each_layout, each_pair, integers, normal

import halftile as ht
from halftile import _core
from halftile.cli import main

pytestmark = pytest.mark.usefixtures("own_backend")

BUILT = ht.machine().backends[1:]


@pytest.fixture(params=BUILT or [None])
def backend(request, own_backend):
    if request.param is None:
        pytest.skip("this build has no oneDNN; the onednn lane tests one that has")
    ht.set_config(backend=request.param)
    return request.param


def test_the_build_has_the_back_ends_that_its_lane_expects():
    assert set(BUILT) | set(_core.BACKEND_NOTES) == {"brgemm", "onednn"}
    assert os.environ.get("EXPECTED_BACKENDS", ",".join(BUILT)) == ",".join(BUILT)


@pytest.mark.parametrize("name", _core.BACKEND_NOTES)
def test_naming_a_back_end_that_is_not_built_says_how_to_build_it(name, monkeypatch, capsys):
    with pytest.raises(ValueError, match=f"{name} back end is not available.*make onednn"):
        ht.set_config(backend=name)
    assert ht.get_config()["backend"] == "auto"
    assert main(["info"]) == 0
    assert _core.BACKEND_NOTES[name] in " ".join(capsys.readouterr().out.split())
    assert main(["bench", "matmul", "--backend", name]) == 1
    assert "make onednn" in capsys.readouterr().err

    monkeypatch.setenv("HALFTILE_BACKEND", name)
    monkeypatch.setattr(ht.config, "_process", None)
    with pytest.raises(ValueError, match="make onednn"):
        ht.matmul(np.ones((2, 2), F32), np.ones((2, 2), F32))


@each_product
@each_pair
def test_tails_in_m_and_n(backend, product, left, right):
    for m, n, k in [(32, 32, 32), (33, 35, 96), (97, 129, 64), (230, 70, 1120)]:
        x, w = normal((m, k), left), normal((n, k), right, 1)
        result, call = last_call(product, x, w)
        assert_served_as_set(call, backend)
        assert call.backend == backend or right == BF16
        assert_close(result, product.expected(x, w))


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_every_width_in_the_layout_that_onednn_picks(backend, threads):
    ht.set_config(threads=threads)
    x, w = integers((300, 288)), integers((200, 288), seed=1)
    expected = reference.linear(x, w).value
    for n in [*range(1, 100, 3), 16, 24, 48, 64, 128, 129, 200]:
        packed = ht.pack(w[:n])
        for m in (2, 40, 300):
            result, call = traced(ht.linear, x[:m], packed)
            assert_served_as_set(call, backend)
            assert (result == expected[:m, :n]).all()


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_scale_bias_and_activation(backend, dtype, activation):
    x, w, bias = normal((40, 64), dtype), normal((67, 64), dtype, 1), normal(67, dtype, 2)
    for weight, b, scale, out_dtype in itertools.product(
        (w, ht.pack(w)), (None, bias), (1.0, -0.3), (F32, BF16)
    ):
        options = {"scale": scale, "activation": activation}
        result, call = traced(ht.linear, x, weight, b, out_dtype=out_dtype, **options)
        assert_served_as_set(call, backend)
        assert_close(result, reference.linear(x, w, b, **options))


@each_layout
def test_layouts_and_batches(backend, layout):
    a, b = integers((3, 2, 40, 64)), integers((3, 1, 64, 33), seed=1)
    result, call = traced(ht.matmul, layout(a), layout(b))
    assert call.backend == backend
    assert_exact(result, reference.matmul(a, b))


def test_one_shape_with_other_strides_is_another_kernel(backend):
    x, w = integers((40, 64)), integers((33, 64), seed=1)
    for name in ("padded", "transposed", "unaligned", "reversed rows"):
        out = LAYOUTS[name](np.full((40, 33), np.nan, F32))
        for rows, weight in itertools.product((x, LAYOUTS[name](x)), (w, LAYOUTS[name](w))):
            assert_exact(ht.linear(rows, weight), reference.linear(x, w))
            assert_exact(ht.linear(rows, weight, out=out), reference.linear(x, w))


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
@pytest.mark.parametrize("k", [33, 64, 70])
def test_nan_stays_in_its_row(backend, dtype, k):
    x, w = integers((40, k), dtype), integers((33, k), dtype, 1)
    clean = reference.linear(np.delete(x, 7, 0), w)
    x[7, 0] = np.nan
    for weight in (w, ht.pack(w)):
        result = ht.linear(x, weight, out_dtype=F32)
        assert np.isnan(result[7]).all()
        assert_exact(np.delete(result, 7, 0), clean)


def test_many_rows_go_in_bands(backend):
    x, w = integers((1501, 32)), integers((3000, 32), seed=1)
    for activation in (None, "relu"):
        result = ht.linear(x, w, activation=activation)
        assert (result == ACTIVATIONS[activation](x @ w.T)).all()


@pytest.mark.parametrize(
    ("m", "n", "k", "takers"),
    [
        (1, 64, 64, ()),
        (64, 64, 0, ()),
        (2, 1, 1, ("onednn",)),
        (31, 32, 32, ("onednn",)),
        (32, 31, 32, ("onednn",)),
        (32, 32, 48, ("onednn",)),
        (32, 32, 32, ("brgemm", "onednn")),
    ],
)
def test_sizes_that_are_declined(backend, m, n, k, takers):
    x, w = integers((m, k)), integers((n, k), seed=1)
    result, call = traced(ht.linear, x, w)
    assert_exact(result, reference.linear(x, w))
    assert call.backend == (backend if backend in takers else "native")
    assert backend in takers or call.reason.startswith(f"{backend} declines: it needs M")


def test_strict_and_max_isa_are_kept_by_declining(backend):
    x = np.full((64, 64), 1 + 2**-10, F32)
    result, call = traced(ht.linear, x, np.eye(64, dtype=BF16))
    assert_same_bits(result, x)
    assert (call.backend, "may not be rounded" in call.reason) == ("native", True)
    ht.set_config(max_isa="portable")
    call = traced(ht.linear, x, x)[1]
    assert (call.backend, "max_isa" in call.reason) == ("native", True)


def unrounded(backend):
    ht.set_config(backend=backend)
    x = np.full((128, 128), 1 + 2**-10, F32)
    assert_same_bits(ht.matmul(x, np.eye(128, dtype=F32)), x)


def test_onednns_own_variable_cannot_round(backend):
    run_isolated(unrounded, backend, env={"ONEDNN_DEFAULT_FPMATH_MODE": "BF16"})


def refused_by_onednn(backend):
    ht.set_config(backend=backend)
    x = integers((64, 64), BF16)
    result, call = traced(ht.linear, x, ht.pack(x), out_dtype=F32)
    assert_exact(result, reference.linear(x, x))
    assert call.backend == "native"
    assert call.reason.startswith(f"{backend} declines: oneDNN "), call


def test_a_refusal_by_onednn_is_the_reason(backend):
    run_isolated(refused_by_onednn, backend, env={"ONEDNN_MAX_CPU_ISA": "AVX2"})


def without_room_for_onednn():
    ht.set_config(backend="onednn", threads=1)
    x, w = integers((2, 2047)), integers((4096, 2047), seed=1)  # a depth that must be padded
    packed, expected = ht.pack(w), reference.linear(x, w)
    ht.linear(x, w[:9])
    with address_space(12 << 20):
        outcomes = [traced(ht.linear, x, weight) for weight in (w, packed)]
    for result, call in outcomes:
        assert_exact(result, expected)
        assert call.backend == "native"
        assert re.match("onednn failed: (out of|no) memory", call.reason)


@linux_only
def test_after_a_failure_the_native_path_gives_the_result(backend):
    run_isolated(without_room_for_onednn)


def test_a_search_says_that_it_is_native(backend):
    x = normal((64, 64))
    call = traced(ht.knn, x, x, 1)[1]
    assert (call.backend, "native back end only" in call.reason) == ("native", True)


def test_zones(backend):
    x = normal((45, 1056))
    zones = traced(ht.linear, x, ht.pack(x[:41]))[1].zones
    own = {"brgemm": {"pack", "brgemm"}, "onednn": {"reorder", "primitive", "epilogue"}}
    assert set(zones) == {"convert", "jit"} | own[backend]
    assert zones["jit"] > 0


def test_reordered_weights_belong_to_their_packed_matrix(backend):
    x, w = integers((200, 64)), integers((192, 64), seed=1)
    packed, expected = ht.pack(w), reference.linear(x, w)
    saved = pickle.dumps(packed)
    w[...] = 0
    for m in (200, 32, 77):
        assert (ht.linear(x[:m], packed) == expected.value[:m]).all()
    assert packed.nbytes == w.nbytes * (2 if backend == "onednn" else 1)
    assert pickle.dumps(packed) == saved
    for seed in range(3):  # others at the same address
        del packed
        gc.collect()
        w = integers((192, 64), seed=seed)
        packed = ht.pack(w)
        assert_exact(ht.linear(x, packed), reference.linear(x, w))


def test_concurrent_callers(backend):
    x, w = integers((300, 96)), integers((130, 96), seed=1)
    packed, expected = ht.pack(w), reference.linear(x, w).value

    def work(start):
        with ht.config_context(backend=backend, threads=1 + start % 3):
            return all(
                (ht.linear(x[:m], packed) == expected[:m]).all() for m in range(start, 300, 7)
            )

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(32, 40)))


def every_product(backend):
    x = integers((300, 256))
    for product in PRODUCTS.values():
        result, call = last_call(product, x, x)
        assert call.backend == backend
        assert_close(result, product.expected(x, x))


def counted_threads(backend):
    ht.set_config(backend=backend, threads=1)
    before = thread_count()
    every_product(backend)
    assert thread_count() == before
    ht.set_config(threads=3)
    every_product(backend)
    assert thread_count() == before + 2  # our pool's
    if not (child := os.fork()):
        every_product(backend)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


@linux_only
def test_onednn_starts_no_thread_and_survives_a_fork(backend):
    run_isolated(counted_threads, backend)


def many_shapes(backend, capacity):
    ht.set_config(backend=backend, threads=1)
    x, sizes = np.ones((96, 32), F32), []
    for m, n in itertools.product(range(32, 96), range(32, 48)):
        ht.linear(x[:m], x[:n])
        sizes.append(_core.onednn_cache_size())
    assert sizes[0] < 8
    assert sizes == sorted(sizes)
    assert sizes[-100] == sizes[-1] == capacity


def test_the_caches_are_bounded(backend):
    run_isolated(many_shapes, backend, {"brgemm": 512, "onednn": 128}[backend])


def interrupted(backend):
    ht.set_config(backend=backend)
    ones = np.broadcast_to(np.ones((2048, 2048), F32), (500, 2048, 2048))
    with ctrl_c():
        ht.matmul(ones, ones[:, :, :32].copy())
    every_product(backend)


def test_ctrl_c(backend):
    run_isolated(interrupted, backend)
