"""The settings, their variables and their scope."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from calls import kernel_of, traced
from processes import run_isolated
from samples import F32

import halftile as ht
from halftile import system

ISAS = ["portable", "avx2", "avx_vnni", "avx512", "avx512_vnni", "avx512_bf16", "amx"]
VALUES = {
    "precision": ["strict", "allow_bf16x6", "allow_bf16x3", "allow_bf16", "require_bf16"],
    "backend": ["auto", "native", *ht._core.BACKENDS],
    "threads": [1, 64, np.int64(3)],
    "max_isa": [None, *ISAS, "neon", "neon_dot", "neon_bf16"],
    "autotune": [True, False, np.False_],
    "progress": [None, True, False],
}
A = np.ones((2, 2), F32)


def precision():
    return ht.get_config()["precision"]


def test_defaults():
    defaults = {name: values[0] for name, values in VALUES.items()}
    assert ht.get_config() == defaults | {"threads": system.limits.current().cores}


@pytest.mark.parametrize("name", VALUES)
def test_every_value_is_taken_and_a_product_still_runs(name):
    for value in VALUES[name]:
        before = ht.get_config()
        ht.set_config(**{name: value})
        assert ht.get_config() == before | {name: value}
        assert (ht.matmul(A, A) == 2).all()


def test_get_config_gives_a_copy_that_can_be_set_again():
    saved = ht.get_config()
    ht.get_config()["precision"] = "allow_bf16"
    assert precision() == "strict"
    ht.set_config(precision="allow_bf16", threads=7)
    ht.set_config(**saved)
    assert ht.get_config() == saved


def test_threads_none_goes_back_to_the_default():
    default = ht.get_config()["threads"]
    ht.set_config(threads=default + 1)
    ht.set_config(threads=None)
    assert ht.get_config()["threads"] == default


@pytest.mark.parametrize(
    ("name", "value", "known"),
    [
        ("precision", "fast", "'allow_bf16x3', 'allow_bf16', 'require_bf16'"),
        ("precision", None, "'strict'"),
        ("backend", ["native"], "'auto', 'native', 'brgemm', 'onednn'"),
        ("max_isa", "sse2", "'avx2'.*'neon'"),
        ("autotune", "off", "True, False"),
        ("progress", 2, "None, True, False"),
        *(("threads", value, "whole number from 1") for value in (0, -1, 1.5, "2", True, 10**6)),
    ],
)
def test_an_unknown_value_lists_the_known_ones_and_changes_nothing(name, value, known):
    before, changes = ht.get_config(), {"backend": "native", "autotune": False, name: value}
    with pytest.raises(ValueError, match=f"{name} must be.*{known}"):
        ht.set_config(**changes)
    with pytest.raises(ValueError, match=name), ht.config_context(**changes):
        pass
    assert ht.get_config() == before


def test_an_unknown_setting_lists_the_known_ones():
    with pytest.raises(TypeError, match=r"'thread'.*precision, backend, threads"):
        ht.set_config(thread=1)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("precision", "Allow_BF16", "allow_bf16"),
        ("precision", "", "strict"),
        ("backend", " NATIVE ", "native"),
        ("threads", "3", 3),
        ("max_isa", "AVX2", "avx2"),
        ("max_isa", "none", None),
        *((name, text, True) for name in ("autotune", "progress") for text in ("ON", "1")),
        *((name, text, False) for name in ("autotune", "progress") for text in ("Off", "0")),
    ],
)
def test_variables(monkeypatch, name, text, value):
    monkeypatch.setenv(f"HALFTILE_{name.upper()}", text)
    assert ht.get_config()[name] == value
    ht.set_config(**{name: VALUES[name][0]})
    assert ht.get_config()[name] == VALUES[name][0]


@pytest.mark.parametrize(
    ("variable", "text", "known"),
    [
        ("HALFTILE_PRECISION", "fast", "allow_bf16x3, allow_bf16, require_bf16"),
        ("HALFTILE_AUTOTUNE", "maybe", "on, off"),
        ("HALFTILE_THREADS", "0", "whole number"),
        ("HALFTILE_THREADS", "two", "whole number"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, variable, text, known):
    monkeypatch.setenv(variable, text)
    with pytest.raises(ValueError, match=f"{variable} must be.*{known}.*{text}"):
        ht.matmul(A, A)


@pytest.mark.parametrize(
    ("ours", "openmp", "threads"),
    [("", "5", 5), ("", "5,2", 5), ("3", "5", 3), ("", "0", None), ("", "many", None)],
)
def test_openmps_variable_comes_second(monkeypatch, ours, openmp, threads):
    monkeypatch.setenv("HALFTILE_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert ht.get_config()["threads"] == (threads or system.limits.current().cores)


def mend_the_variable():
    with pytest.raises(ValueError, match="HALFTILE_PRECISION"):
        ht.get_config()
    os.environ["HALFTILE_PRECISION"] = "allow_bf16"
    assert precision() == "allow_bf16"


def test_a_bad_variable_does_not_break_import():
    run_isolated(mend_the_variable, env={"HALFTILE_PRECISION": "fast"})


def test_a_setting_reaches_the_next_call_of_a_remembered_shape():
    packed = ht.pack(A)
    for function, w in [(ht.matmul, A), (ht.linear, A), (ht.linear, packed)]:
        before = traced(function, A, w)[1].kernel
        ht.set_config(max_isa="portable")
        assert kernel_of(traced(function, A, w)[1]).isa == "portable"
        ht.set_config(max_isa=None)
        assert traced(function, A, w)[1].kernel == before


def test_contexts_nest_and_end_on_an_error():
    before = ht.get_config()
    with ht.config_context(precision="allow_bf16"):
        with pytest.raises(KeyError), ht.config_context(threads=7):
            raise KeyError
        with ht.config_context(threads=7):
            assert ht.get_config() == before | {"precision": "allow_bf16", "threads": 7}
        ht.set_config(autotune=False)
        assert ht.get_config() == before | {"precision": "allow_bf16", "autotune": False}
    assert ht.get_config() == before


def test_set_config_is_for_every_thread_and_a_context_for_one():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ht.set_config, precision="allow_bf16").result()
        assert precision() == "allow_bf16"
        with ht.config_context(precision="require_bf16"):
            assert pool.submit(precision).result() == "allow_bf16"


def test_each_task_has_its_own_context():
    async def task(value):
        with ht.config_context(precision=value):
            await asyncio.sleep(0)
            return precision()

    async def together():
        return await asyncio.gather(*map(task, VALUES["precision"]))

    assert asyncio.run(together()) == VALUES["precision"]
