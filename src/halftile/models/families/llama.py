"""Llama, which the other families of language models vary: pre-norm, RoPE, GQA and SwiGLU."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from halftile._core import Mask, NormKind
from halftile.models.checkpoint.fields import Fields
from halftile.models.families import rotary
from halftile.models.families.architecture import (
    ACTIVATIONS,
    Architecture,
    Family,
    Layer,
    head_size,
    sliding_layers,
)

NAMES = {"tokens": "embed_tokens", "final_norm": "norm"}
LAYER_NAMES = {
    "attention_input_norm": "input_layernorm",
    "feed_forward_input_norm": "post_attention_layernorm",
    **{role: f"self_attn.{role}_proj" for role in ("q", "k", "v", "o")},
    **{role: f"mlp.{role}_proj" for role in ("gate", "up", "down")},
}
QK_NORMS = {role: f"self_attn.{role}" for role in ("q_norm", "k_norm")}

ATTENTION_BIAS = {"attention_bias": ("q", "k", "v", "o")}
MLP_BIAS = {"mlp_bias": ("gate", "up", "down")}

_NEUTRAL: dict[str, Any] = {
    "attn_logit_softcapping": None,
    "clip_qkv": None,
    "dual_chunk_attention_config": None,
    "enable_moe_block": False,
    "final_logit_softcapping": None,
    "is_causal": True,
    "partial_rotary_factor": 1,
    "per_layer_config": {},
    "query_pre_attn_scalar": None,
    "rope_interleaved": False,
    "sliding_window": None,
    "use_bidirectional_attention": False,
    "use_mrope": False,
}

# Old checkpoints store the rotary frequencies, which the settings already give.
_UNUSED = r".*\.rotary_emb\.inv_freq"


def family(
    read: Callable[[Fields], Architecture],
    name: str,
    *,
    implements: Iterable[str] = (),
    unused: str = "",
    had_own_code: bool = False,
    **defaults: Any,
) -> Family:
    """A family whose classes in transformers begin with `name`."""
    return Family(
        read,
        defaults={"rms_norm_eps": 1e-6, "rope_theta": 10_000.0, "hidden_act": "silu"} | defaults,
        neutral={key: value for key, value in _NEUTRAL.items() if key not in implements},
        prefixes=("model.", "", "language_model.model.", "model.language_model."),
        unused=f"{_UNUSED}|{unused}",
        generates=(f"{name}ForCausalLM", f"{name}ForConditionalGeneration"),
        had_own_code=had_own_code,
    )


def rope(config: Fields, settings: Fields | None = None) -> rotary.Rope:
    settings = rotary.settings(config) if settings is None else settings
    return rotary.read(settings, head_size(config), config.size("max_position_embeddings"))


def layer(
    config: Fields, names: Mapping[str, str], rope: rotary.Rope | None, slides: bool
) -> Layer:
    heads, size = config.size("num_attention_heads"), head_size(config)
    kv_heads = config.size("num_key_value_heads", heads)
    if heads % kv_heads:
        config.invalid("num_key_value_heads", f"a divisor of num_attention_heads, {heads}")
    return Layer(
        names,
        heads=heads,
        kv_heads=kv_heads,
        head_size=size,
        intermediate_size=config.size("intermediate_size"),
        query_scale=config.positive("query_pre_attn_scalar", size) ** -0.5,
        rope=rope,
        window=config.size("sliding_window") if slides else None,
    )


def layers(
    config: Fields, names: Mapping[str, str], slides: Callable[[int], bool] | None = None
) -> list[Layer]:
    """Layers that differ only in their windows."""
    shared = rope(config)
    return [layer(config, names, shared, sliding) for sliding in sliding_layers(config, slides)]


def architecture(
    config: Fields,
    layers: Iterable[Layer],
    biases: Mapping[str, tuple[str, ...]],
    activation_key: str = "hidden_act",
) -> Architecture:
    """`biases` has the roles that each of config.json's flags gives a bias."""
    return Architecture(
        NAMES,
        layer_prefix="layers",
        layers=tuple(layers),
        vocab_size=config.size("vocab_size"),
        hidden_size=config.size("hidden_size"),
        context_length=config.size("max_position_embeddings"),
        mask=Mask.causal,
        activation=ACTIVATIONS[config.choice(activation_key, ACTIVATIONS)],
        norm=NormKind.rms,
        epsilon=config.positive("rms_norm_eps"),
        biased=frozenset(role for key in biases if config.flag(key) for role in biases[key]),
        attention_cap=config.optional_positive("attn_logit_softcapping"),
        tied=config.flag("tie_word_embeddings"),
        logit_cap=config.optional_positive("final_logit_softcapping"),
    )


def _read(config: Fields) -> Architecture:
    return architecture(config, layers(config, LAYER_NAMES), ATTENTION_BIAS | MLP_BIAS)


LLAMA = family(
    _read,
    "Llama",
    vocab_size=32_000,
    hidden_size=4096,
    intermediate_size=11_008,
    num_hidden_layers=32,
    num_attention_heads=32,
    max_position_embeddings=2048,
)
