"""Mistral: Llama with a sliding window in every layer, if it has one."""

from halftile.models.checkpoint.fields import Fields
from halftile.models.families import llama
from halftile.models.families.architecture import Architecture


def _read(config: Fields) -> Architecture:
    slides = config.get("sliding_window") is not None
    return llama.architecture(config, llama.layers(config, llama.LAYER_NAMES, lambda _: slides), {})


MISTRAL = llama.family(
    _read,
    "Mistral",
    implements=["sliding_window"],
    vocab_size=32_000,
    hidden_size=4096,
    intermediate_size=14_336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=131_072,
    sliding_window=4096,
)
