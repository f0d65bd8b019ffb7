"""Gemma 4's dense text models.

Full layers have larger heads than sliding ones, and may take their keys as their values. In the
small models the last layers read the KV cache of earlier ones, and each layer has embeddings of its
own for the tokens.
"""

from dataclasses import replace
from typing import Any

from halftile._core import KvSource
from halftile.models.checkpoint.fields import Fields
from halftile.models.families import gemma, llama, rotary
from halftile.models.families.architecture import Architecture, Layer, head_size, sliding_layers

_LAYER_NAMES = gemma.LAYER_NAMES | llama.QK_NORMS | {"output_scale": "layer_scalar"}
_PER_LAYER_NAMES = {
    "per_layer_tokens": "embed_tokens_per_layer",
    "per_layer_projection": "per_layer_model_projection",
    "per_layer_norm": "per_layer_projection_norm",
}
_PER_LAYER_BLOCK = {
    "per_layer_gate": "per_layer_input_gate",
    "per_layer_down": "per_layer_projection",
    "per_layer_output_norm": "post_per_layer_input_norm",
}
_LACKS = {
    KvSource.own: (),
    KvSource.keys_as_values: ("v",),
    KvSource.earlier_layer: ("k", "v", "k_norm"),
}
_VARYING = ("head_dim", "num_key_value_heads")


def _layer_config(config: Fields, index: int, sliding: bool) -> Fields:
    """The settings with one layer's sizes, from the older keys or from `per_layer_config`."""
    own: dict[str, Any] = {}
    if "per_layer_config" in config.values:
        listed = config.section("per_layer_config")
        if not all(map(str.isdecimal, listed.values)):
            config.invalid("per_layer_config", "a map from layers' numbers to their settings")
        for entry in (listed.section(key) for key in listed.values if int(key) == index):
            entry.refuse_unless(dict.fromkeys(entry.values.keys() - _VARYING))
            own = entry.values
    elif not sliding:
        own["head_dim"] = config.get("global_head_dim", 512)
        if config.flag("attention_k_eq_v") and config.get("num_global_key_value_heads"):
            own["num_key_value_heads"] = config.get("num_global_key_value_heads")
    return Fields(config.values | own, config.source)


def _layers(config: Fields, names: dict[str, str]) -> list[Layer]:
    slides = [*sliding_layers(config, lambda i: (i + 1) % 6 != 0)[:-1], False]
    first_shared = len(slides) - config.size("num_kv_shared_layers", 0, least=0, most=len(slides))
    last_of_kind = {sliding: i for i, sliding in enumerate(slides[:first_shared])}
    if last_of_kind.keys() != set(slides):
        config.invalid("num_kv_shared_layers", "so few that each kind of layer has keys to read")

    layers: list[Layer] = []
    ropes: dict[tuple[bool, int], rotary.Rope] = {}
    for index, sliding in enumerate(slides):
        own = _layer_config(config, index, sliding)
        rope = llama.rope(own, rotary.settings_by_layer(own, sliding, "rope_theta", scaled=False))
        layer = llama.layer(own, names, ropes.setdefault((sliding, head_size(own)), rope), sliding)
        if index >= first_shared:
            source = last_of_kind[sliding]
            if any(getattr(layers[source], n) != getattr(layer, n) for n in ("kv_heads", "rope")):
                config.invalid("per_layer_config", "the same for layers that share their keys")
            width = layer.intermediate_size * (2 if config.flag("use_double_wide_mlp") else 1)
            layer = replace(
                layer, kv_source=KvSource.earlier_layer, kv_layer=source, intermediate_size=width
            )
        elif config.flag("attention_k_eq_v") and not sliding:
            layer = replace(layer, kv_source=KvSource.keys_as_values)
        kept = {role: name for role, name in names.items() if role not in _LACKS[layer.kv_source]}
        layers.append(replace(layer, names=kept, query_scale=1.0))
    return layers


def _read(config: Fields) -> Architecture:
    # "vision" lifts the causal mask only among the tokens of an image.
    if config.get("use_bidirectional_attention") not in (None, False, "vision"):
        config.refuse("use_bidirectional_attention")
    columns = config.size("hidden_size_per_layer_input", 0, least=0)
    layers = _layers(config, _LAYER_NAMES | (_PER_LAYER_BLOCK if columns else {}))
    model = replace(gemma.architecture(config, layers), norm_offset=0.0, normalises_values=True)
    if not columns:
        return model
    tokens = config.size("vocab_size_per_layer_input", least=model.vocab_size)
    return replace(model, names=llama.NAMES | _PER_LAYER_NAMES, per_layer_table=(tokens, columns))


_COMMON: dict[str, Any] = gemma.DEFAULTS | {
    "implements": [
        "final_logit_softcapping",
        "per_layer_config",
        "sliding_window",
        "use_bidirectional_attention",
    ],
    # The second half is what a layer that reads another's cache may have stored all the same.
    "unused": r"(model\.)?(vision_\w+|audio_tower|embed_vision|embed_audio)\..*"
    r"|.*\.self_attn\.(k_proj|v_proj|k_norm)\.weight",
    "vocab_size": 262_144,
    "num_hidden_layers": 30,
    "rope_parameters": {
        "sliding_attention": {"rope_theta": 10_000.0},
        "full_attention": {
            "rope_type": "proportional",
            "partial_rotary_factor": 0.25,
            "rope_theta": 1_000_000.0,
        },
    },
}

GEMMA4 = llama.family(
    _read,
    "Gemma4",
    **_COMMON,
    max_position_embeddings=131_072,
    sliding_window=512,
    vocab_size_per_layer_input=262_144,
    hidden_size_per_layer_input=256,
)
GEMMA4_UNIFIED = llama.family(
    _read, "Gemma4Unified", **_COMMON, max_position_embeddings=262_144, sliding_window=1024
)
