"""In offline mode, a file that was never downloaded does not pass for one that is absent."""

from unittest import mock

import huggingface_hub
import pytest
from embedders import write_embedder, write_json, write_modules
from huggingface_hub import constants, errors
from language_models import write_model
from numpy.testing import assert_array_equal

from halftile.models import CheckpointError, Embedder, LanguageModel

COMMIT = "a" * 40


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """The empty folder of some/model in a cache, with the Hub's client offline."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HALFTILE_CACHE_DIR", str(tmp_path / "halftile"))
    repository = tmp_path / "models--some--model"
    (folder := repository / "snapshots" / COMMIT).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    return folder


def list_files(snapshot):
    """Leave the list that `snapshot_download` does."""
    names = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*.*")]
    files = {name: {"size": 1, "blob_id": COMMIT} for name in names}
    tree = snapshot.parents[1] / "trees" / f"{COMMIT}.json"
    write_json(tree, {"format_version": 1, "files": files})


def answering(snapshot, kind):
    """A Hub that has the snapshot's files, and raises this for any other."""

    def download(_, name, revision):
        if not (snapshot / name).exists():
            raise kind("no", response=mock.Mock(status_code=404, headers={}))
        return snapshot / name

    return mock.patch.object(huggingface_hub, "hf_hub_download", download)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "modules.json",
        "1_Pooling/config.json",
        "sentence_bert_config.json",
        "config_sentence_transformers.json",
        "tokenizer_config.json",
    ],
)
def test_an_embedders_uncached_file_is_named(snapshot, name, listed):
    write_modules(
        write_embedder(snapshot), {"pooling_mode": "cls"}, transformer={"max_seq_length": 9}
    )
    if listed:
        list_files(snapshot)
    (snapshot / name).unlink()
    with pytest.raises(CheckpointError, match=f"{name} of some/model is not in the cache"):
        Embedder.load("some/model")


@pytest.mark.parametrize(
    "name", ["generation_config.json", "chat_template.jinja", "adapter_config.json"]
)
def test_a_language_models_uncached_file_is_named(snapshot, name):
    (write_model(snapshot) / name).touch()
    list_files(snapshot)
    (snapshot / name).unlink()
    with pytest.raises(CheckpointError, match=f"{name} of some/model is not in the cache"):
        LanguageModel.load("some/model")


@pytest.mark.parametrize("listed", [False, True])
def test_a_model_that_lacks_the_files_loads(snapshot, listed):
    expected = Embedder.load(write_embedder(snapshot)).encode("a text")
    if listed:
        list_files(snapshot)
    else:
        with answering(snapshot, errors.RemoteEntryNotFoundError):
            Embedder.load("some/model")
    assert_array_equal(Embedder.load("some/model").encode("a text"), expected)
    assert not (snapshot.parents[1] / ".no_exist").exists()


def test_lost_access_does_not_pass_for_a_missing_file(snapshot):
    with (
        answering(write_embedder(snapshot), errors.RepositoryNotFoundError),
        pytest.raises(CheckpointError, match="hf auth login"),
    ):
        Embedder.load("some/model")
