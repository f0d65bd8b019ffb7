"""Phi-3 and Phi-4-mini: Llama with fused projections, LongRoPE, and heads that turn in part."""

from halftile.models.checkpoint.fields import Fields
from halftile.models.families import llama, rotary
from halftile.models.families.architecture import Architecture, head_size, sliding_layers

_LAYER_NAMES = {
    "attention_input_norm": "input_layernorm",
    "qkv": "self_attn.qkv_proj",
    "o": "self_attn.o_proj",
    "feed_forward_input_norm": "post_attention_layernorm",
    "gate_up": "mlp.gate_up_proj",
    "down": "mlp.down_proj",
}


def _rope(config: Fields) -> rotary.Rope:
    settings = rotary.settings(config)
    if settings.get("rope_type", settings.get("type")) in ("su", "yarn"):  # its earlier names
        settings.values["rope_type"] = "longrope"
    key = "partial_rotary_factor"
    size = head_size(config)
    turned = int(size * settings.positive(key, config.positive(key, 1)))
    if turned % 2 or not 0 < turned <= size:
        config.invalid(key, f"a share of the head's {size} values that is an even number")
    settings.values.pop(key, None)
    return rotary.read(settings, turned, config.size("max_position_embeddings"))


def _read(config: Fields) -> Architecture:
    rope, slides = _rope(config), config.get("sliding_window") is not None
    sliding = sliding_layers(config, lambda _: slides)
    layers = [llama.layer(config, _LAYER_NAMES, rope, each) for each in sliding]
    return llama.architecture(config, layers, {})


PHI3 = llama.family(
    _read,
    "Phi3",
    implements=["sliding_window", "partial_rotary_factor"],
    had_own_code=True,
    vocab_size=32_064,
    hidden_size=3072,
    intermediate_size=8192,
    num_hidden_layers=32,
    num_attention_heads=32,
    max_position_embeddings=4096,
    original_max_position_embeddings=4096,
    rms_norm_eps=1e-5,
)
