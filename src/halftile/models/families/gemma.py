"""Gemma 1, 2 and 3, and EmbeddingGemma, which is Gemma 3 without the causal mask."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from halftile._core import Activation, Mask
from halftile.models.checkpoint.fields import Fields
from halftile.models.families import llama, rotary
from halftile.models.families.architecture import Architecture, Layer, sliding_layers

# From Gemma 2 on, a block has a norm on its output as well as on its input.
LAYER_NAMES = llama.LAYER_NAMES | {
    "attention_output_norm": "post_attention_layernorm",
    "feed_forward_input_norm": "pre_feedforward_layernorm",
    "feed_forward_output_norm": "post_feedforward_layernorm",
}

DEFAULTS: dict[str, Any] = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "tie_word_embeddings": True,
}


def architecture(
    config: Fields, layers: Iterable[Layer], activation_key: str = "hidden_activation"
) -> Architecture:
    model = llama.architecture(config, layers, llama.ATTENTION_BIAS, activation_key)
    return replace(model, norm_offset=1.0, embedding_scale=math.sqrt(model.hidden_size))


def _read_gemma(config: Fields) -> Architecture:
    model = architecture(config, llama.layers(config, llama.LAYER_NAMES), "hidden_act")
    # The first releases say "gelu", and were trained with its tanh approximation.
    is_gelu = model.activation == Activation.gelu
    return replace(model, activation=Activation.gelu_tanh) if is_gelu else model


def _read_gemma2(config: Fields) -> Architecture:
    return architecture(config, llama.layers(config, LAYER_NAMES, lambda i: i % 2 == 0))


def _read_gemma3(config: Fields) -> Architecture:
    full = llama.rope(config, rotary.settings_by_layer(config, False, "rope_theta"))
    local = rotary.settings_by_layer(config, True, "rope_local_base_freq", scaled=False)
    ropes, pattern = {False: full, True: llama.rope(config, local)}, "sliding_window_pattern"
    layers = [
        llama.layer(config, LAYER_NAMES | llama.QK_NORMS, ropes[sliding], sliding)
        for sliding in sliding_layers(config, lambda i: (i + 1) % config.size(pattern, 6) != 0)
    ]
    if not config.flag("use_bidirectional_attention"):
        return architecture(config, layers)
    # Half of the window lies on each side of the query.
    layers = [replace(each, window=each.window and each.window // 2 + 1) for each in layers]
    return replace(architecture(config, layers), mask=Mask.bidirectional)


GEMMA = llama.family(
    _read_gemma,
    "Gemma",
    vocab_size=256_000,
    hidden_size=3072,
    intermediate_size=24_576,
    num_hidden_layers=28,
    num_attention_heads=16,
    num_key_value_heads=16,
    head_dim=256,
    max_position_embeddings=8192,
    hidden_act="gelu_pytorch_tanh",
    tie_word_embeddings=True,
)

_SINCE_GEMMA2 = ("sliding_window", "query_pre_attn_scalar", "final_logit_softcapping")
_SIZES: dict[str, Any] = DEFAULTS | {
    "num_hidden_layers": 26,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}

GEMMA2 = llama.family(
    _read_gemma2,
    "Gemma2",
    implements=[*_SINCE_GEMMA2, "attn_logit_softcapping"],
    **_SIZES,
    vocab_size=256_000,
    max_position_embeddings=8192,
    attn_logit_softcapping=50.0,
    final_logit_softcapping=30.0,
)

GEMMA3 = llama.family(
    _read_gemma3,
    "Gemma3",
    implements=[*_SINCE_GEMMA2, "use_bidirectional_attention"],
    unused=r"(model\.)?(vision_tower|multi_modal_projector)\..*",
    **_SIZES,
    vocab_size=262_208,
    max_position_embeddings=131_072,
    rope_theta=1_000_000.0,
    rope_local_base_freq=10_000.0,
)
