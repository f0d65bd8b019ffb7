import gzip
import json
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from huggingface_hub.errors import EntryNotFoundError
from safetensors.numpy import save_file

from halftile.io.errors import CommandError
from halftile.models.checkpoint.matrices import find_matrices
from halftile_bench.search.datasets import read_fashion_mnist
from halftile_bench.search.idx import read_idx

MATRIX = np.arange(12.0).reshape(3, 4)
INDEX = "model.safetensors.index.json"


@pytest.fixture
def sharded(tmp_path):
    shards = {"a": "model-1.safetensors", "b": "model-2.safetensors"}
    for name, file in shards.items():
        save_file({name: MATRIX}, tmp_path / file)
    save_file({"stray": MATRIX}, tmp_path / "optimizer.safetensors")
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": shards}))
    return tmp_path


def use_hub(monkeypatch, folder):
    def download(repository, name, revision):
        if repository != "owner/model" or not (folder / name).exists():
            raise EntryNotFoundError(name) from answer
        return folder / name

    answer = OSError()
    answer.response = SimpleNamespace(status_code=404)
    (folder / "config.json").write_text('{"quantization_config": {"bits": 4}}')
    monkeypatch.setenv("HALFTILE_CACHE_DIR", str(folder / "cache"))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32, np.float64])
def test_only_float_matrices_are_read(dtype, tmp_path):
    path = tmp_path / "w.safetensors"
    others = {"bias": np.ones(3), "ids": np.ones((2, 2), int), "empty": np.ones((0, 2))}
    save_file({"w": MATRIX.astype(dtype), **others}, path)
    (matrix,) = find_matrices(str(path))
    assert matrix.shape == (3, 4)
    np.testing.assert_array_equal(matrix.read().astype(float), MATRIX)


@pytest.mark.parametrize("entry", [".", INDEX])
def test_shards_follow_the_index(entry, sharded):
    assert [matrix.name for matrix in find_matrices(str(sharded / entry))] == ["a", "b"]


def test_a_hub_name_is_downloaded(sharded, refusal, monkeypatch):
    use_hub(monkeypatch, sharded)
    assert len(find_matrices("owner/model")) == 2
    assert "no model of that name" in refusal("bench matmul --weights owner/other")


def test_a_hub_name_without_the_client(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "halftile[models]" in refusal("bench matmul --weights owner/model")


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-1], lambda data: data[:20], lambda data: b"", lambda data: b"PK" + data],
)
def test_damaged_weights(damage, refusal, sharded):
    shard = sharded / "model-2.safetensors"
    shard.write_bytes(damage(shard.read_bytes()))
    message = refusal("bench matmul --weights", sharded)
    assert f"{shard} is truncated or is not a safetensors file" in message


def test_missing_weights(refusal, sharded):
    assert "no such file" in refusal("bench matmul --weights absent.safetensors")
    (sharded / "model-2.safetensors").unlink()
    assert "model-2.safetensors" in refusal("bench matmul --weights", sharded)
    (sharded / "empty").mkdir()
    assert "no model.safetensors" in refusal("bench matmul --weights", sharded / "empty")


def test_weights_without_matrices(refusal, tmp_path):
    save_file({"bias": np.ones(3)}, tmp_path / "w.safetensors")
    assert "no 2-D matrices" in refusal("bench matmul --weights", tmp_path)


@pytest.mark.parametrize("text", ["{", "[]", "{}", '{"weight_map": 3}', '{"weight_map": {"a": 1}}'])
def test_a_foreign_index(text, refusal, tmp_path):
    (tmp_path / INDEX).write_text(text)
    assert INDEX in refusal("bench matmul --weights", tmp_path)


def idx(array):
    sizes = np.array(array.shape, ">u4").tobytes()
    return bytes([0, 0, 8, array.ndim]) + sizes + array.astype(np.uint8).tobytes()


def test_fashion_mnist_compressed_or_not(tmp_path):
    images = np.arange(12).reshape(3, 2, 2)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(idx(images[:1]))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx(np.array([7, 8, 9])))
    data = read_fashion_mnist(tmp_path)
    np.testing.assert_array_equal(data.rows, MATRIX)
    np.testing.assert_array_equal(data.queries, MATRIX[:1])
    assert data.labels.tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("images", idx(MATRIX)[:-1], "header says"),
        ("images", idx(MATRIX)[:6], "header says"),
        ("images", b"label,pixel1\n", "not an IDX file"),
        ("images.gz", gzip.compress(idx(MATRIX), mtime=0)[:-9], "cannot decompress"),
        ("images.gz", b"<html>", "cannot decompress"),
    ],
)
def test_damaged_idx_files(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CommandError, match=message):
        read_idx(tmp_path / name)


def test_a_wrong_data_folder_is_refused_before_the_run(refusal, tmp_path):
    assert "has no train-images" in refusal("bench knn --fashion-mnist", tmp_path)
