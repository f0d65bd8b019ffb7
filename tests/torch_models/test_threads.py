"""Layers on PyTorch's OpenMP threads, in a fresh process that has no pool yet."""

import ctypes
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from processes import ctrl_c, linux_only, run_isolated, thread_count
from torch import nn

import halftile as ht
from halftile._integrations.torch import openmp
from halftile.torch import accelerate


def expect_no_thread_of_our_own(layer, x, expected):
    for team, threads in [(1, 4), (2, 4), (3, 2), (3, 3)]:
        torch.set_num_threads(team)
        torch.ones(1 << 20).add_(1)  # starts the team
        before = thread_count()
        for backend in ht.machine().backends:
            accelerate(layer, pack=True)  # so that packing is covered too
            with ht.config_context(threads=threads, backend=backend):
                torch.testing.assert_close(layer(x), expected)
        assert thread_count() <= before


def expect_other_calls_to_use_the_pool(layer, x):
    before = thread_count()
    with ht.config_context(threads=2):
        ht.linear(x, layer.weight)
    assert thread_count() == before + 1


def expect_a_forked_child_to_finish(layer, x, expected):
    def compare():  # through NumPy, since PyTorch's own parallel loops would hang here
        assert (layer(x).numpy() == expected.numpy()).all()

    child = multiprocessing.get_context("fork").Process(target=compare)
    child.start()
    child.join()
    assert child.exitcode == 0


def expect_concurrent_callers_to_agree(layer, x, expected):
    @torch.no_grad()
    def call(i):
        with ht.config_context(threads=1 + i % 3):
            return all(torch.equal(layer(x[i:]), expected[i:]) for _ in range(5))

    accelerate(layer, pack=True)  # they race to pack, too
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(call, range(8)))


def expect_ctrl_c_to_stop_a_long_product():
    wide = accelerate(nn.Linear(1 << 17, 64, bias=False), pack=True)
    wide(torch.ones(1 << 17))
    with ctrl_c():
        wide(torch.ones(1 << 17).expand(1 << 20, -1))  # minutes of work


def share_threads():
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    ht.set_config(threads=3, backend="native")
    layer, x = accelerate(nn.Linear(512, 1024)), torch.randn(64, 512)
    expected = layer(x)
    expect_no_thread_of_our_own(layer, x, expected)
    expect_ctrl_c_to_stop_a_long_product()
    expect_other_calls_to_use_the_pool(layer, x)
    expect_a_forked_child_to_finish(layer, x, expected)
    expect_concurrent_callers_to_agree(layer, x, expected)


@linux_only
def test_layers_share_pytorchs_threads():
    run_isolated(share_threads, env={"OMP_WAIT_POLICY": "passive"})


def expect_pytorchs_runtime(other, preloaded):
    threads, address = torch.get_num_threads(), openmp.entry_point()
    theirs = ctypes.CDLL(other, ctypes.RTLD_GLOBAL).GOMP_parallel
    assert openmp.entry_point() == address != 0
    assert (address == ctypes.cast(theirs, ctypes.c_void_p).value) == preloaded
    assert torch.get_num_threads() == threads


@linux_only
@pytest.mark.parametrize("preloaded", [False, True])
def test_a_second_runtime_is_used_only_if_pytorch_uses_it(preloaded, tmp_path):
    maps = Path("/proc/self/maps").read_text().split()
    bundled = [Path(word) for word in maps if "/libgomp" in word and "torch" in word]
    if not bundled:
        pytest.skip("this PyTorch brings no libgomp of its own")
    # Under another soname, or the loader would take the copy for the one that PyTorch links to.
    other = tmp_path / "libGOMP.so.1"
    other.write_bytes(bundled[0].read_bytes().replace(b"libgomp", b"libGOMP"))
    env = {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {other}"} if preloaded else {}
    run_isolated(expect_pytorchs_runtime, str(other), preloaded, env=env)
