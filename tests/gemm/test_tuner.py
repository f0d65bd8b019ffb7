"""The tuner on real calls, and its results between processes. tuner_test.cpp has its trials."""

import os

import numpy as np
import pytest
from calls import forget_plans
from processes import run_isolated
from reference import assert_same_bits
from samples import BF16, F32, normal

import halftile as ht
from halftile import _core, system, tuning

pytestmark = pytest.mark.usefixtures("own_backend")

ENOUGH = 60  # calls, for any tuning to settle


@pytest.fixture
def tried(monkeypatch, tmp_path):
    """The GEMM config of each call, from an empty cache folder."""
    seen, multiply = [], _core.multiply

    def spy(*args):
        record = _core.Record()
        result = multiply(*args[:-1], record)
        seen.append(record.config)
        return result

    monkeypatch.setattr(_core, "multiply", spy)
    monkeypatch.setenv("HALFTILE_CACHE_DIR", str(tmp_path))
    forget_plans()
    yield seen
    forget_plans()


def layer(calls=ENOUGH):
    x, w = normal((256, 300)), ht.pack(normal((300, 300), seed=1))
    results = [ht.linear(x, w) for _ in range(calls)]
    for result in results:
        assert_same_bits(result, results[0])


def saved():
    """The last config of each key in the file."""
    lines = tuning.results_file().read_text(errors="replace").split("\n")
    return dict(
        line.split("=") for line in lines if line.count("=") == 1 and line.startswith("auto")
    )


def test_real_calls_try_sizes_orders_and_splits_and_settle_with_the_same_bits(tried):
    layer()
    assert len(set(tried)) >= 5
    assert all(any(word in config for config in tried) for word in ("outer", "rows", "columns"))
    assert all(config.startswith("native ") for config in tried)
    assert len(set(tried[-5:])) == 1


@pytest.mark.parametrize(("size", "autotune"), [(256, False), (64, True)])
def test_no_tuning_when_it_is_off_or_the_product_is_small(tried, size, autotune):
    ht.set_config(autotune=autotune)
    a = np.ones((size, size), F32)
    for _ in range(ENOUGH):
        ht.matmul(a, a)
    assert len(set(tried)) == 1
    assert not tuning.results_file().exists()


def test_similar_batches_share_their_trials(tried):
    w = ht.pack(np.ones((256, 256), F32))
    for m in range(260, 264):
        ht.linear(np.ones((m, 256), F32), w)
    assert len(set(tried)) == 3


def test_other_work_is_tuned_apart(tried):
    x = np.ones((256, 256), F32)
    w = ht.pack(x)
    for _ in range(ENOUGH):
        ht.linear(x, w)
        ht.gated_linear(x, w, w, activation=None)
        ht.linear(x.astype(BF16), w)
        with ht.config_context(threads=ht.machine().threads + 1):
            ht.linear(x, w)
    assert len(saved()) == 4


def test_a_timing_never_chooses_another_back_end(tried):
    x = np.ones((2048, 512), F32)
    for w in x[:512], ht.pack(x[:512]):
        tried.clear()
        assert all((ht.linear(x, w) == 512).all() for _ in range(4))
        assert {config.split()[0] for config in tried} == {"native"}


def test_a_winner_is_used_at_once_by_the_next_process(tried):
    layer()
    ((key, winner),) = saved().items()
    assert winner == tried[-1]
    other = next(config for config in tried if config not in (tried[0], winner))
    with tuning.results_file().open("a") as file:
        file.write(f"\n{key}={other}")
    forget_plans()
    tried.clear()
    layer(3)
    assert tried == [other] * 3


def test_results_are_kept_for_each_cpu(monkeypatch):
    here = tuning.results_file()
    assert ht.__version__ in here.name
    monkeypatch.setattr(system, "cpu_model", lambda: "another")
    assert tuning.results_file() != here


DAMAGE = {
    "empty": b"",
    "cut short": "native 84×25".encode(),
    "binary": bytes(range(256)) * 99,
    "no blocks": "native 0×0×0".encode(),
    "too large": "native 99999999999999999999×256×256".encode(),
    "would change the bits": b"onednn",
    "past the file's limit": b"x" * 600_000,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_result_is_tuned_again(tried, damage):
    layer()
    (key,) = saved()
    tuning.results_file().write_bytes(f"\n{key}=".encode() + damage)
    forget_plans()
    tried.clear()
    layer()
    assert len(set(tried)) > 1
    assert saved() == {key: tried[-1]}
    assert tuning.results_file().stat().st_size < 100_000


@pytest.mark.parametrize("in_the_way", ["a file", "a folder"])
def test_a_cache_that_cannot_be_written_costs_only_time(tried, tmp_path, in_the_way):
    if in_the_way == "a file":
        (tmp_path / "tuning").touch()
    else:
        tuning.results_file().mkdir(parents=True)
    layer()
    assert len(set(tried[-5:])) == 1


def racing_writers():
    ht.set_config(backend="auto", threads=1)
    child = os.fork()
    for n in range(256 + bool(child), 266, 2):
        x, w = np.ones((256, 256), F32), ht.pack(np.ones((n, 256), F32))
        for _ in range(ENOUGH):
            ht.linear(x, w)
    if not child:
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert len(saved()) == 10


def test_two_processes_lose_nothing(tmp_path):
    run_isolated(racing_writers, env={"HALFTILE_CACHE_DIR": str(tmp_path)})
