"""Write some of the rows of a file of vectors that is not a table, in the file's own format."""

import codecs
import io
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from numpy.lib import format as npy

from halftile import files
from halftile.arrays import Array
from halftile.io import outputs
from halftile.io.errors import CommandError, first_line, reading
from halftile.io.messages import listed, say
from halftile.io.readers import arrays, hdf5, shards, text_suffix, words
from halftile.io.readers.lines import open_text
from halftile.io.readers.vectors import Request
from halftile.io.writers import write_npy_header, write_npz
from halftile.search import storage

_BLOCK_BYTES = 1 << 24


class SubsetDestination:
    """A file for some rows of `source`, which was read with `request`. Making one checks it."""

    def __init__(
        self, path: Path | None, source: Path, request: Request, inputs: Iterable[Path | None]
    ) -> None:
        path = outputs.file_or_none(path)
        own = ".npy" if os.path.isdir(source) else text_suffix(source)
        writers: list[tuple[Iterable[str], Callable[[BinaryIO, Array], None]]] = [
            ([".npy"], self._write_npy),
            ([".npz"], self._write_npz),
            ([".safetensors"], self._write_safetensors),
            (hdf5.SUFFIXES, self._write_hdf5),
            *(([suffix], self._write_vecs) for suffix in arrays.VECS_TYPES),
            *(([suffix], self._write_bin) for suffix in arrays.BIN_TYPES),
        ]
        for suffixes, write in writers:
            if own in suffixes:
                self._write, fits = write, path is not None and path.suffix.lower() in suffixes
                break
        else:
            own, self._write = own or words.SUFFIX, self._write_words
            fits = path is None or text_suffix(path) in (own, words.SUFFIX, ".txt")
        if not fits:
            raise CommandError(
                f"the rows of {source} are written in its own format; give -o a name that ends "
                f"in {own}"
            )
        if path is not None:
            outputs.check_writable(path, [source, *inputs])
        self._path, self._source, self._request = path, source, request

    def write(self, keep: Array) -> None:
        """Write the rows where `keep` is true. After a failure, an old file is as it was."""
        with outputs.opening(self._path) as file:
            self._write(file, keep)

    def _write_npy(self, file: BinaryIO, keep: Array) -> None:
        source = self._source
        with reading(source):
            paths = shards.find_shards(source)[0] if source.is_dir() else [source]
            parts = [part for path in paths if len(part := npy.open_memmap(path, "r"))]
        dtype = parts[0].dtype if len({part.dtype for part in parts}) == 1 else np.dtype(float)
        write_npy_header(file, dtype, (int(keep.sum()), parts[0].shape[1]))
        ends = np.cumsum([len(part) for part in parts])
        for part, kept in zip(parts, np.split(keep, ends[:-1]), strict=True):
            _write_rows(file, part, kept, dtype)

    def _write_vecs(self, file: BinaryIO, keep: Array) -> None:
        _write_rows(file, self._bytes().reshape(len(keep), -1), keep, np.uint8)

    def _write_bin(self, file: BinaryIO, keep: Array) -> None:
        content = self._bytes()
        file.write(int(keep.sum()).to_bytes(4, "little") + content[4:8].tobytes())
        _write_rows(file, content[8:].reshape(len(keep), -1), keep, np.uint8)

    def _write_npz(self, file: BinaryIO, keep: Array) -> None:
        with (
            reading(self._source),
            arrays.naming_damage(self._source),
            np.load(self._source) as old,
        ):
            stored = {key: np.asarray(old[key]) for key in old}
        write_npz(file, self._subsets(stored, keep))

    def _write_safetensors(self, file: BinaryIO, keep: Array) -> None:
        source = self._source
        with files.reading_safetensors(source, CommandError), files.open_tensors(source) as opened:
            metadata, tensors = opened
            if metadata.get("format") == storage.FORMAT:
                raise CommandError(f"{source} is an index; `halftile index remove` drops its rows")
            if lacking := [key for key, tensor in tensors.items() if tensor.dtype is None]:
                raise CommandError(f"{source}: NumPy lacks the type of {listed(lacking)}")
            stored = {key: tensor.read(mmap=True) for key, tensor in tensors.items()}
        file.write(safetensors.numpy.save(self._subsets(stored, keep), metadata or None))

    def _write_hdf5(self, file: BinaryIO, keep: Array) -> None:
        import h5py

        content = io.BytesIO()  # HDF5 does not recover from a write that fails.
        items: dict[str, Any] = {}
        try:
            with h5py.File(self._source, "r") as old, h5py.File(content, "w") as new:
                old.visititems(items.__setitem__)
                datasets = {k: item for k, item in items.items() if isinstance(item, h5py.Dataset)}
                stored = {key: hdf5.values(self._source, key, d) for key, d in datasets.items()}
                for key, values in self._subsets(stored, keep).items():
                    new.create_dataset(key, data=values, dtype=datasets[key].dtype)
                for key, item in {"/": old, **items}.items():
                    (new[key] if key in new else new.create_group(key)).attrs.update(item.attrs)
        except hdf5.DAMAGE as error:
            raise CommandError(f"cannot copy {self._source}: {first_line(error)}") from error
        file.write(content.getbuffer())

    def _write_words(self, file: BinaryIO, keep: Array) -> None:
        with open_text(self._source, self._request.dialect, self._request.copy) as text:
            lines = words.kept_lines(text.lines(), keep)
            file.writelines(codecs.iterencode(lines, text.encoding, "surrogateescape"))

    def _bytes(self) -> Array:
        with reading(self._source):
            return np.memmap(self._source, np.uint8, "r")

    def _subsets(self, stored: Mapping[str, Array], keep: Array) -> dict[str, Array]:
        """An array with an entry for each row is a further column, but a test set is not."""
        own = [key for key, array in stored.items() if array.shape[:1] == keep.shape]
        rows = self._request.key or "train"
        split, other = ("train", "test") if "train" in rows else ("test", "train")
        if split in rows and {rows, rows.replace(split, other)} <= set(own):
            # The two sets are equally long, so only an array's name shows whose it is.
            labels = self._request.id_column, *(self._request.carry or ())
            own = [key for key in own if split in key or key in labels]
        if others := [key for key in stored if key not in own]:
            say(f"{self._source}: shortened {listed(own)}, and copied {listed(others)} whole")
        return {key: array[keep] if key in own else array for key, array in stored.items()}


def _write_rows(file: BinaryIO, rows: Array, keep: Array, dtype: Any) -> None:
    step = max(_BLOCK_BYTES // rows[0].nbytes, 1)
    for start in range(0, len(rows), step):
        file.write(rows[start : start + step][keep[start : start + step]].astype(dtype).tobytes())
