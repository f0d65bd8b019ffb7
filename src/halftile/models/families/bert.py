"""BERT, RoBERTa and XLM-RoBERTa: post-norm, learned positions, and a bias on everything."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from halftile._core import Mask, NormKind
from halftile.models.checkpoint.fields import Fields
from halftile.models.families.architecture import (
    ACTIVATIONS,
    Architecture,
    Classifier,
    Family,
    Layer,
    layer_count,
)

NAMES = {
    "tokens": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
}
LAYER_NAMES = {
    "q": "attention.self.query",
    "k": "attention.self.key",
    "v": "attention.self.value",
    "o": "attention.output.dense",
    "attention_sum_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "feed_forward_sum_norm": "output.LayerNorm",
}
TOKEN_TYPES = {"token_types": "embeddings.token_type_embeddings"}

_MOST_POSITIONS = 1 << 20

_NEUTRAL = {
    "add_cross_attention": False,
    "is_decoder": False,
    "per_layer_config": {},
    "position_embedding_type": "absolute",
    "pruned_heads": {},
}

# Heads for other tasks, and buffers that old checkpoints store.
_UNUSED = (
    r"(\w+\.)?(pooler\..*|embeddings\.(position|token_type)_ids)"
    r"|(cls|lm_head|classifier|pre_classifier|qa_outputs|vocab_\w+)\..*"
)


def family(read: Callable[[Fields], Architecture], prefix: str, **neutral: Any) -> Family:
    return Family(read, {}, _NEUTRAL | neutral, prefixes=(prefix, ""), unused=_UNUSED)


def architecture(
    config: Fields,
    names: Mapping[str, str],
    *,
    keys: Mapping[str, str] | None = None,
    padding: int | None = None,
) -> Architecture:
    """`names` are a layer's, and `keys` has those of config.json that differ from BERT's."""

    def key(berts: str) -> str:
        return (keys or {}).get(berts, berts)

    hidden, heads = config.size(key("hidden_size")), config.size(key("num_attention_heads"))
    if hidden % heads:
        config.invalid(key("num_attention_heads"), f"a divisor of the hidden size, {hidden}")
    layer = Layer(
        names,
        heads=heads,
        kv_heads=heads,
        head_size=hidden // heads,
        intermediate_size=config.size(key("intermediate_size")),
        query_scale=float(1 / np.sqrt(np.float32(hidden // heads))),
    )
    first = 0 if padding is None else padding + 1
    positions = config.size("max_position_embeddings", least=first + 1, most=_MOST_POSITIONS)
    return Architecture(
        NAMES,
        layer_prefix="encoder.layer",
        layers=(layer,) * layer_count(config, key("num_hidden_layers")),
        vocab_size=config.size("vocab_size"),
        hidden_size=hidden,
        context_length=positions - first,
        mask=Mask.bidirectional,
        activation=ACTIVATIONS[config.choice(key("hidden_act"), ACTIVATIONS, "gelu")],
        norm=NormKind.layer,
        epsilon=config.positive("layer_norm_eps", 1e-12),
        biased=frozenset([*names, "embedding_norm"]),
        padding=padding,
    )


def _with_token_types(config: Fields, model: Architecture, head: Classifier) -> Architecture:
    count = config.size("type_vocab_size", 2)
    return replace(model, names=NAMES | TOKEN_TYPES, token_types=count, classifier=head)


def _read_bert(config: Fields) -> Architecture:
    head = Classifier("{prefix}pooler.dense", "classifier")
    return _with_token_types(config, architecture(config, LAYER_NAMES), head)


def _read_roberta(config: Fields) -> Architecture:
    model = architecture(config, LAYER_NAMES, padding=config.size("pad_token_id", 1, least=0))
    return _with_token_types(config, model, Classifier("classifier.dense", "classifier.out_proj"))


BERT = family(_read_bert, "bert.")
ROBERTA = family(_read_roberta, "roberta.")
