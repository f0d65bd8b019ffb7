"""Find and read the matrices of a safetensors checkpoint, on disk or on the Hugging Face Hub."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import safe_open

from halftile.files import reading_safetensors
from halftile.models.errors import CheckpointError

_INDEX = "model.safetensors.index.json"
_FLOAT_TYPES = ("BF16", "F16", "F32", "F64")
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_FILE_SUFFIXES = (".safetensors", ".json", ".bin", ".pt", ".pth", ".gguf", ".npy", ".npz")


@dataclass(frozen=True)
class StoredMatrix:
    """A 2-D floating-point tensor in a safetensors file."""

    path: Path
    name: str
    shape: tuple[int, int]

    def read(self) -> NDArray[Any]:
        """Return the values, in the type they are stored in."""
        with reading_safetensors(self.path, CheckpointError), safe_open(self.path, "np") as file:
            values: NDArray[Any] = file.get_tensor(self.name)
        return values


def find_matrices(source: str) -> list[StoredMatrix]:
    """List a checkpoint's matrices, without reading their values.

    Parameters
    ----------
    source : str
        A safetensors file, the index of a sharded checkpoint, a folder that holds either, or the
        name of a model on the Hugging Face Hub, which is downloaded to the Hub's usual cache.

    Returns
    -------
    list of StoredMatrix
        Every non-empty 2-D tensor of 16 bits or more.

    Raises
    ------
    CheckpointError
        If the checkpoint is missing or damaged, or holds no such tensor.
    """
    try:
        files = _files(source)
    except OSError as error:
        raise CheckpointError(f"cannot read {source}: {error.strerror}") from error
    matrices = [matrix for path in files for matrix in _matrices_in(path)]
    if not matrices:
        raise CheckpointError(f"{source} holds no 2-D matrices of type {', '.join(_FLOAT_TYPES)}")
    return matrices


def _files(source: str) -> list[Path]:
    path = Path(source).expanduser()
    if not source or not path.exists():
        if source.lower().endswith(_FILE_SUFFIXES) or not _HUB_NAME.fullmatch(source):
            raise CheckpointError(f"cannot read {source!r}: no such file or folder")
        path = _download(source)
    if not path.is_dir():
        return _shards(path) if path.suffix.lower() == ".json" else [path]
    if (path / _INDEX).exists():
        return _shards(path / _INDEX)
    files = sorted(path.glob("[!.]*.safetensors"))
    if not files:
        raise CheckpointError(f"{source} has no safetensors weights")
    return files


def _shards(index: Path) -> list[Path]:
    try:
        names = json.loads(index.read_bytes())["weight_map"].values()
        return sorted({index.parent / name for name in names})
    except ValueError as error:
        raise CheckpointError(f"{index} is not valid JSON: {error}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise CheckpointError(
            f"{index} is not a safetensors index: it needs a weight_map from tensors to files"
        ) from error


def _download(name: str) -> Path:
    try:
        from huggingface_hub import snapshot_download
    except ImportError as error:
        raise CheckpointError(
            f"{name} is not a file, and downloading it needs huggingface_hub: "
            "pip install 'halftile[bench]'"
        ) from error
    try:
        return Path(snapshot_download(name, allow_patterns=["model*.safetensors", _INDEX]))
    except Exception as error:  # The Hub's client lets its HTTP library's own errors through.
        raise CheckpointError(
            f"{name} is neither a file nor a Hugging Face model that can be downloaded: "
            + str(error).partition("\n")[0]
        ) from error


def _matrices_in(path: Path) -> Iterator[StoredMatrix]:
    with reading_safetensors(path, CheckpointError), safe_open(path, "np") as file:
        for name in file.keys():  # noqa: SIM118  (the file is not iterable)
            tensor = file.get_slice(name)
            shape = tensor.get_shape()
            if len(shape) == 2 and all(shape) and tensor.get_dtype() in _FLOAT_TYPES:
                yield StoredMatrix(path, name, (shape[0], shape[1]))
