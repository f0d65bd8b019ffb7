"""The fixed rule that leaves some sizes to PyTorch."""

import functools

import pytest
import torch
from torch import bfloat16, nn
from torch_support import GATED, HANDED_ON, LINEAR, assert_same_model, tiny_model, traced

import halftile as ht
from halftile._integrations.torch import sizes
from halftile.torch import accelerate

pytestmark = [pytest.mark.usefixtures("own_backend"), pytest.mark.filterwarnings("error:halftile")]

XEON = "linux", "Intel(R) Xeon(R) Platinum 8480+"
EPYC = "linux", "AMD EPYC 7763 64-Core Processor"
ZEN4 = "linux", "AMD EPYC 9654 96-Core Processor", "avx512f"
APPLE = "darwin", "arm"


@pytest.fixture
def pretend(monkeypatch):
    def pretend(platform, cpu, *features):
        ht.set_config(max_isa=None)
        with monkeypatch.context() as patch:
            patch.setattr("sys.platform", platform)
            patch.setattr("halftile.system.cpu_model", lambda: cpu)
            patch.setattr("halftile._core.cpu_features", lambda: features)
            rows = {packed: sizes._rows_for_blas.__wrapped__(packed) for packed in (False, True)}
        monkeypatch.setattr(sizes, "_rows_for_blas", rows.get)

    return pretend


@pytest.mark.parametrize("pack", [False, True])
def test_the_same_call_always_has_the_same_bits(pack):
    layer, x = accelerate(nn.Linear(512, 512), pack=pack), torch.randn(64, 512)
    assert len({traced(layer, x)[0].numpy().tobytes() for _ in range(80)}) == 1


@pytest.mark.parametrize(
    ("machine", "rows", "options", "settings", "path"),
    [
        (XEON, 511, {}, {}, LINEAR),
        (XEON, 512, {}, {}, HANDED_ON),
        (XEON, 512, {"pack": True}, {}, LINEAR),
        (XEON, 512, {}, {"backend": "native"}, LINEAR),
        (XEON, 512, {}, {"precision": "allow_bf16"}, LINEAR),
        (XEON, 512, {}, {"max_isa": "portable"}, LINEAR),
        (EPYC, 1023, {}, {}, LINEAR),
        (EPYC, 1024, {}, {}, HANDED_ON),
        (ZEN4, 4096, {}, {}, LINEAR),
        (APPLE, 31, {}, {}, LINEAR),
        (APPLE, 32, {"pack": True}, {}, HANDED_ON),
        (APPLE, 32, {"dtype": bfloat16}, {}, LINEAR),
    ],
)
def test_a_size_has_one_owner_from_the_first_call(pretend, machine, rows, options, settings, path):
    pretend(*machine)
    layer, x = accelerate(nn.Linear(16, 8), **options), torch.randn(1, rows, 16)
    with ht.config_context(**settings):
        assert [traced(layer, x)[1][-1] for _ in range(3)] == 3 * [path]


def test_bf16_is_never_left_for_its_size(pretend):
    pretend(*XEON)
    layer = accelerate(nn.Linear(16, 8, dtype=bfloat16))
    assert traced(layer, torch.randn(512, 16, dtype=bfloat16))[1] == [LINEAR]


def test_a_gated_block_follows_the_rule_as_one(pretend):
    pretend(*XEON)
    plain, ours = (tiny_model().model.layers[0].mlp for _ in range(2))
    for rows, expected in (511, [GATED, LINEAR]), (512, 3 * [HANDED_ON]):
        x = torch.randn(rows, 64)
        result, calls = traced(accelerate(ours), x)
        assert calls == expected
        assert_same_model(result, plain(x).detach())


def test_under_autocast_a_weight_is_rounded_for_one_call_only_if_that_pays(pretend):
    pretend(*EPYC)
    call = functools.partial(traced, accelerate(nn.Linear(16, 8)))
    with torch.autocast("cpu"):
        assert call(torch.randn(7, 16))[1] == [HANDED_ON]
        assert call(torch.randn(8, 16))[1] == [HANDED_ON if ht.machine().has_bf16 else LINEAR]
