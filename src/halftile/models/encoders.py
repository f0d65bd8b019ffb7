"""The families of encoders, and the way from a checkpoint's tensors to the one encoder."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from halftile import _core
from halftile.arrays import F32, Array
from halftile.models.architecture import ACTIVATIONS, layer_count
from halftile.models.checkpoint import Shape, Tensors
from halftile.models.checkpoint.fields import Fields
from halftile.models.weights import Packer, Precision

# Settings that change what a model computes, each with the value at which it does not.
_NEUTRAL = {
    "add_cross_attention": False,
    "is_decoder": False,
    "position_embedding_type": "absolute",
    "pruned_heads": {},
}

# Heads for other tasks, and buffers that old checkpoints store.
_UNUSED = (
    r"(\w+\.)?(pooler\..*|embeddings\.(position|token_type)_ids)"
    r"|(cls|lm_head|classifier|pre_classifier|qa_outputs|vocab_\w+)\..*"
)

_BUCKETS = 32  # of MPNet's distances: half for keys up to the query, and half for those after it
_BUCKET_STARTS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)  # then 8 × √2ⁿ, rounded up


@dataclass(frozen=True)
class _Family:
    prefix: str  # of the tensors' names, in a checkpoint with a head
    layers: str
    parts: Mapping[str, str]  # a layer's, by the encoder's names
    keys: Mapping[str, str] = field(default_factory=dict)  # where config.json differs from BERT's
    token_types: bool = True
    counts_from_padding: bool = False  # the first position is pad_token_id + 1
    relative_bias: bool = False


def _parts(*names: str) -> dict[str, str]:
    roles = ("q", "k", "v", "o", "attention_norm", "up", "down", "feed_forward_norm")
    return dict(zip(roles, names, strict=True))


_FEED_FORWARD = ("intermediate.dense", "output.dense", "output.LayerNorm")
_BERT = _Family(
    "bert.",
    "encoder.layer",
    _parts(
        *(f"attention.self.{name}" for name in ("query", "key", "value")),
        *(f"attention.output.{name}" for name in ("dense", "LayerNorm")),
        *_FEED_FORWARD,
    ),
)
_ROBERTA = replace(_BERT, prefix="roberta.", counts_from_padding=True)
_DISTILBERT = _Family(
    "distilbert.",
    "transformer.layer",
    _parts(
        *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
        *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ),
    keys={
        "hidden_act": "activation",
        "hidden_size": "dim",
        "intermediate_size": "hidden_dim",
        "num_attention_heads": "n_heads",
        "num_hidden_layers": "n_layers",
    },
    token_types=False,
)
_MPNET = _Family(
    "mpnet.",
    "encoder.layer",
    _parts(*(f"attention.attn.{name}" for name in "qkvo"), "attention.LayerNorm", *_FEED_FORWARD),
    token_types=False,
    counts_from_padding=True,
    relative_bias=True,
)

# By model_type.
_FAMILIES = {
    "bert": _BERT,
    "distilbert": _DISTILBERT,
    "mpnet": _MPNET,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
}


class EncoderArchitecture:
    """What a config.json says of an encoder. Whatever is not implemented is refused by name."""

    def __init__(self, config: Fields) -> None:
        self._family = family = _FAMILIES[config.choice("model_type", _FAMILIES)]
        config.refuse_unless(_NEUTRAL)
        if family.relative_bias:
            config.refuse_unless({"relative_attention_num_buckets": _BUCKETS, "pad_token_id": 1})

        def key(name: str) -> str:
            return family.keys.get(name, name)

        self.vocabulary = config.size("vocab_size")
        self.width = config.size(key("hidden_size"))
        self.feed_forward = config.size(key("intermediate_size"))
        self.layers = layer_count(config, key("num_hidden_layers"))
        self._heads = config.size(key("num_attention_heads"))
        if self.width % self._heads:
            config.invalid(key("num_attention_heads"), f"a divisor of the width, {self.width}")
        self._activation = ACTIVATIONS[config.choice(key("hidden_act"), ACTIVATIONS, "gelu")]
        self._epsilon = config.positive("layer_norm_eps", 1e-12)
        self._token_types = config.size("type_vocab_size", 2) if family.token_types else 0
        self._padding = (
            config.size("pad_token_id", 1, least=0) if family.counts_from_padding else -1
        )
        self._positions = config.size("max_position_embeddings", least=self._padding + 2)
        self.max_tokens = self._positions - self._padding - 1

    def load(self, tensors: Tensors, precision: Precision, pooling: list[str]) -> _core.Encoder:
        bare = "embeddings.word_embeddings.weight" in tensors
        prefix = "" if bare else self._family.prefix
        shapes = {_stored(tensors, prefix + name): shape for name, shape in self._shapes().items()}
        tensors.check(shapes, unused=_UNUSED)
        packer = Packer(precision, tensors, shapes, compress=False)

        def read(name: str) -> Array:
            return tensors.read(_stored(tensors, prefix + name))

        def norm(name: str) -> tuple[Array, Array]:
            return read(f"{name}.weight").astype(F32), read(f"{name}.bias").astype(F32)

        def layer(index: int) -> dict[str, Any]:
            names = {r: f"{self._family.layers}.{index}.{n}" for r, n in self._family.parts.items()}
            parts: dict[str, Any] = {r: norm(n) for r, n in names.items() if r.endswith("norm")}
            for roles in (["q", "k", "v"], ["o"], ["up"], ["down"]):
                parts |= packer.projection("".join(roles), [prefix + names[r] for r in roles], True)
            return parts

        positions = read("embeddings.position_embeddings.weight").astype(F32)
        if self._token_types:
            positions += read("embeddings.token_type_embeddings.weight")[0].astype(F32)
        bias = None
        if self._family.relative_bias:
            bias = self._by_distance(read("encoder.relative_attention_bias.weight"))
        return _core.Encoder(
            words=packer.table(read("embeddings.word_embeddings.weight")),
            positions=positions,
            padding=self._padding,
            embedding_norm=norm("embeddings.LayerNorm"),
            relative_bias=bias,
            layers=[layer(index) for index in range(self.layers)],
            heads=self._heads,
            activation=self._activation,
            epsilon=self._epsilon,
            pooling=pooling,
            may_round=packer.may_round,
            settings=packer.settings,
        )

    def _shapes(self) -> dict[str, Shape]:
        width, family = self.width, self._family
        weights: dict[str, Shape] = dict.fromkeys("qkvo", (width, width))
        weights |= {"up": (self.feed_forward, width), "down": (width, self.feed_forward)}
        parts: dict[str, Shape] = {"embeddings.LayerNorm": (width,)}
        for index in range(self.layers):
            for role, name in family.parts.items():
                parts[f"{family.layers}.{index}.{name}"] = weights.get(role, (width,))
        shapes = {f"{name}.weight": shape for name, shape in parts.items()}
        shapes |= {f"{name}.bias": shape[:1] for name, shape in parts.items()}
        rows = {
            "word": self.vocabulary,
            "position": self._positions,
            "token_type": self._token_types,
        }
        shapes |= {
            f"embeddings.{name}_embeddings.weight": (n, width) for name, n in rows.items() if n
        }
        if family.relative_bias:
            shapes["encoder.relative_attention_bias.weight"] = (_BUCKETS, self._heads)
        return shapes

    def _by_distance(self, by_bucket: Array) -> Array:
        """Each head's bias for a key at each distance before or after its query."""
        reach = self.max_tokens + 64  # whole vectors are read
        distances = np.arange(-reach, reach + 1)
        buckets = np.digitize(abs(distances), _BUCKET_STARTS) + (distances > 0) * (_BUCKETS // 2)
        return np.ascontiguousarray(by_bucket[buckets].T, F32)


def _stored(tensors: Tensors, name: str) -> str:
    """A tensor's name in the checkpoint. The first BERTs kept TensorFlow's names for norms."""
    old = name.replace("LayerNorm.weight", "LayerNorm.gamma")
    old = old.replace("LayerNorm.bias", "LayerNorm.beta")
    return old if old in tensors else name
