"""List any model's weight matrices, for tuning and timing products of their shapes."""

import os
from pathlib import Path

from halftile.models.checkpoint import ModelFiles, StoredMatrix, Tensors
from halftile.models.errors import CheckpointError

_FILE_SUFFIXES = (".safetensors", ".json", ".bin", ".pt", ".pth", ".gguf", ".npy", ".npz")


def find_matrices(source: str) -> list[StoredMatrix]:
    """List the matrices of a model that halftile need not be able to run, without reading them.

    `source` is a name on the Hub, a folder, a safetensors file, or the index of some shards.
    """
    if not (matrices := _tensors(source).matrices()):
        raise CheckpointError(f"{source} holds no 2-D matrices of floats")
    return matrices


def _tensors(source: str) -> Tensors:
    path = Path(os.path.expanduser(source))
    if os.path.isfile(path):
        is_index = path.suffix.lower() == ".json"
        return ModelFiles(path.parent).shards(path.name) if is_index else Tensors(source, [path])
    if source and os.path.isdir(path):
        loose = sorted(path.glob("[!.]*.safetensors"))
        if loose and not any(path.glob("model.safetensors*")):
            return Tensors(source, loose)
    elif source.lower().endswith(_FILE_SUFFIXES):
        raise CheckpointError(f"cannot read {source!r}: no such file or folder")
    return ModelFiles(source).tensors()
