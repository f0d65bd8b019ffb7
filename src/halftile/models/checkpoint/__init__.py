"""A checkpoint in a folder or on the Hub. Only JSON, templates and safetensors are ever opened."""

import os
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from safetensors import safe_open

from halftile import files
from halftile.arrays import BF16, F32, Array, Dtype
from halftile.models.checkpoint.fields import Fields, read_json
from halftile.models.checkpoint.hub import Repository
from halftile.models.errors import CheckpointError

Shape = tuple[int, ...]

_WEIGHTS = "model.safetensors"
_DTYPES = {"BF16": BF16, "F16": np.dtype(np.float16), "F32": F32}


class ModelFiles:
    """A model's files. Those on the Hub are downloaded when they are asked for."""

    def __init__(self, name_or_folder: str | os.PathLike[str], revision: str | None = None) -> None:
        if not isinstance(name_or_folder, str | os.PathLike):
            raise TypeError(f"a model is given by its name or folder; got {name_or_folder!r:.60}")
        self.name = os.fspath(name_or_folder)
        self._folder = Path(os.path.expanduser(self.name))
        self._repository = None
        if self.name and os.path.isdir(self._folder):
            if revision is not None:
                raise ValueError(f"revision is for a name on the Hub, and {self.name} is a folder")
        elif os.path.isfile(self._folder):
            raise CheckpointError(
                f"{self.name} is a file; give the folder that holds config.json and {_WEIGHTS}"
            )
        elif isinstance(name_or_folder, str):
            self._repository = Repository(self.name, revision)
        else:
            raise CheckpointError(f"cannot read {self.name!r}: no such folder")

    def file(self, name: str, *, seldom: bool = False) -> Path | None:
        """One of the checkpoint's files, or None if it has none of that name.

        Offline, a file that is `seldom` there counts as absent unless the cache says otherwise.
        """
        inside = PurePosixPath(name)
        if inside.is_absolute() or ".." in inside.parts:
            raise CheckpointError(f"{self.name} names the file {name!r}, which lies outside it")
        if self._repository is not None:
            return self._repository.file(str(inside), seldom)
        return self._folder / inside if os.path.lexists(self._folder / inside) else None

    def require(self, name: str) -> Path:
        path = self.file(name)
        if path is None:
            raise CheckpointError(f"{self.name} has no {name}")
        return path

    def fields(self, name: str) -> Fields:
        """The object in a JSON file, or an empty one if there is no such file."""
        path = self.file(name)
        return Fields({} if path is None else read_json(path), f"{self.name}/{name}")

    def text(self, name: str) -> str | None:
        path = self.file(name)
        try:
            return None if path is None else path.read_text("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise CheckpointError(f"cannot read {path}: {error}") from error

    def tensors(self, subfolder: str = "") -> "Tensors":
        """Open the weights, whether they are in one file or in shards."""
        folder = PurePosixPath(subfolder)
        if whole := self.file(str(folder / _WEIGHTS)):
            return Tensors(self.name, [whole])
        index = f"{folder / _WEIGHTS}.index.json"
        if not self.file(index):
            raise CheckpointError(
                f"{self.name} has no {folder / _WEIGHTS}. halftile reads safetensors only, and "
                "never opens a pickle; transformers' save_pretrained converts a checkpoint"
            )
        return self.shards(index)

    def shards(self, name: str) -> "Tensors":
        """Open the files that an index of shards lists."""
        index, folder = self.fields(name), PurePosixPath(name).parent
        shards = index.section("weight_map").values.values()
        if not shards or not all(isinstance(shard, str) for shard in shards):
            index.invalid("weight_map", "a map from tensors to files")
        return Tensors(self.name, [self.require(str(folder / s)) for s in sorted(set(shards))])


class Checkpoint(ModelFiles):
    """A model that halftile may be able to run, with its `config`."""

    def __init__(self, name_or_folder: str | os.PathLike[str], revision: str | None = None) -> None:
        super().__init__(name_or_folder, revision)
        self.config = Fields(read_json(self.require("config.json")), f"{self.name}/config.json")
        if self.config.get("quantization_config"):
            self.config.refuse(
                "quantization_config", "load the original weights, with quantize='int8'"
            )
        self.config.refuse_unless({"transformers_weights": _WEIGHTS})
        if self.file("adapter_config.json", seldom=True):
            raise CheckpointError(
                f"{self.name} has an adapter_config.json, and halftile does not implement "
                "adapters; merge it into the weights with PEFT's merge_and_unload"
            )


class _Stored(NamedTuple):
    path: Path
    file: Any
    name: str
    dtype: str
    shape: Shape


class Tensors:
    """The tensors of some safetensors files, to be read one at a time."""

    def __init__(self, source: str, paths: list[Path]) -> None:
        self._source = source
        self._stored: dict[str, _Stored] = {}
        for path in paths:
            with _reading(path):
                # Mapped pages would count towards the process's memory until the file is closed.
                file: Any = safe_open(path, framework="numpy", backend="pread")
                for stored in file.keys():  # noqa: SIM118  (the file is not iterable)
                    # The first BERTs kept TensorFlow's names for norms.
                    name = stored.replace("LayerNorm.gamma", "LayerNorm.weight")
                    name = name.replace("LayerNorm.beta", "LayerNorm.bias")
                    if name in self._stored:
                        raise CheckpointError(
                            f"{name} is in both {self._stored[name].path} and {path}"
                        )
                    part = file.get_slice(stored)
                    shape = tuple(part.get_shape())
                    self._stored[name] = _Stored(path, file, stored, part.get_dtype(), shape)

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def shapes(self) -> dict[str, Shape]:
        return {name: stored.shape for name, stored in self._stored.items()}

    def matrices(self) -> list["StoredMatrix"]:
        """The tensors of floats that have two axes, and are not empty."""
        return [
            StoredMatrix(stored.path, name, (stored.shape[0], stored.shape[1]))
            for name, stored in self._stored.items()
            if len(stored.shape) == 2 and all(stored.shape) and stored.dtype in (*_DTYPES, "F64")
        ]

    @property
    def nbytes(self) -> int:
        return sum(path.stat().st_size for path in {s.path for s in self._stored.values()})

    def check(self, shapes: Mapping[str, Shape], unused: str) -> None:
        """Require these float tensors, and no others but those whose names match `unused`."""
        if missing := [name for name in shapes if name not in self]:
            raise CheckpointError(
                f"{self._source} lacks {_some(missing)}, which its config.json calls for"
            )
        for name, shape in shapes.items():
            self.dtype(name)
            if self._stored[name].shape != shape:
                raise CheckpointError(
                    f"{name} in {self._source} has shape {self._stored[name].shape}, and its "
                    f"config.json calls for {shape}"
                )
        if extra := [n for n in self._stored if n not in shapes and not re.fullmatch(unused, n)]:
            raise CheckpointError(
                f"{self._source} holds {_some(extra)}, for which halftile has no place in the "
                "model that its config.json describes"
            )

    def dtype(self, name: str) -> Dtype:
        """The type in which a tensor is stored."""
        stored = self._stored[name].dtype
        if stored not in _DTYPES:
            raise CheckpointError(
                f"{name} in {self._source} is {stored}; halftile reads {', '.join(_DTYPES)}"
            )
        return _DTYPES[stored]

    def read(self, name: str) -> Array:
        """A tensor's exact values: in BF16 if it is stored so, and otherwise in float32."""
        stored = self._stored[name]
        with _reading(stored.path):
            values: Array = stored.file.get_tensor(stored.name)
        return values if values.dtype == BF16 else values.astype(F32, copy=False)

    def first_row(self, name: str) -> Array:
        """That of a matrix, or a whole vector, in the stored type."""
        stored = self._stored[name]
        with _reading(stored.path):
            part = stored.file.get_slice(stored.name)
            return np.asarray(part[:1] if len(stored.shape) > 1 else part[:])


class StoredMatrix(NamedTuple):
    """Where a matrix is stored. Unlike `Tensors`, this can be sent to another process."""

    path: Path
    name: str
    shape: tuple[int, int]

    def read(self) -> Array:
        return Tensors(str(self.path), [self.path]).read(self.name)


def _some(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more tensors"


def _reading(path: Path) -> AbstractContextManager[None]:
    return files.reading_safetensors(path, CheckpointError, "; download it again")
