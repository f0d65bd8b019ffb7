"""From a checkpoint's tensors to the core's transformer and its heads, one matrix at a time."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict

import numpy as np

from halftile import _core
from halftile.arrays import BF16, F32, Array
from halftile.models.checkpoint import Checkpoint, Shape
from halftile.models.families import family_of, mpnet
from halftile.models.families.architecture import Architecture, Layer
from halftile.models.weights import Packer, Precision

# Alone, and inside a multimodal model.
_OUTPUT_LAYERS = ("lm_head.weight", "language_model.lm_head.weight")


class BaseModel:
    """The tensors of a checkpoint, checked against its architecture.

    Attributes
    ----------
    tensors : Tensors
    prefix : str
        What the checkpoint puts before the names of the base model's tensors.
    """

    def __init__(self, checkpoint: Checkpoint, model: Architecture) -> None:
        self._model, self._family = model, family_of(checkpoint.config)
        self.tensors = checkpoint.tensors()
        prefixes = self._family.prefixes
        found = (p for p in prefixes if f"{model.layer_names(0, p)['o']}.weight" in self.tensors)
        self.prefix = next(found, prefixes[0])
        self._shapes = model.shapes(self.prefix)
        self._names = {role: self.prefix + name for role, name in model.names.items()}
        self._tokens = f"{self._names['tokens']}.weight"

    def with_lm_head(self, precision: Precision) -> _core.LmHead:
        tensors, shapes, table = self.tensors, dict(self._shapes), self._tokens
        head = next((name for name in _OUTPUT_LAYERS if name in tensors), _OUTPUT_LAYERS[0])
        if head in tensors or not self._model.tied:
            shapes[head] = shapes[table]
        if self._model.tied and head in tensors and table not in tensors:
            del shapes[table]
        tensors.check(shapes, self._family.unused)

        # As in transformers, an output layer that differs from the embeddings is not tied to them.
        is_twice = self._model.tied and head in shapes and table in shapes
        if is_twice and np.array_equal(tensors.read(head), tensors.read(table)):
            del shapes[head]
        is_tied = head not in shapes or table not in shapes
        packer = Packer(precision, tensors, shapes, self._tables([] if is_tied else [table]))
        # The largest come first, while there is most room for their unpacked copies.
        output = packer.pack(tensors.read(head if head in shapes else table))
        tokens = output if is_tied else packer.pack(tensors.read(table), exact=True)
        body = _Builder(self._model, packer, self.prefix).transformer(tokens)
        return _core.LmHead(body, output, self._model.logit_cap)

    def with_pooling(
        self, precision: Precision, pooling: Iterable[str], head: Mapping[str, Shape] | None = None
    ) -> _core.PoolingHead:
        """`head` has the tensors that the caller will apply to the pooled vectors."""
        unused = "|".join([self._family.unused, *_OUTPUT_LAYERS])
        self.tensors.check({**self._shapes, **(head or {})}, unused)
        tables = self._tables([self._tokens])
        packer = Packer(precision, self.tensors, self._shapes, tables, compress=False)
        tokens = packer.table(self.tensors.read(self._tokens))
        body = _Builder(self._model, packer, self.prefix).transformer(tokens)
        return _core.PoolingHead(body, [_core.Pooling[mode] for mode in pooling])

    def digest(self) -> bytes:
        """A hash of the sizes and of the start of each tensor, which any training would change.

        The values are rounded to BF16, so that a copy in that type is the same model.
        """
        digest = hashlib.sha256()
        for name in sorted(self._shapes):
            digest.update(f"{name.removeprefix(self.prefix)} {self._shapes[name]}".encode())
            digest.update(self.tensors.first_row(name).astype(BF16).tobytes())
        return digest.digest()

    def _tables(self, others: list[str]) -> list[str]:
        """The matrices that are looked up, and so are never quantized."""
        roles = self._names.keys() & {"positions", "per_layer_tokens"}
        return others + [f"{self._names[role]}.weight" for role in roles]


class _Builder:
    """Makes the core's parts. `names` always maps roles to a checkpoint's modules."""

    def __init__(self, model: Architecture, packer: Packer, prefix: str) -> None:
        self._model, self._packer, self._prefix = model, packer, prefix
        self._names = {role: prefix + name for role, name in model.names.items()}
        # The pass works out the angles once for all the layers that share a Rope.
        self._ropes = {
            layer.rope: _core.Rope(**asdict(layer.rope)) for layer in model.layers if layer.rope
        }
        self._relative_bias = None
        if "relative_bias" in self._names:
            by_bucket = self._weight(self._names, "relative_bias")
            by_distance = mpnet.bias_by_distance(by_bucket, model.context_length)
            self._relative_bias = _core.LookupTable(by_distance)

    def transformer(self, tokens: _core.LookupTable | _core.PackedWeight) -> _core.Transformer:
        model = self._model
        # Only a stream that is normalised after each block is free of large outliers.
        is_post_norm = "feed_forward_sum_norm" in model.layers[0].names
        return _core.Transformer(
            embeddings=self._embeddings(tokens),
            layers=[
                self._layer(layer, model.layer_names(index, self._prefix))
                for index, layer in enumerate(model.layers)
            ],
            final_norm=self._optional_norm(self._names, "final_norm"),
            may_round=self._packer.may_round,
            int8_terms=_core.Int8Terms.one if is_post_norm else _core.Int8Terms.two_where_needed,
            settings=self._packer.settings,
            float32_precision=self._packer.float32_precision,
        )

    def _embeddings(self, tokens: _core.LookupTable | _core.PackedWeight) -> _core.Embeddings:
        names = self._names

        def floats(role: str) -> _core.LookupTable | None:
            return (
                _core.LookupTable(self._weight(names, role).astype(F32)) if role in names else None
            )

        per_layer = None
        if "per_layer_tokens" in names:
            per_layer = _core.PerLayerEmbeddings(
                tokens=self._packer.table(self._weight(names, "per_layer_tokens")),
                projection=self._linear(names, "per_layer_projection"),
                norm=self._norm(names, "per_layer_norm"),
            )
        return _core.Embeddings(
            tokens=tokens,
            scale=self._model.embedding_scale,
            positions=floats("positions"),
            padding=self._model.padding,
            token_types=floats("token_types"),
            norm=self._optional_norm(names, "embedding_norm"),
            per_layer=per_layer,
        )

    def _layer(self, layer: Layer, names: Mapping[str, str]) -> _core.Layer:
        per_layer = scale = None
        if "per_layer_gate" in names:
            per_layer = _core.PerLayerBlock(
                activation=self._model.activation,
                gate=self._linear(names, "per_layer_gate"),
                down=self._linear(names, "per_layer_down"),
                norms=self._block_norms(names, "per_layer"),
            )
        if "output_scale" in names:
            scale = float(self._packer.tensors.read(names["output_scale"])[0])
        return _core.Layer(
            attention=self._attention(layer, names),
            feed_forward=self._feed_forward(names),
            per_layer=per_layer,
            output_scale=scale,
        )

    def _attention(self, layer: Layer, names: Mapping[str, str]) -> _core.AttentionBlock:
        model, positions, v_norm = self._model, _core.Positions.none, None
        if layer.rope:
            positions = _core.Positions.rotary
        elif self._relative_bias:
            positions = _core.Positions.relative_bias
        if model.normalises_values:
            v_norm = _core.NormLayer(model.norm, model.epsilon, np.ones(layer.head_size, F32))
        return _core.AttentionBlock(
            qkv=self._linear(names, *(role for role in ("qkv", "q", "k", "v") if role in names)),
            o=self._linear(names, "o"),
            norms=self._block_norms(names, "attention"),
            heads=layer.heads,
            kv_heads=layer.kv_heads,
            head_size=layer.head_size,
            query_scale=layer.query_scale,
            mask=model.mask,
            window=layer.window,
            soft_cap=model.attention_cap,
            positions=positions,
            rope=self._ropes[layer.rope] if layer.rope else None,
            relative_bias=self._relative_bias,
            kv_source=layer.kv_source,
            kv_layer=layer.kv_layer,
            q_norm=self._optional_norm(names, "q_norm"),
            k_norm=self._optional_norm(names, "k_norm"),
            v_norm=v_norm,
        )

    def _feed_forward(self, names: Mapping[str, str]) -> _core.FeedForwardBlock:
        activation = self._model.activation
        gate: _core.Linear | None
        if "gate_up" in names:
            bias = self._bias(names, "gate_up")
            biases = [None, None] if bias is None else np.split(bias, 2)
            weights = map(self._packer.pack, np.split(self._weight(names, "gate_up"), 2))
            gate, up = map(_core.Linear, weights, biases)
        else:
            gate = self._linear(names, "gate") if "gate" in names else None
            up = self._linear(names, "up")
        # The coarse GELU's error is absolute, and a gate's other factor would multiply it.
        if activation == _core.Activation.gelu and self._packer.may_round and gate is None:
            activation = _core.Activation.gelu_coarse
        return _core.FeedForwardBlock(
            kind=_core.FeedForward.plain if gate is None else _core.FeedForward.gated,
            activation=activation,
            gate=gate,
            up=up,
            down=self._linear(names, "down"),
            norms=self._block_norms(names, "feed_forward"),
        )

    def _block_norms(self, names: Mapping[str, str], block: str) -> _core.BlockNorms:
        places = ("input", "output", "sum")
        return _core.BlockNorms(
            **{p: self._optional_norm(names, f"{block}_{p}_norm") for p in places}
        )

    def _optional_norm(self, names: Mapping[str, str], role: str) -> _core.NormLayer | None:
        return self._norm(names, role) if role in names else None

    def _norm(self, names: Mapping[str, str], role: str) -> _core.NormLayer:
        weight = self._weight(names, role).astype(F32) + np.float32(self._model.norm_offset)
        bias = self._bias(names, role)
        return _core.NormLayer(self._model.norm, self._model.epsilon, weight, bias)

    def _linear(self, names: Mapping[str, str], *roles: str) -> _core.Linear:
        """Some linear layers, stacked as one."""
        weight = _stacked([self._weight(names, role) for role in roles])
        biases = [bias for role in roles if (bias := self._bias(names, role)) is not None]
        return _core.Linear(self._packer.pack(weight), _stacked(biases) if biases else None)

    def _weight(self, names: Mapping[str, str], role: str) -> Array:
        return self._packer.tensors.read(f"{names[role]}.weight")

    def _bias(self, names: Mapping[str, str], role: str) -> Array | None:
        if role not in self._model.biased:
            return None
        return self._packer.tensors.read(f"{names[role]}.bias").astype(F32)


def _stacked(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
