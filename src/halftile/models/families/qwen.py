"""Qwen 2, which has biases on queries, keys and values, and Qwen 3, which has norms there."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from halftile.models.checkpoint.fields import Fields
from halftile.models.families import llama
from halftile.models.families.architecture import Architecture, Layer

_COMMON: dict[str, Any] = {
    "implements": ["sliding_window"],
    "vocab_size": 151_936,
    "hidden_size": 4096,
    "intermediate_size": 22_016,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32_768,
    "sliding_window": 4096,
    "max_window_layers": 28,
}


def _layers(config: Fields, names: Mapping[str, str]) -> list[Layer]:
    slides = config.flag("use_sliding_window") and config.get("sliding_window") is not None
    return llama.layers(
        config, names, lambda i: slides and i >= config.size("max_window_layers", least=0)
    )


def _read_qwen2(config: Fields) -> Architecture:
    model = llama.architecture(config, _layers(config, llama.LAYER_NAMES), {})
    return replace(model, biased=frozenset("qkv"))


def _read_qwen3(config: Fields) -> Architecture:
    layers = _layers(config, llama.LAYER_NAMES | llama.QK_NORMS)
    return llama.architecture(config, layers, llama.ATTENTION_BIAS)


QWEN2 = llama.family(_read_qwen2, "Qwen2", **_COMMON)
QWEN3 = llama.family(_read_qwen3, "Qwen3", **_COMMON, head_dim=128)
