"""MPNet: RoBERTa without token types, and with a learned bias for each distance in attention."""

from dataclasses import replace

import numpy as np

from halftile.arrays import F32, Array
from halftile.models.checkpoint.fields import Fields
from halftile.models.families import bert
from halftile.models.families.architecture import RELATIVE_BUCKETS, Architecture, Classifier

_LAYER_NAMES = bert.LAYER_NAMES | {
    **{role: f"attention.attn.{role}" for role in "qkvo"},
    "attention_sum_norm": "attention.LayerNorm",
}

# Half of the buckets are for keys up to the query, and half for those after it.
_BUCKET_STARTS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)  # from 8 on, 8 × √2ⁿ


def bias_by_distance(by_bucket: Array, context_length: int) -> Array:
    """Each head's bias for a key at each distance before or after its query."""
    reach = context_length + 64  # whole vectors are read
    distances = np.arange(-reach, reach + 1)
    buckets = np.digitize(abs(distances), _BUCKET_STARTS) + (distances > 0) * RELATIVE_BUCKETS // 2
    return np.ascontiguousarray(by_bucket[buckets].T, F32)


def _read(config: Fields) -> Architecture:
    return replace(
        bert.architecture(config, _LAYER_NAMES, padding=1),
        names=bert.NAMES | {"relative_bias": "encoder.relative_attention_bias"},
        classifier=Classifier("classifier.dense", "classifier.out_proj"),
    )


MPNET = bert.family(
    _read, "mpnet.", relative_attention_num_buckets=RELATIVE_BUCKETS, pad_token_id=1
)
