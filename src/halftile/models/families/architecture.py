"""What a family says of a checkpoint: its sizes, its switches and the names of its tensors.

Tensors are named by role. `Architecture.shapes` lists the roles, and a part that a model lacks has
no entry. A name is that of a module, to which ``.weight`` and ``.bias`` are added.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from halftile._core import Activation, KvSource, Mask, NormKind
from halftile.models.checkpoint import Shape
from halftile.models.checkpoint.fields import Fields
from halftile.models.families.rotary import Rope

ACTIVATIONS = {
    "gelu": Activation.gelu,
    "gelu_new": Activation.gelu_tanh,
    "gelu_pytorch_tanh": Activation.gelu_tanh,
    "relu": Activation.relu,
    "silu": Activation.silu,
    "swish": Activation.silu,
}

RELATIVE_BUCKETS = 32  # of MPNet's distances

_MOST_LAYERS = 4096
_LARGEST_HEAD = 4096


@dataclass(frozen=True)
class Layer:
    names: Mapping[str, str]
    heads: int
    kv_heads: int
    head_size: int
    intermediate_size: int
    query_scale: float
    rope: Rope | None = None
    window: int | None = None  # a query sees the keys that are fewer than this many positions away
    kv_source: KvSource = KvSource.own
    kv_layer: int | None = None


@dataclass(frozen=True)
class Classifier:
    """The head of a sequence classifier: output(norm(activation(dense(pooled states)))).

    A name that begins with ``{prefix}`` lies inside the base model.
    """

    dense: str
    output: str
    activation: str = "tanh"
    pooling: str = "cls"
    dense_has_bias: bool = True
    norm: str | None = None


@dataclass(frozen=True)
class Architecture:
    names: Mapping[str, str]
    layer_prefix: str  # before a layer's number
    layers: tuple[Layer, ...]
    vocab_size: int
    hidden_size: int
    context_length: int
    mask: Mask
    activation: Activation
    norm: NormKind
    epsilon: float
    biased: frozenset[str] = frozenset()  # the roles that have a bias
    norm_offset: float = 0.0  # added to each norm's weight
    embedding_scale: float = 1.0
    token_types: int = 0
    padding: int | None = None  # the token from whose number RoBERTa counts its positions
    attention_cap: float | None = None
    normalises_values: bool = False  # with a norm that has no weights
    per_layer_table: tuple[int, int] = (0, 0)  # Gemma 4's: its tokens, and a layer's columns

    # For the heads.
    tied: bool = False
    logit_cap: float | None = None
    classifier: Classifier | None = None

    def layer_names(self, index: int, prefix: str) -> dict[str, str]:
        start = f"{prefix}{self.layer_prefix}.{index}."
        return {role: start + name for role, name in self.layers[index].names.items()}

    def shapes(self, prefix: str) -> dict[str, Shape]:
        """Every tensor of the base model, whose names all begin with `prefix`."""
        hidden, (tokens, own) = self.hidden_size, self.per_layer_table
        first_position = 0 if self.padding is None else self.padding + 1
        names = {role: prefix + name for role, name in self.names.items()}
        shapes = self._tensors(
            names,
            tokens=(self.vocab_size, hidden),
            positions=(first_position + self.context_length, hidden),
            token_types=(self.token_types, hidden),
            relative_bias=(RELATIVE_BUCKETS, self.layers[0].heads),
            per_layer_tokens=(tokens, len(self.layers) * own),
            per_layer_projection=(len(self.layers) * own, hidden),
            per_layer_norm=(own,),
        )
        for index, layer in enumerate(self.layers):
            queries, keys = layer.heads * layer.head_size, layer.kv_heads * layer.head_size
            inner = layer.intermediate_size
            shapes |= self._tensors(
                self.layer_names(index, prefix),
                q=(queries, hidden),
                k=(keys, hidden),
                v=(keys, hidden),
                qkv=(queries + 2 * keys, hidden),
                o=(hidden, queries),
                q_norm=(layer.head_size,),
                k_norm=(layer.head_size,),
                gate=(inner, hidden),
                up=(inner, hidden),
                gate_up=(2 * inner, hidden),
                down=(hidden, inner),
                per_layer_gate=(own, hidden),
                per_layer_down=(hidden, own),
            )
        return shapes

    def _tensors(self, names: Mapping[str, str], **by_role: Shape) -> dict[str, Shape]:
        """The roles that are not given are norms of the hidden size, such as `final_norm`."""
        shapes: dict[str, Shape] = {}
        for role, name in names.items():
            if role == "output_scale":
                shapes[name] = (1,)
                continue
            shapes[f"{name}.weight"] = shape = by_role.get(role, (self.hidden_size,))
            if role in self.biased:
                shapes[f"{name}.bias"] = shape[:1]
        return shapes


@dataclass(frozen=True)
class Family:
    read: Callable[[Fields], Architecture]
    defaults: Mapping[str, Any]
    # Settings that it does not implement, each with the value at which it changes nothing.
    neutral: Mapping[str, Any]
    prefixes: tuple[str, ...]  # with which a checkpoint may begin the base model's names
    unused: str  # a pattern for the tensors that are left unread, such as other tasks' heads
    generates: tuple[str, ...] = ()  # transformers' classes that a LanguageModel stands for
    # Its checkpoints name code of their own, from before transformers took the family in.
    had_own_code: bool = False


def layer_count(config: Fields, key: str = "num_hidden_layers") -> int:
    return config.size(key, most=_MOST_LAYERS)


def head_size(config: Fields) -> int:
    """For a model with rotary positions, which turn a head's values in pairs."""
    usual = config.size("hidden_size") // config.size("num_attention_heads")
    size = config.size("head_dim", usual)
    if size % 2 or size > _LARGEST_HEAD:
        config.invalid("head_dim", f"an even number up to {_LARGEST_HEAD}")
    return size


def sliding_layers(config: Fields, slides: Callable[[int], bool] | None) -> list[bool]:
    """Which layers have a window: by `layer_types`, or else by the family's rule, if it has one."""
    layers = layer_count(config)
    listed = config.get("layer_types")
    if listed is None:
        return [slides is not None and slides(i) for i in range(layers)]
    if not isinstance(listed, list) or len(listed) != layers:
        config.invalid("layer_types", f"a list of {layers} names, one for each layer")
    implemented = ["full_attention", "sliding_attention"] if slides else ["full_attention"]
    if unknown := [kind for kind in listed if kind not in implemented]:
        config.refuse("layer_types", f"it has no {unknown[0]} in this family")
    return [kind == "sliding_attention" for kind in listed]
