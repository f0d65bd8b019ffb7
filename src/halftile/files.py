"""What every part of halftile does with files: replace one whole, map tensors, keep a cache."""

import contextlib
import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors

from halftile.arrays import BF16, Array, Dtype

_DRAFT_FOLDER = ".halftile-{}.tmp"
_TENSOR_TYPES: dict[str, Dtype] = {
    "BF16": BF16,
    "BOOL": np.dtype(bool),
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"{k}{8 * size}": np.dtype(f"<{k.lower()}{size}") for k in "IU" for size in (1, 2, 4, 8)},
}


def cache_folder() -> Path:
    """The folder that ``HALFTILE_CACHE_DIR`` names, or else halftile's in the user's cache."""
    import platformdirs

    chosen = os.environ.get("HALFTILE_CACHE_DIR") or platformdirs.user_cache_dir("halftile")
    return Path(os.path.expanduser(chosen))


@contextlib.contextmanager
def draft_beside(target: Path) -> Iterator[Path]:
    """Yield a new, empty file in a hidden folder beside `target`, and remove the folder afterwards.

    A killed process leaves its folder behind, with any temporary files that a library made in it.
    The lock that it held there ends with it, which tells the next writer to remove the folder.
    """
    _sweep(target.parent)
    folder = target.with_name(_DRAFT_FOLDER.format(uuid.uuid4().hex))
    folder.mkdir()
    try:
        with open(folder / "lock", "wb") as lock:
            with contextlib.suppress(OSError):  # Where there are no locks, nothing is swept either.
                fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "draft").touch()  # only now, since a sweep looks for it
            yield folder / "draft"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _sweep(parent: Path) -> None:
    for folder in parent.glob(_DRAFT_FOLDER.format("[0-9a-f]" * 32)):
        with contextlib.suppress(OSError):
            if (folder / "draft").exists():
                with open(folder / "lock", "r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` if the block ends well.

    The old file's mode is kept, and so are symbolic links to it.
    """
    target = Path(os.path.realpath(path))
    with draft_beside(target) as draft:
        usual_mode = draft.stat().st_mode  # safetensors makes its files private
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.chmod(usual_mode)
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        draft.replace(target)


class Tensor(NamedTuple):
    """A tensor in an open safetensors file. `dtype` is None for a type that NumPy lacks."""

    file: BinaryIO
    offset: int
    dtype: Dtype | None
    shape: tuple[int, ...]

    def read(self, *, mmap: bool) -> Array:
        """The values, in memory or mapped read-only. A map outlives the file's closing."""
        if mmap and 0 not in self.shape:
            return np.asarray(
                np.memmap(self.file, np.dtype(self.dtype), "r", self.offset, self.shape)
            )
        self.file.seek(self.offset)
        return np.fromfile(self.file, self.dtype, int(np.prod(self.shape))).reshape(self.shape)


@contextlib.contextmanager
def open_tensors(path: str | Path) -> Iterator[tuple[dict[str, str], dict[str, Tensor]]]:
    """Yield a safetensors file's metadata and tensors, or raise `SafetensorError`.

    The library checks the header against the file, but can only copy a tensor out.
    """
    while True:
        with open(path, "rb") as file:
            with safetensors.safe_open(path, "np"):
                # The library opens by name, so it checked another file if a save came in between.
                if not os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                    continue
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            metadata = header.pop("__metadata__", None) or {}
            yield metadata, {name: _tensor(file, facts) for name, facts in header.items()}
            return


def _tensor(file: BinaryIO, facts: dict[str, Any]) -> Tensor:
    offset = file.tell() + facts["data_offsets"][0]
    return Tensor(file, offset, _TENSOR_TYPES.get(facts["dtype"]), tuple(facts["shape"]))


@contextlib.contextmanager
def reading_safetensors(path: Path, kind: type[Exception], remedy: str = "") -> Iterator[None]:
    """Turn what goes wrong with a safetensors file into an error of this kind that names it."""
    try:
        yield
    except OSError as error:
        raise kind(f"cannot read {path}: {error}") from error
    except safetensors.SafetensorError as error:
        raise kind(f"{path} is truncated or is not a safetensors file ({error}){remedy}") from error
