"""``halftile tune``."""

import numpy as np
import pytest
from calls import forget_plans
from safetensors.numpy import save_file

import halftile as ht
from halftile.cli import main, tune
from halftile.gemm import offline_tuning


@pytest.fixture(autouse=True)
def empty_cache(own_backend, monkeypatch, tmp_path):
    monkeypatch.setenv("HALFTILE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(offline_tuning, "_MOST_COPIES", 2)
    monkeypatch.setattr(offline_tuning, "_LEAST_SECONDS", 0)
    forget_plans()
    yield
    forget_plans()


@pytest.mark.parametrize("options", [[], ["--wide"], ["--unpacked"]], ids=str)
def test_the_winner_is_shown_and_later_calls_use_it(capsys, options):
    assert main(["tune", "256x320", "-m", "1", "256", "--dtype", "float32", *options]) == 0
    shown = capsys.readouterr().out
    assert "nothing to tune at this size" in shown
    assert all(backend in shown for backend in ht.machine().backends)

    forget_plans()
    f32 = np.dtype(np.float32)
    layer = offline_tuning.Layer(256, 320, f32, f32, packed="--unpacked" not in options)
    calls = offline_tuning.Calls(offline_tuning.MockLayer(layer), 230, "auto", "on")
    assert calls.settle() == 0
    assert calls.record.config in shown


def test_a_models_shapes_are_tuned_once_each(tmp_path, capsys):
    w = np.ones((512, 256), ht.bfloat16)
    tensors = {"gate_proj": w, "up_proj": w, "down_proj": w.reshape(256, 512), "norm": w[0]}
    save_file(tensors, tmp_path / "model.safetensors")
    assert main(["tune", "--weights", str(tmp_path), "-m", "128"]) == 0
    rows = [
        line.split("|")[1].strip() for line in capsys.readouterr().out.split("\n") if "128×" in line
    ]
    assert sorted(rows) == ["128×256×512", "128×512×256", "128×512×256 gated"]


def test_a_back_end_is_recommended_only_where_it_wins():
    names = "native", "brgemm", "onednn"
    wins = [{"brgemm": 1.0, "onednn": 1.0}, {"brgemm": 1.44, "onednn": 1.1}]
    assert "1.20 times" in tune._advice(names, wins, False)
    assert "HALFTILE_BACKEND=brgemm" in tune._advice(names, wins, False)
    assert "at auto" in tune._advice(names, [{"brgemm": 1.02, "onednn": 0.7}], False)
    assert "make onednn" in tune._advice(names[:1], [{}], False)


@pytest.mark.parametrize("shape", ["640", "0x5", "3x4x5", "ax2"])
def test_a_bad_shape(capsys, shape):
    with pytest.raises(SystemExit):
        main(["tune", shape])
    assert "such as 2048x640" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to tune"),
        (["--weights", "absent.safetensors"], "no such file"),
        (["999999999x999999999"], "not enough memory"),
        (["512x256", "-m", "128"], "cannot write"),
    ],
)
def test_errors(capsys, tmp_path, arguments, message):
    if message == "cannot write":
        (tmp_path / "tuning").touch()
    assert main(["tune", *arguments]) == 1
    assert message in capsys.readouterr().err
