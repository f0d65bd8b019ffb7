"""Whole models, run from their Hugging Face checkpoints with no PyTorch."""

import os
from typing import Any

from halftile.models.checkpoint import Checkpoint
from halftile.models.embedder import Embedder
from halftile.models.errors import CheckpointError
from halftile.models.families import read_architecture
from halftile.models.generation.request import Request
from halftile.models.generation.results import Delta, Generation, TokenLogprob, ToolCall
from halftile.models.language_model import LanguageModel
from halftile.models.reranker import Reranker
from halftile.models.tasks import task_of

__all__ = [
    "CheckpointError",
    "Delta",
    "Embedder",
    "Generation",
    "LanguageModel",
    "Request",
    "Reranker",
    "TokenLogprob",
    "ToolCall",
    "load",
]


def load(
    name_or_folder: str | os.PathLike[str],
    *,
    dtype: Any = None,
    quantize: str | None = None,
    revision: str | None = None,
    kv_cache: int | None = None,
) -> LanguageModel | Embedder | Reranker:
    """Load a checkpoint as whichever of the three classes it is for, with that class's `load`.

    Only a `LanguageModel` has a use for `kv_cache`, and the others ignore it.
    """
    classes: dict[str, type[LanguageModel | Embedder | Reranker]] = {
        "LanguageModel": LanguageModel,
        "Embedder": Embedder,
        "Reranker": Reranker,
    }
    checkpoint = Checkpoint(name_or_folder, revision)
    kind = classes[task_of(checkpoint, read_architecture(checkpoint.config))]
    own: dict[str, Any] = {"kv_cache": kv_cache} if kind is LanguageModel else {}
    return kind.load(name_or_folder, dtype=dtype, quantize=quantize, revision=revision, **own)
