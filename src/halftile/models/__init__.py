"""Whole models, run from their Hugging Face checkpoints with no PyTorch."""

from halftile.models.errors import CheckpointError

__all__ = ["CheckpointError"]
