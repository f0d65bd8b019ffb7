"""Which filter runs, and what the profile says of its work."""

import numpy as np
import pytest
from calls import traced
from samples import normal
from search.hard_data import blobs
from search.oracle import Oracle, assert_identical

import halftile as ht
from halftile import config, cpu
from halftile.search import filters

KERNELS = {kernel.name: kernel for kernel in cpu.FILTER_KERNELS}


def checked_knn(data, queries, k=5):
    """The kernel that served a search which proved right, and the search's record."""
    found, call = traced(ht.knn, data, queries, k)
    expected = Oracle(data, queries[:10], "euclidean").nearest(k)
    assert_identical([part[:10] for part in found], expected)
    return KERNELS[call.kernel], call


def test_each_call_leaves_one_record():
    data = normal((300, 40))
    with ht.profile() as profile:
        ht.knn(data, data[:7], 2)
        index = ht.Index(data)
        index.add(data[:80])
        index.search(data[:7], 2)
        index.search_radius(None, 1)
        index.pairs(1)
    assert [(call.op, call.shape, set(call.zones)) for call in profile.calls] == [
        ("knn", (7, 300, 40), {"build", "search"}),
        ("Index", (0, 300, 40), {"build"}),
        ("Index.add", (0, 80, 40), {"build"}),
        ("Index.search", (7, 380, 40), {"search"}),
        ("Index.search_radius", (380, 380, 40), {"search"}),
        ("Index.pairs", (380, 380, 40), {"search"}),
    ]
    for call in profile.calls:
        assert call.backend == "native"
        assert f"{KERNELS[call.kernel].b} filter" in call.reason


def most_survivors(kernel):
    return 80 if kernel.b_bits > 4 else 300


def test_few_rows_survive_the_filter(kernel):
    _, call = checked_knn(normal((3000, 64)), normal((50, 64), seed=1), 10)
    assert call.counts["pairs"] <= 50 * 3000
    assert 50 * 10 <= call.counts["survivors"] <= 50 * most_survivors(kernel)


def test_an_offset_and_an_outlier_do_not_blunt_the_filter(kernel):
    data = normal((3000, 64), float) + 1e6
    data[0] = 1e30
    assert checked_knn(data, data[1:51], 10)[1].counts["survivors"] <= 50 * most_survivors(kernel)


@pytest.mark.parametrize(
    "data",
    [
        normal((20_000, 2)),
        blobs(np.random.default_rng(0), (20_000, 48), centres=20, spread=0.01),
        np.ones((20_000, 48)),
    ],
    ids=["few columns", "clusters", "duplicates"],
)
def test_blocks_are_pruned(data):
    assert checked_knn(data, data[:500])[1].counts["pairs"] < 500 * 20_000 / 4


@pytest.mark.kernels
def test_the_tree_finds_the_directions_that_vary(isa, override):
    override(layout=ht._core.SegmentLayout.tree)
    rng = np.random.default_rng(0)
    data = rng.standard_normal((32_000, 64), np.float32) / 400
    data[:, :48:16] = rng.random((32_000, 3))  # A random sketch would add these three together.
    with ht.config_context(max_isa=isa):
        assert checked_knn(data, data[:20])[1].counts["pairs"] < 20 * len(data) / 3


@pytest.mark.parametrize("scale", [0, 1e-300, 1e-25, 1e25, 1e150])
@pytest.mark.parametrize("step", [2, 50, 4000])
def test_the_tree_is_fitted_to_rows_of_any_size(scale, step):
    data = np.random.default_rng(0).standard_normal((17_000, 20))
    data[np.arange(17_000) % step > 0] *= scale
    checked_knn(data, data[:10])


def test_small_clusters_get_scalers_of_their_own():
    data = blobs(np.random.default_rng(0), (6000, 48), centres=6, spread=0.001)
    assert checked_knn(data, data[:50])[1].counts["survivors"] < 50 * 50


@pytest.mark.kernels
def test_the_filter_obeys_max_isa(isa):
    usable = cpu.usable(cpu.FILTER_KERNELS, isa)
    kernel, _ = checked_knn(normal((200, 40)), normal((10, 40), seed=1))
    assert kernel in usable
    assert kernel.b == min((k.b for k in usable), key=lambda name: np.dtype(name).itemsize)


@pytest.mark.kernels
@pytest.mark.parametrize("columns", [8, 32769])
def test_no_int8_for_very_few_or_very_many_columns(isa, columns):
    assert checked_knn(normal((8, columns)), normal((5, columns), seed=1))[0].b != "int8"


def test_a_coarse_filter_gives_way_when_it_rules_out_too_little(isa):
    candidates = filters.candidates(64, config.current()).filters
    assert checked_knn(normal((4000, 64)), normal((2000, 64), seed=1))[0] is candidates[0]
    # These clusters are too small for scalers of their own, and too tight for a coarse code.
    data = blobs(np.random.default_rng(0), (4000, 64), centres=25, spread=1e-3)
    kernel, call = checked_knn(data, data[:2000])
    assert kernel in candidates[1:]
    assert "let too many rows through" in call.reason


@pytest.mark.kernels
@pytest.mark.parametrize("columns", [3, 40])
def test_require_bf16_uses_the_bf16_filter(bf16_instructions, pin_rates, columns):
    pin_rates(bfloat16=0.5)
    data = normal((200, columns))
    index = ht.Index(data)
    ht.set_config(precision="require_bf16")
    kernel, call = checked_knn(data, data[:10])
    assert (kernel.a, kernel.b) == ("bfloat16", "bfloat16")
    assert call.reason.startswith("require_bf16: ")
    assert traced(index.search, data, 1)[1].kernel == kernel.name


@pytest.mark.kernels
def test_require_bf16_without_the_instructions_runs_as_strict():
    data = normal((200, 40))
    ht.set_config(max_isa="portable")
    strict, _ = checked_knn(data, data[:10])
    ht.set_config(precision="require_bf16")
    kernel, call = checked_knn(data, data[:10])
    assert kernel is strict
    assert "require_bf16 runs as strict: no BF16 instructions" in call.reason


def test_an_index_follows_the_settings_of_each_call():
    data = normal((200, 40))
    index = ht.Index(data)
    expected, before = traced(index.search, None, 3)
    with ht.config_context(max_isa="portable"):
        found, call = traced(index.search, None, 3)
    assert KERNELS[call.kernel].isa == "portable"
    assert_identical(found, expected)
    assert traced(index.search, None, 3)[1].kernel == before.kernel
