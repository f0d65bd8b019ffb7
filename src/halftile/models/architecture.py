"""What a config.json says of a language model: its sizes, its switches and its tensors."""

from dataclasses import dataclass

from halftile.arrays import Array
from halftile.models import rotary
from halftile.models.checkpoint import Shape
from halftile.models.checkpoint.fields import Fields
from halftile.models.families import FAMILIES, Family

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}

# Settings that change what a model computes, each with the value at which it does not.
_NEUTRAL: dict[str, object] = {
    "attn_logit_softcapping": None,
    "clip_qkv": None,
    "dual_chunk_attention_config": None,
    "final_logit_softcapping": None,
    "is_causal": True,
    "partial_rotary_factor": 1,
    "per_layer_config": {},
    "query_pre_attn_scalar": None,
    "rope_interleaved": False,
    "sliding_window": None,
    "use_bidirectional_attention": False,
    "use_mrope": False,
}

_LAYER_TYPES = ("full_attention", "sliding_attention")
_MOST_LAYERS = 4096
_LARGEST_HEAD = 4096


@dataclass(frozen=True)
class Architecture:
    family: Family
    vocabulary: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_size: int
    context_length: int
    epsilon: float
    activation: str
    tied: bool
    biased: frozenset[str]
    query_scale: float
    attention_cap: float  # or 0
    logit_cap: float  # or 0
    windows: tuple[int, ...]  # for each layer, or 0 where it sees every position
    frequencies: tuple[Array, Array]  # of full layers, and of sliding ones

    def norms(self) -> dict[str, tuple[str, int]]:
        """A layer's norms by the decoder's names, with the checkpoint's names and their sizes."""
        names = {"attention": "input_layernorm", "feed_forward": "post_attention_layernorm"}
        if self.family.post_norms:
            names["after_attention"] = "post_attention_layernorm"
            names["feed_forward"] = "pre_feedforward_layernorm"
            names["after_feed_forward"] = "post_feedforward_layernorm"
        norms = {role: (name, self.width) for role, name in names.items()}
        if self.family.qk_norms:
            norms |= {role: (f"self_attn.{role}_norm", self.head_size) for role in "qk"}
        return norms

    def projections(self) -> dict[str, tuple[str, Shape]]:
        """A layer's matrices by the decoder's names, with the checkpoint's names and shapes."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        return {
            "q": ("self_attn.q_proj", (queries, self.width)),
            "k": ("self_attn.k_proj", (keys, self.width)),
            "v": ("self_attn.v_proj", (keys, self.width)),
            "o": ("self_attn.o_proj", (self.width, queries)),
            "gate": ("mlp.gate_proj", (self.feed_forward, self.width)),
            "up": ("mlp.up_proj", (self.feed_forward, self.width)),
            "down": ("mlp.down_proj", (self.width, self.feed_forward)),
        }

    def shapes(self, prefix: str) -> dict[str, Shape]:
        """Every tensor but the output layer's."""
        layer: dict[str, Shape] = {f"{n}.weight": (size,) for n, size in self.norms().values()}
        for role, (name, shape) in self.projections().items():
            layer[f"{name}.weight"] = shape
            if role in self.biased:
                layer[f"{name}.bias"] = shape[:1]
        return {
            f"{prefix}embed_tokens.weight": (self.vocabulary, self.width),
            f"{prefix}norm.weight": (self.width,),
        } | {
            f"{prefix}layers.{i}.{name}": shape
            for i in range(len(self.windows))
            for name, shape in layer.items()
        }


def text_config(config: Fields) -> Fields:
    """The language model's own settings, which a model that also sees images keeps apart."""
    return config.section("text_config") if config.get("model_type") == "gemma3" else config


def read_architecture(config: Fields) -> Architecture:
    """Read a config.json, and refuse by name what the decoder does not implement."""
    family = FAMILIES[config.choice("model_type", FAMILIES)]
    if config.get("architectures", [family.architecture]) != [family.architecture]:
        config.refuse("architectures", f"it has {family.architecture}")
    config = text_config(config).with_defaults(family.defaults)
    config.refuse_unless({k: v for k, v in _NEUTRAL.items() if k not in family.extras})

    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    kv_heads = config.size("num_key_value_heads", heads)
    if heads % kv_heads:
        config.invalid("num_key_value_heads", f"a divisor of num_attention_heads, {heads}")
    head_size = config.size("head_dim", width // heads)
    if head_size % 2 or head_size > _LARGEST_HEAD:
        config.invalid("head_dim", f"an even number up to {_LARGEST_HEAD}")
    activation = config.choice(family.activation_key, ACTIVATIONS)

    def cap(key: str) -> float:
        return 0.0 if config.get(key) is None else config.positive(key)

    return Architecture(
        family=family,
        vocabulary=config.size("vocab_size"),
        width=width,
        feed_forward=config.size("intermediate_size"),
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        context_length=config.size("max_position_embeddings"),
        epsilon=config.positive("rms_norm_eps"),
        activation=ACTIVATIONS[family.activation_aliases.get(activation, activation)],
        tied=config.flag("tie_word_embeddings"),
        biased=frozenset(p for p, key in family.biases.items() if key is None or config.flag(key)),
        query_scale=config.positive("query_pre_attn_scalar", head_size) ** -0.5,
        attention_cap=cap("attn_logit_softcapping"),
        logit_cap=cap("final_logit_softcapping"),
        windows=tuple(config.size("sliding_window") if s else 0 for s in _sliding(config, family)),
        frequencies=(
            rotary.frequencies(config, family, head_size, sliding=False),
            rotary.frequencies(config, family, head_size, sliding=True),
        ),
    )


def layer_count(config: Fields, key: str = "num_hidden_layers") -> int:
    layers = config.size(key)
    if layers > _MOST_LAYERS:
        config.invalid(key, f"at most {_MOST_LAYERS}")
    return layers


def _sliding(config: Fields, family: Family) -> list[bool]:
    layers = layer_count(config)
    listed = config.get("layer_types")
    if listed is None:
        return [family.slides is not None and family.slides(config, i) for i in range(layers)]
    if not isinstance(listed, list) or len(listed) != layers:
        config.invalid("layer_types", f"a list of {layers} names, one for each layer")
    implemented = _LAYER_TYPES if family.slides else _LAYER_TYPES[:1]
    if unknown := [kind for kind in listed if kind not in implemented]:
        config.refuse("layer_types", f"it has no {unknown[0]} in this family")
    return [kind == "sliding_attention" for kind in listed]
