"""The frequencies of rotary positions, with the scaling that a checkpoint asks for."""

import numpy as np

from halftile.arrays import F32, Array
from halftile.models.checkpoint.fields import Fields
from halftile.models.families import Family

_COMMON = {"rope_type", "type", "rope_theta", "original_max_position_embeddings"}
_BY_LAYER = {"full_attention", "sliding_attention"}
_WHOLE_HEAD = {"partial_rotary_factor": 1}
_SCALINGS = {
    "default": _COMMON,
    "linear": _COMMON | {"factor"},
    "llama3": _COMMON | {"factor", "low_freq_factor", "high_freq_factor"},
}


def frequencies(config: Fields, family: Family, head_size: int, sliding: bool) -> Array:
    """Radians a position, for each pair of a head's values."""
    rope = _settings(config, family, sliding)
    kind = rope.choice("rope_type" if rope.get("rope_type") else "type", _SCALINGS, "default")
    rope.refuse_unless(dict.fromkeys(rope.values.keys() - _SCALINGS[kind]) | _WHOLE_HEAD)

    # In float32, as in training: at a late position, the last bit of a frequency shows.
    exponents = np.arange(0, head_size, 2, dtype=F32) / np.float32(head_size)
    plain: Array = 1 / (rope.positive("rope_theta") ** exponents.astype(np.float64)).astype(F32)
    if kind == "default":
        return plain
    slowed: Array = plain / np.float32(rope.positive("factor"))
    if kind == "linear":
        return slowed

    # Llama 3 slows the waves that turn few times in the original context, and keeps the fast ones.
    few, many = rope.positive("low_freq_factor"), rope.positive("high_freq_factor")
    if many < few:
        rope.invalid("high_freq_factor", "at least low_freq_factor")
    original = rope.size("original_max_position_embeddings", config.get("max_position_embeddings"))
    kept = np.interp(original * plain / (2 * np.pi), [few, many], [0, 1])
    return np.asarray(kept * plain + (1 - kept) * slowed, F32)


def _settings(config: Fields, family: Family, sliding: bool) -> Fields:
    """One kind of layer's settings, from the keys of transformers 4 or of transformers 5."""
    rope = config.section("rope_parameters")
    if family.local_theta_key is not None:
        rope.refuse_unless(dict.fromkeys(rope.values.keys() - _BY_LAYER))
        rope = rope.section("sliding_attention" if sliding else "full_attention")
        if sliding:
            return rope.with_defaults({"rope_theta": config.get(family.local_theta_key)})
    if config.get("rope_scaling"):
        rope = config.section("rope_scaling").with_defaults(rope.values)
    return rope.with_defaults({"rope_theta": config.get("rope_theta")})
