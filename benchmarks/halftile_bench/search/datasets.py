"""The data that the search benchmarks run on. All of it is float32, and the same in every run."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from halftile import files
from halftile.io.errors import CommandError, reporting_models
from halftile.io.tables import dimensions
from halftile.io.writers import write_npy
from halftile.models.checkpoint.matrices import find_matrices
from halftile_bench.search.idx import read_idx

Rows = NDArray[np.float32]

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Where Debian's package puts it.


@dataclass(frozen=True)
class Data:
    """Rows to search, queries to search them with, and the rows' classes."""

    rows: Rows
    queries: Rows
    labels: NDArray[np.int64]


@dataclass(frozen=True)
class Source:
    """A data set by name and size. A real one may have fewer rows, and fixes the columns."""

    name: str
    rows: int
    columns: int
    queries: int = 0

    @property
    def label(self) -> str:
        """Its name and shape, for a table."""
        return f"{self.name} {dimensions(self.rows, self.columns)}"

    def load(self, fashion_mnist: Path = FASHION_MNIST) -> Data:
        """Read or generate the data.

        Raises
        ------
        CommandError
            If a real data set cannot be read.
        """
        rng = np.random.default_rng(0)
        if self.name == "fashion":
            data = read_fashion_mnist(fashion_mnist)
            rows = slice(self.rows)
            return Data(data.rows[rows], data.queries[: self.queries], data.labels[rows])
        labels = rng.integers(10, size=self.rows)
        if self.name == "gpt2":
            table = _gpt2_embeddings()
            return Data(table, table[rng.choice(len(table), self.queries, replace=False)], labels)
        if self.name == "wordnet":
            values = rng.permutation(wordnet_embeddings())
            return Data(values[: self.rows], values[self.rows :][: self.queries], labels)
        values = _generate(self.name, self.rows + self.queries, self.columns, rng)
        return Data(values[: self.rows], values[self.rows :], labels)


@lru_cache(maxsize=1)
def read_fashion_mnist(folder: Path) -> Data:
    """Read the training images as rows and the test images as queries, compressed or not."""

    def read(name: str, ndim: int) -> NDArray[np.uint8]:
        path = next((p for p in (folder / f"{name}.gz", folder / name) if p.exists()), None)
        if path is None:
            raise CommandError(
                f"{folder} has no {name}.gz: install Debian's dataset-fashion-mnist, or name the "
                "data set's folder with --fashion-mnist"
            )
        array = read_idx(path)
        if array.ndim != ndim or array.size == 0:
            raise CommandError(f"{path} has shape {array.shape}; expected {ndim} non-empty axes")
        return array

    train, test = read("train-images-idx3-ubyte", 3), read("t10k-images-idx3-ubyte", 3)
    labels = read("train-labels-idx1-ubyte", 1)
    if len(labels) != len(train) or train.shape[1:] != test.shape[1:]:
        raise CommandError(f"the images and labels in {folder} do not belong to one data set")
    rows, queries = (images.reshape(len(images), -1).astype(np.float32) for images in (train, test))
    return Data(rows, queries, labels.astype(np.int64))


def _gpt2_embeddings() -> Rows:
    with reporting_models():
        matrices = find_matrices("openai-community/gpt2")
    for matrix in matrices:
        if matrix.name.endswith("wte.weight"):
            return matrix.read().astype(np.float32)
    raise CommandError("openai-community/gpt2 has no embedding table named wte.weight")


def wordnet_embeddings() -> Rows:
    """MiniLM's vectors for the definitions of WordNet's nouns. They are made once, and kept."""
    path = files.cache_folder() / "wordnet-minilm.npy"
    if not path.exists():
        from halftile.models import Embedder
        from halftile_bench.embed import MINILM, WORDNET
        from halftile_bench.embed.texts import definitions

        vectors = Embedder.load(MINILM).encode(definitions(WORDNET))
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path) as draft, draft.open("wb") as file:
            write_npy(file, vectors)
    rows: Rows = np.load(path)
    return rows


def _generate(name: str, count: int, columns: int, rng: np.random.Generator) -> Rows:
    if name == "uniform":
        return rng.random((count, columns), np.float32)
    values = rng.standard_normal((count, columns), np.float32)
    if name in ("blobs", "tight-blobs"):
        centres = rng.uniform(-10, 10, (10, columns)).astype(np.float32)
        values *= 2.0 if name == "blobs" else 0.02
        values += centres[rng.integers(10, size=count)]
    elif name == "clumps":  # too many to have a scaler each, and too tight for the coarsest codes
        centres = values[rng.integers(100, size=count)]
        values /= 60
        values += centres
    elif name == "duplicates":
        values = values[rng.integers(100, size=count)]
    elif name == "scales":
        values *= np.logspace(-3, 3, columns, dtype=np.float32)
    return values
