"""Where the benchmark's model comes from: the Hub, a folder, or random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import util
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from halftile.io.errors import CommandError, first_line

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

_GEMMA3 = {"num_attention_heads": 4, "num_key_value_heads": 1, "sliding_window": 512}
_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "head_dim", "vocab_size")

# Gemma's weights are gated, and speed does not depend on their values.
RANDOM = {
    "gemma3-1b": (1152, 6912, 26, 256, 262_144),
    "gemma3-270m": (640, 2048, 18, 256, 262_144),
    "gemma3-tiny": (128, 512, 2, 32, 1024),
}


@contextmanager
def checkpoint(name: str, positions: int) -> Iterator[str]:
    """Give what ``from_pretrained`` takes, for a model that must hold `positions` tokens."""
    if missing := [package for package in ("torch", "transformers") if not util.find_spec(package)]:
        raise CommandError(f"this needs {' and '.join(missing)}: pip install 'halftile[bench]'")
    from transformers.utils import logging

    logging.disable_progress_bar()
    if name in RANDOM:
        with TemporaryDirectory(prefix="halftile-") as folder:
            _save_random(name, folder)
            yield folder
    else:
        source = str(Path(name).expanduser()) if name.startswith("~") else name
        _check_language_model(source, positions)
        yield source


def _save_random(name: str, folder: str) -> None:
    """Every contender then loads the same values, and in the way that it would load real ones."""
    import torch
    from transformers import AutoModelForCausalLM, Gemma3TextConfig

    config = Gemma3TextConfig(**_GEMMA3, **dict(zip(_SIZES, RANDOM[name], strict=True)))
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    try:
        model.save_pretrained(folder)
    except Exception as error:  # safetensors has its own type for a full disk
        raise CommandError(f"cannot write {name} to {folder}: {first_line(error)}") from error


def _check_language_model(source: str, positions: int) -> None:
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig

    try:
        config: Any = AutoConfig.from_pretrained(source, trust_remote_code=False)
    except Exception as error:  # The Hub's client lets its HTTP library's own errors through.
        raise CommandError(
            f"{source!r} is not one of {', '.join(RANDOM)}, nor a model's folder or Hugging Face "
            f"name that can be read: {first_line(error)}"
        ) from error
    # Encoders such as BERT have a causal class too, which is not what their checkpoints hold.
    if (
        type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING
        or config.is_encoder_decoder
        or not getattr(config, "is_decoder", True)
    ):
        raise CommandError(f"{source} is a {config.model_type} model, not a causal language model")
    limit = getattr(config.get_text_config(), "max_position_embeddings", None)
    if limit and positions > limit:
        raise CommandError(f"{source} holds {limit} tokens, and this run needs {positions}")
