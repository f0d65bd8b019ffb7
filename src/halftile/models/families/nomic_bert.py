"""nomic-bert: post-norm as BERT is, but with RoPE, SwiGLU and no biases on its matrices."""

from halftile._core import Mask, NormKind
from halftile.models.checkpoint.fields import Fields
from halftile.models.families import bert, rotary
from halftile.models.families.architecture import (
    ACTIVATIONS,
    Architecture,
    Family,
    Layer,
    head_size,
    layer_count,
)

_NAMES = {"tokens": "embeddings.word_embeddings", "embedding_norm": "emb_ln"} | bert.TOKEN_TYPES
_LAYER_NAMES = {
    "qkv": "attn.Wqkv",
    "o": "attn.out_proj",
    "attention_sum_norm": "norm1",
    "up": "mlp.fc11",
    "gate": "mlp.fc12",
    "down": "mlp.fc2",
    "feed_forward_sum_norm": "norm2",
}

# Each key of transformers, with the one that the first checkpoints have for it, and its default.
_KEYS = {
    "hidden_size": ("n_embd", 768),
    "intermediate_size": ("n_inner", 3072),
    "num_hidden_layers": ("n_layer", 12),
    "num_attention_heads": ("n_head", 12),
    "max_position_embeddings": ("n_positions", 2048),
    "layer_norm_eps": ("layer_norm_epsilon", 1e-12),
    "rope_theta": ("rotary_emb_base", 1000.0),
}


def _read(config: Fields) -> Architecture:
    config = config.with_defaults({key: config.get(*older) for key, older in _KEYS.items()})
    heads, size = config.size("num_attention_heads"), head_size(config)
    context = config.size("max_position_embeddings")
    layer = Layer(
        _LAYER_NAMES,
        heads=heads,
        kv_heads=heads,
        head_size=size,
        intermediate_size=config.size("intermediate_size"),
        query_scale=size**-0.5,
        rope=rotary.read(rotary.settings(config), size, context),
    )
    return Architecture(
        _NAMES,
        layer_prefix="encoder.layers",
        layers=(layer,) * layer_count(config),
        vocab_size=config.size("vocab_size"),
        hidden_size=config.size("hidden_size"),
        context_length=context,
        mask=Mask.bidirectional,
        activation=ACTIVATIONS[config.choice("hidden_act", ACTIVATIONS)],
        norm=NormKind.layer,
        epsilon=config.positive("layer_norm_eps"),
        biased=frozenset(role for role in _NAMES | _LAYER_NAMES if role.endswith("_norm")),
        token_types=config.size("type_vocab_size"),
    )


NOMIC_BERT = Family(
    _read,
    defaults={"vocab_size": 30_528, "hidden_act": "silu", "type_vocab_size": 2},
    neutral={
        "activation_function": "swiglu",
        "causal": False,
        "moe_every_n_layers": 0,
        "parallel_block": False,
        "per_layer_config": {},
        "prenorm": False,
        "rotary_emb_fraction": 1,
        "rotary_emb_interleaved": False,
        "rotary_emb_scale_base": None,
        "rotary_scaling_factor": None,
        "use_rms_norm": False,
    },
    prefixes=("nomic_bert.", "bert.", ""),
    unused=r"(\w+\.)?pooler\..*|(cls|classifier)\..*",
    had_own_code=True,
)
