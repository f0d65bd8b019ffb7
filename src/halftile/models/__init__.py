"""Whole models, run from their Hugging Face checkpoints with no PyTorch."""

from halftile.models.embedder import Embedder
from halftile.models.errors import CheckpointError
from halftile.models.generation.request import Generation
from halftile.models.language_model import LanguageModel

__all__ = ["CheckpointError", "Embedder", "Generation", "LanguageModel"]
