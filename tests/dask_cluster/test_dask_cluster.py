"""The searches on a real cluster of two processes, which listens on the loopback interface only."""

import logging
import os
from unittest import mock

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
from dask_cluster import chunked
from dask_cluster.chunked import QUIET, at_random, lattice
from numpy.testing import assert_array_equal
from samples import normal
from search.oracle import assert_identical

import halftile as ht
from halftile._integrations.dask import blocks
from halftile.dask import dbscan, knn
from halftile.search.dbscan import dbscan as on_one_machine

MEMORY_LIMIT = 288 << 20

# These tests last seconds, so Dask must give up on a dead worker, and tidy memory, sooner.
HASTE = {
    "distributed.comm.timeouts.connect": "5s",
    "distributed.scheduler.active-memory-manager.interval": "100ms",
}

ROWS = lattice(600, 2, span=45)
LABELS = on_one_machine(ROWS, 2, 5).labels


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        mock.patch.dict(os.environ),  # Dask sets its workers' variables in this process
        dask.config.set(HASTE | QUIET),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=MEMORY_LIMIT,
            host="127.0.0.1",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path_factory.mktemp("workers")),
            silence_logs=logging.ERROR,
            env={"HALFTILE_THREADS": "3"},  # which the tasks must not follow
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def both_workers(client):
    client.wait_for_workers(2, timeout=120)


@pytest.fixture
def install(client):
    """A function that gives the workers a plugin for the length of the test."""
    names = []

    def register(plugin):
        names.append(plugin.name)
        client.register_plugin(plugin)

    yield register
    for name in names:
        client.unregister_worker_plugin(name)


@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", np.float32), ("dot", ht.bfloat16)])
def test_uneven_and_empty_chunks_and_chunks_smaller_than_k(metric, dtype):
    rows, queries = normal((600, 40), dtype), normal((50, 40), seed=1)
    data = at_random(rows, seed=0).persist()
    found = dask.compute(
        knn(data, at_random(queries, seed=1), 200, metric=metric), knn(data, None, 3, metric=metric)
    )
    assert_identical(found[0], ht.knn(rows, queries, 200, metric=metric))
    assert_identical(found[1], ht.knn(rows, None, 3, metric=metric))


def test_settings_reach_the_workers_and_each_task_has_one_thread(client, install):
    install(chunked.Watch())
    data = at_random(ROWS, seed=0)
    with ht.config_context(max_isa="portable", precision="allow_bf16", threads=5):
        lazy = knn(data, None, 3), dbscan(data, 2)
    found, labels = dask.compute(*lazy)
    assert_identical(found, ht.knn(ROWS, None, 3))
    assert_array_equal(labels, LABELS, strict=True)
    seen = client.run(chunked.watched, "settings").values()
    assert set.union(*seen) == {("portable", "allow_bf16", 1)}
    for settings in client.run(ht.get_config).values():
        assert (settings["max_isa"], settings["threads"]) == (None, 3)


def test_an_error_reaches_the_client():
    rows = ROWS.copy()
    rows[500, 1] = np.nan
    with pytest.raises(ValueError, match="data has NaN in row 500, column 1"):
        dask.compute(knn(at_random(rows, seed=0), ROWS[:9], 3))


@pytest.fixture
def most_held(client, install):
    """A function that gives the most of an array's chunks that one worker held. None may die."""
    install(chunked.Watch())
    before = client.run(os.getpid)
    yield lambda array: max(
        held[array.name] for held in client.run(chunked.watched, "most_chunks").values()
    )
    assert client.run(os.getpid) == before


def test_more_data_than_all_the_workers_can_hold_streams_through(most_held):
    rows = lattice(20_480, 2, span=200).astype(float)
    data = chunked.padded(da.from_array(rows, chunks=(512, 2)), 4096)
    assert data.nbytes > 2 * MEMORY_LIMIT
    assert_identical(dask.compute(*knn(data, data[:4], 10)), ht.knn(rows, rows[:4], 10))
    assert 0 < most_held(data) < data.npartitions / 4


def test_clusters_in_more_data_than_a_worker_can_hold(client, install, most_held, monkeypatch):
    # Every block visits every other, so data beyond MEMORY_LIMIT would mean moving gigabytes.
    monkeypatch.setattr(blocks, "_WORTHWHILE_ROWS", 100)  # so that each chunk is a block
    monkeypatch.setattr(blocks, "_CLUSTERED_BYTES", 1)
    rows = lattice(1200, 2, span=2000).astype(float)
    rows[::4] = lattice(300, 2, span=32)
    data = chunked.padded(da.from_array(rows, chunks=(100, 2)), 500)
    install(chunked.Cramped(room=data.nbytes // 4))
    assert_array_equal(dbscan(data, 2), on_one_machine(rows, 2, 5).labels, strict=True)
    assert 0 < most_held(data) < data.npartitions
    assert all(client.run(chunked.watched, "most_spilled", plugin=chunked.Cramped.name).values())


def test_a_worker_is_killed_during_a_search(install, tmp_path):
    install(chunked.DieOnce("merge", tmp_path / "killed"))
    found = dask.compute(*knn(da.from_array(ROWS, chunks=(75, 2)), None, 10))
    assert (tmp_path / "killed").exists()
    assert_identical(found, ht.knn(ROWS, None, 10))


def test_a_worker_is_killed_during_clustering(install, tmp_path):
    install(chunked.DieOnce("link-across", tmp_path / "killed"))
    labels = dbscan(da.from_array(ROWS, chunks=(120, 2)), 2).compute()
    assert (tmp_path / "killed").exists()
    assert_array_equal(labels, LABELS, strict=True)
