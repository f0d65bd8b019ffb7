"""Index files and pickles."""

import copy
import gzip
import json
import os
import pickle
import resource
import signal
import stat
import zlib

import numpy as np
import pytest
import safetensors.numpy
from calls import traced
from processes import run_isolated
from samples import each_layout, integers, normal
from search.hard_data import METRICS, each_stored_dtype
from search.oracle import Oracle, assert_identical

import halftile as ht
from halftile.search import checksums

DATA = normal((40, 20))

each_load = pytest.mark.parametrize("mmap", [False, True], ids=["read", "mapped"])


@pytest.fixture
def path(tmp_path):
    ht.Index(DATA).save(tmp_path / "index")
    return tmp_path / "index"


def assert_holds(index, data, metric="euclidean"):
    assert (index.shape, index.dtype, index.metric) == (data.shape, data.dtype, metric)
    assert_identical(index.search(None, 3), Oracle(data, None, metric).nearest(3))


@each_stored_dtype
@each_load
def test_a_file_gives_the_same_index(path, dtype, mmap):
    data = np.abs(integers((40, 7))).astype(dtype)
    for metric in METRICS:
        index = ht.Index(data[:30], metric=metric)
        index.add(data[30:35])
        index.save(path)
        loaded = ht.Index.load(path, mmap=mmap)
        assert loaded.add(data[35:]) == range(35, 40)
        assert_holds(loaded, data, metric)


@each_stored_dtype
def test_a_pickle_gives_the_same_index(dtype):
    data = np.abs(integers((40, 7))).astype(dtype)
    index = ht.Index(data[:35], metric="cosine")
    index.add(data[35:])
    for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1):
        assert_holds(pickle.loads(pickle.dumps(index, protocol)), data, "cosine")


@each_layout
def test_borrowed_rows_in_any_layout_are_saved(path, layout):
    index = ht.Index(layout(DATA), copy=False)
    index.save(path)
    assert_holds(ht.Index.load(path), DATA)
    assert_holds(pickle.loads(pickle.dumps(index)), DATA)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_grows_on_its_own(duplicate):
    index = ht.Index(DATA)
    duplicate(index).add(DATA)
    assert_holds(index, DATA)


@pytest.mark.kernels
def test_what_is_saved_opens_on_another_cpu(isa, path):
    index = ht.Index(DATA)
    index.save(path)
    pickled = pickle.dumps(index)
    ht.set_config(max_isa="portable")
    assert_holds(pickle.loads(pickled), DATA)
    assert_holds(ht.Index.load(path), DATA)


def test_other_programs_can_read_and_check_a_file(path, monkeypatch):
    monkeypatch.setattr(checksums, "_TASK_BYTES", 1024)
    monkeypatch.setattr(checksums, "_BLOCK_BYTES", 256)
    index = ht.Index(DATA, ids=np.arange(40) * 3)
    index.remove(117)
    index.save(path)
    with safetensors.safe_open(path, "np") as file:
        rows, ids, metadata = file.get_tensor("rows"), file.get_tensor("ids"), file.metadata()
    assert_identical([rows, ids], [DATA[:39], np.arange(39) * 3])
    assert metadata["next_id"] == "118"
    for key, array in [("crc32", rows), ("ids_crc32", ids)]:
        assert int(metadata[key], 16) == zlib.crc32(array)
    for mmap in (False, True):
        assert_identical([ht.Index.load(path, mmap=mmap).get(ids)], [rows])


def test_a_tensor_from_a_later_release_is_passed_over(path):
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    safetensors.numpy.save_file({"rows": DATA, "hints": np.ones(3)}, path, metadata)
    assert_holds(ht.Index.load(path), DATA)


@each_load
def test_a_loaded_index_is_built_once_that_pays(path, mmap):
    data = normal((3000, 20))
    ht.Index(data).save(path)
    index, expected = ht.Index.load(path, mmap=mmap), Oracle(data, DATA[:1], "euclidean").nearest(3)
    assert index.nbytes == data.nbytes
    searches = [traced(index.search, DATA[:1], 3) for _ in range(20)]
    for found, _ in searches:
        assert_identical(found, expected)
    built = ["build" in call.zones for _, call in searches]
    assert (built[0], sum(built)) == (False, 1)
    assert index.nbytes == ht.Index.load(path, mmap=mmap, lazy=False).nbytes > data.nbytes


@each_load
def test_truncated_files(path, mmap):
    whole = path.read_bytes()
    for size in (0, 3, 8, 50, len(whole) - DATA.nbytes, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="index is truncated"):
            ht.Index.load(path, mmap=mmap)


def test_foreign_files(path):
    for content in [b"1,2,3\n" * 9, pickle.dumps(DATA), gzip.compress(path.read_bytes())]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"not a file that Index\.save wrote"):
            ht.Index.load(path)
    safetensors.numpy.save_file({"rows": DATA}, path)
    with pytest.raises(ValueError, match="a safetensors file but not an index"):
        ht.Index.load(path)


@each_load
def test_damage_to_any_byte_is_found(path, mmap):
    ht.Index(DATA[:4, :3], ids=[5, 9, 2, 1], metadata={"a": ["x", None, "é", ""]}).save(path)
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        with pytest.raises(ValueError, match=r"Index\.load: .*index is "):
            ht.Index.load(path, mmap=mmap)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": "4"}, "format version 4, and this halftile reads versions up to 3; upgrade"),
        ({"version": "1"}, "damaged: its header"),
        ({"version": "0"}, "damaged: it has no format version"),
        ({"version": ""}, "damaged: it has no format version"),
        ({"metric": "manhattan"}, "damaged: its header"),
        ({"next_id": "41"}, "damaged: its header does not match its checksum"),
    ],
)
def test_newer_or_damaged_headers(path, change, message):
    content = path.read_bytes()
    header = json.loads(content[8 : -DATA.nbytes])
    safetensors.numpy.save_file({"rows": DATA}, path, header["__metadata__"] | change)
    with pytest.raises(ValueError, match=message):
        ht.Index.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 4}, "upgrade halftile"),
        ({"format": 0}, "damaged: it has no format version"),
        ({"dtype": "int8"}, "damaged"),
        ({"next_id": 39}, "damaged: its ids"),
        ({"ids": np.zeros(40, np.int64)}, "damaged: its ids"),
        ({"ids": np.arange(39)}, "damaged: its ids"),
        ({"metadata": {"year": "int64"}}, "damaged: its metadata"),
        ({"labels": "AAAA"}, "damaged: its metadata"),
    ],
)
def test_newer_or_damaged_pickles(change, message):
    state = ht.Index(DATA).__getstate__() | change
    with pytest.raises(ValueError, match=message):
        ht.Index.__new__(ht.Index).__setstate__(state)


def test_paths_that_cannot_serve(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, error, message in [
        ("", IsADirectoryError, "is a folder"),
        ("missing/index", FileNotFoundError, "missing does not exist"),
        ("pipe", OSError, "is a device, pipe or socket"),
    ]:
        with pytest.raises(error, match=message):
            ht.Index(DATA).save(tmp_path / name)
    with pytest.raises(FileNotFoundError, match="missing"):
        ht.Index.load(tmp_path / "missing")
    with pytest.raises(IsADirectoryError):
        ht.Index.load(tmp_path)
    assert os.listdir(tmp_path) == ["pipe"]


def save_without_room(path):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
    with pytest.raises(OSError, match=r"Index\.save: "):
        ht.Index(normal((1000, 20))).save(path)


def test_a_failed_save_leaves_the_old_file_whole(path):
    run_isolated(save_without_room, str(path))
    assert os.listdir(path.parent) == ["index"]
    assert_holds(ht.Index.load(path), DATA)


def test_an_interrupted_save_leaves_the_old_file_whole(path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ht.Index(DATA[:9]).save(path)
    assert os.listdir(path.parent) == ["index"]
    assert_holds(ht.Index.load(path), DATA)


def test_a_save_keeps_links_and_permissions(path):
    path.chmod(0o640)
    link = path.with_name("línk to it")
    link.symlink_to(path)
    ht.Index(DATA[:9]).save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert_holds(ht.Index.load(path), DATA[:9])


def test_a_mapped_file_may_be_replaced(path):
    mapped = ht.Index.load(path, mmap=True)
    mapped.save(path)
    ht.Index(DATA[:9]).save(path)
    assert_holds(mapped, DATA)


@each_load
def test_a_save_during_a_load(path, monkeypatch, mmap):
    safe_open = safetensors.safe_open

    def save_first(name, *options):
        monkeypatch.setattr(safetensors, "safe_open", safe_open)
        ht.Index(DATA[9:]).save(path)
        return safe_open(name, *options)

    monkeypatch.setattr(safetensors, "safe_open", save_first)
    assert_holds(ht.Index.load(path, mmap=mmap), DATA[9:])
