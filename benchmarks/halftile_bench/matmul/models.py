"""The weight matrices of the models that the benchmark runs."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from halftile.io.errors import reporting_models
from halftile.models.checkpoint import StoredMatrix
from halftile.models.checkpoint.matrices import find_matrices


@dataclass(frozen=True)
class Layer:
    """A named weight shape, the numbers of rows it runs at by default, and any real values."""

    name: str
    n: int
    k: int
    rows: tuple[int, ...] = (1, 4, 16, 32, 128, 512)
    stored: tuple[StoredMatrix, ...] = ()


@dataclass(frozen=True)
class Gemma:
    """The sizes of one Gemma model."""

    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    vocabulary: int
    head_size: int = 256


GEMMAS = {
    "270m": Gemma(640, 2048, 4, 1, 262_144),
    "1b": Gemma(1152, 6912, 4, 1, 262_144),
    "2b": Gemma(2304, 9216, 8, 4, 256_000),
    "4b": Gemma(2560, 10_240, 8, 4, 262_144),
}
MODELS = (*GEMMAS, "gemma.cpp")


def gemma_layers(models: Iterable[str]) -> list[Layer]:
    """Return each distinct weight shape of the models.

    The vocabulary projection, which sees only the last token of each sequence, is taken from the
    first model alone, at up to 32 rows. ``"gemma.cpp"`` stands for that project's own benchmark.
    """
    layers: list[Layer] = []
    has_vocabulary = False
    for name in models:
        if name == "gemma.cpp":
            layers.append(Layer("gemma.cpp up", 24_576, 3072, (128, 512)))
            layers.append(Layer("gemma.cpp down", 3072, 24_576, (128, 512)))
            continue
        model = GEMMAS[name]
        layers += [
            Layer(f"{name} q", model.heads * model.head_size, model.width),
            Layer(f"{name} k, v", model.kv_heads * model.head_size, model.width),
            Layer(f"{name} out", model.width, model.heads * model.head_size),
            Layer(f"{name} gate, up", model.feed_forward, model.width),
            Layer(f"{name} down", model.width, model.feed_forward),
        ]
        if not has_vocabulary:
            layers.append(Layer(f"{name} vocab", model.vocabulary, model.width, (1, 4, 16, 32)))
            has_vocabulary = True
    return list({(layer.n, layer.k): layer for layer in layers}.values())


def checkpoint_layers(source: str) -> list[Layer]:
    """Return a checkpoint's matrices grouped by shape, smallest first. Each is read as (N, K)."""
    groups: dict[tuple[int, int], list[StoredMatrix]] = defaultdict(list)
    with reporting_models():
        matrices = find_matrices(source)
    for matrix in matrices:
        groups[matrix.shape].append(matrix)
    return [
        Layer(_group_name(groups[n, k]), n, k, stored=tuple(groups[n, k]))
        for n, k in sorted(groups, key=lambda shape: shape[0] * shape[1])
    ]


def _group_name(matrices: Iterable[StoredMatrix]) -> str:
    """Shorten names such as ``model.layers.0.mlp.up_proj.weight`` to ``up``, and join them."""
    roles = {re.sub(r"(_proj)?\.weight$", "", matrix.name).split(".")[-1] for matrix in matrices}
    name = ", ".join(sorted(roles)).replace("|", "/")
    return name if len(name) <= 20 else name[:19] + "…"
