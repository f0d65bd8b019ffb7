"""ModernBERT: pre-norm, RoPE and GeGLU, with a window in two layers of every three."""

from halftile._core import Mask, NormKind
from halftile.models.checkpoint.fields import Fields
from halftile.models.families import rotary
from halftile.models.families.architecture import (
    ACTIVATIONS,
    Architecture,
    Classifier,
    Family,
    Layer,
    head_size,
    sliding_layers,
)

_NAMES = {
    "tokens": "embeddings.tok_embeddings",
    "embedding_norm": "embeddings.norm",
    "final_norm": "final_norm",
}
# The first layer has no norm before its attention, since the embeddings end with one.
_FIRST_LAYER_NAMES = {
    "qkv": "attn.Wqkv",
    "o": "attn.Wo",
    "feed_forward_input_norm": "mlp_norm",
    "gate_up": "mlp.Wi",
    "down": "mlp.Wo",
}
_LAYER_NAMES = _FIRST_LAYER_NAMES | {"attention_input_norm": "attn_norm"}
_BIASES = {
    "attention_bias": ("qkv", "o"),
    "mlp_bias": ("gate_up", "down"),
    "norm_bias": tuple(role for role in _NAMES | _LAYER_NAMES if role.endswith("_norm")),
}


def _read(config: Fields) -> Architecture:
    heads, size = config.size("num_attention_heads"), head_size(config)
    context, every = config.size("max_position_embeddings"), "global_attn_every_n_layers"
    ropes = {
        sliding: rotary.read(rotary.settings_by_layer(config, sliding, theta), size, context)
        for sliding, theta in ((False, "global_rope_theta"), (True, "local_rope_theta"))
    }
    layers = tuple(
        Layer(
            _LAYER_NAMES if index else _FIRST_LAYER_NAMES,
            heads=heads,
            kv_heads=heads,
            head_size=size,
            intermediate_size=config.size("intermediate_size"),
            query_scale=size**-0.5,
            rope=ropes[sliding],
            window=config.size("local_attention") // 2 + 1 if sliding else None,
        )
        for index, sliding in enumerate(
            sliding_layers(config, lambda i: i % config.size(every) > 0)
        )
    )
    return Architecture(
        _NAMES,
        layer_prefix="layers",
        layers=layers,
        vocab_size=config.size("vocab_size"),
        hidden_size=config.size("hidden_size"),
        context_length=context,
        mask=Mask.bidirectional,
        activation=ACTIVATIONS[config.choice("hidden_activation", ACTIVATIONS)],
        norm=NormKind.layer,
        epsilon=config.positive("norm_eps"),
        biased=frozenset(role for key in _BIASES if config.flag(key) for role in _BIASES[key]),
        classifier=Classifier(
            "head.dense",
            "classifier",
            activation=ACTIVATIONS[config.choice("classifier_activation", ACTIVATIONS)].name,
            pooling=config.choice("classifier_pooling", ("cls", "mean")),
            dense_has_bias=config.flag("classifier_bias"),
            norm="head.norm",
        ),
    )


MODERNBERT = Family(
    _read,
    defaults={
        "vocab_size": 50_368,
        "hidden_size": 768,
        "intermediate_size": 1152,
        "num_hidden_layers": 22,
        "num_attention_heads": 12,
        "max_position_embeddings": 8192,
        "hidden_activation": "gelu",
        "norm_eps": 1e-5,
        "global_attn_every_n_layers": 3,
        "local_attention": 128,
        "global_rope_theta": 160_000.0,
        "local_rope_theta": 10_000.0,
        "classifier_activation": "gelu",
        "classifier_pooling": "cls",
    },
    neutral={"is_causal": False, "partial_rotary_factor": 1, "per_layer_config": {}},
    prefixes=("model.", ""),
    unused=r"(head|decoder|classifier)\..*",
)
