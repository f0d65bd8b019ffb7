"""The families of language models: what each sets in the one decoder, and its defaults.

The defaults are those that transformers gives to a key that config.json leaves out.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from halftile.models.checkpoint.fields import Fields


@dataclass(frozen=True)
class Family:
    architecture: str
    defaults: Mapping[str, Any]
    # The projections that have a bias, and the key that says so, or None if they always do.
    biases: Mapping[str, str | None] = field(
        default_factory=lambda: dict.fromkeys(("q", "k", "v", "o"), "attention_bias")
    )
    # Whether a layer has a sliding window, when config.json lists no layer_types.
    slides: Callable[[Fields, int], bool] | None = None
    activation_key: str = "hidden_act"
    activation_aliases: Mapping[str, str] = field(default_factory=dict)
    norm_offset: float = 0.0  # added to each norm's weight
    scales_embeddings: bool = False
    qk_norms: bool = False
    post_norms: bool = False
    local_theta_key: str | None = None  # where sliding layers have rotary positions of their own
    # Settings that this family implements, out of those that others refuse.
    extras: tuple[str, ...] = ()


def _sizes(*sizes: int | None) -> dict[str, Any]:
    keys = ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"]
    keys += ["num_attention_heads", "num_key_value_heads", "head_dim", "max_position_embeddings"]
    return {"rms_norm_eps": 1e-6, "rope_theta": 10_000.0, **dict(zip(keys, sizes, strict=True))}


_LLAMA = Family(
    "LlamaForCausalLM",
    _sizes(32_000, 4096, 11_008, 32, 32, None, None, 2048) | {"hidden_act": "silu"},
    biases=dict.fromkeys(("q", "k", "v", "o"), "attention_bias")
    | dict.fromkeys(("gate", "up", "down"), "mlp_bias"),
)

_QWEN2 = Family(
    "Qwen2ForCausalLM",
    _sizes(151_936, 4096, 22_016, 32, 32, 32, None, 32_768)
    | {"hidden_act": "silu", "sliding_window": 4096, "max_window_layers": 28},
    biases=dict.fromkeys(("q", "k", "v")),
    slides=lambda config, layer: (
        config.flag("use_sliding_window")
        and config.get("sliding_window") is not None
        and layer >= config.size("max_window_layers", least=0)
    ),
    extras=("sliding_window",),
)

_QWEN3 = Family(
    "Qwen3ForCausalLM",
    {**_QWEN2.defaults, "head_dim": 128},
    slides=_QWEN2.slides,
    qk_norms=True,
    extras=("sliding_window",),
)

_GEMMA = Family(
    "GemmaForCausalLM",
    _sizes(256_000, 3072, 24_576, 28, 16, 16, 256, 8192)
    | {"hidden_act": "gelu_pytorch_tanh", "tie_word_embeddings": True},
    # The first releases say "gelu", and were trained with its tanh approximation.
    activation_aliases={"gelu": "gelu_pytorch_tanh"},
    norm_offset=1.0,
    scales_embeddings=True,
)

_GEMMA2 = Family(
    "Gemma2ForCausalLM",
    _sizes(256_000, 2304, 9216, 26, 8, 4, 256, 8192)
    | {"hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": True}
    | {"query_pre_attn_scalar": 256, "sliding_window": 4096}
    | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
    slides=lambda _, layer: layer % 2 == 0,
    activation_key="hidden_activation",
    norm_offset=1.0,
    scales_embeddings=True,
    post_norms=True,
    extras=(
        "sliding_window",
        "query_pre_attn_scalar",
        "final_logit_softcapping",
        "attn_logit_softcapping",
    ),
)

_GEMMA3 = replace(
    _GEMMA2,
    architecture="Gemma3ForCausalLM",
    defaults={**_GEMMA2.defaults, "vocab_size": 262_208, "max_position_embeddings": 131_072}
    | {"attn_logit_softcapping": None, "final_logit_softcapping": None}
    | {"rope_theta": 1_000_000.0, "rope_local_base_freq": 10_000.0},
    slides=lambda config, layer: (layer + 1) % config.size("sliding_window_pattern", 6) != 0,
    qk_norms=True,
    local_theta_key="rope_local_base_freq",
    extras=("sliding_window", "query_pre_attn_scalar", "final_logit_softcapping"),
)

# By model_type. Of "gemma3", which also sees images, only the text model is loaded.
FAMILIES = {
    "gemma": _GEMMA,
    "gemma2": _GEMMA2,
    "gemma3": replace(_GEMMA3, architecture="Gemma3ForConditionalGeneration"),
    "gemma3_text": _GEMMA3,
    "llama": _LLAMA,
    "qwen2": _QWEN2,
    "qwen3": _QWEN3,
}
