"""DistilBERT: BERT without token types, under other names."""

from dataclasses import replace

from halftile.models.checkpoint.fields import Fields
from halftile.models.families import bert
from halftile.models.families.architecture import Architecture, Classifier

_LAYER_NAMES = {
    **{role: f"attention.{role}_lin" for role in "qkv"},
    "o": "attention.out_lin",
    "attention_sum_norm": "sa_layer_norm",
    "up": "ffn.lin1",
    "down": "ffn.lin2",
    "feed_forward_sum_norm": "output_layer_norm",
}
_KEYS = {
    "hidden_act": "activation",
    "hidden_size": "dim",
    "intermediate_size": "hidden_dim",
    "num_attention_heads": "n_heads",
    "num_hidden_layers": "n_layers",
}


def _read(config: Fields) -> Architecture:
    return replace(
        bert.architecture(config, _LAYER_NAMES, keys=_KEYS),
        layer_prefix="transformer.layer",
        classifier=Classifier("pre_classifier", "classifier", activation="relu"),
    )


DISTILBERT = bert.family(_read, "distilbert.")
