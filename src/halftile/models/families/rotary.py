"""The frequencies of rotary positions (RoPE), with the scaling that a checkpoint asks for."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from halftile.arrays import F32, Array
from halftile.models.checkpoint.fields import Fields

_ORIGINAL = "original_max_position_embeddings"


@dataclass(frozen=True, eq=False)
class Rope:
    """The arguments of `_core.Rope`."""

    frequencies: Array  # radians a position, for each pair of a head's values that is turned
    scale: float = 1.0
    long_frequencies: Array | None = None
    original_context: int | None = None


def settings(config: Fields) -> Fields:
    """The rotary settings of every layer, from the keys of transformers 4 or of transformers 5."""
    rope = _with_scaling(config, config.section("rope_parameters"))
    if config.get(_ORIGINAL) is not None:
        rope.values[_ORIGINAL] = config.get(_ORIGINAL)
    return rope.with_defaults({"rope_theta": config.get("rope_theta")})


def settings_by_layer(config: Fields, sliding: bool, theta_key: str, scaled: bool = True) -> Fields:
    """The same for the full or the sliding layers, in a family where they differ."""
    both = config.section("rope_parameters")
    both.refuse_unless(dict.fromkeys(both.values.keys() - {"full_attention", "sliding_attention"}))
    rope = both.section("sliding_attention" if sliding else "full_attention")
    rope = _with_scaling(config, rope) if scaled else rope
    return rope.with_defaults({"rope_theta": config.get(theta_key)})


def _with_scaling(config: Fields, rope: Fields) -> Fields:
    if not config.get("rope_scaling"):
        return rope
    return config.section("rope_scaling").with_defaults(rope.values)


def read(rope: Fields, size: int, context_length: int) -> Rope:
    """The positions that these settings give to the first `size` values of a head."""
    kind = rope.choice("rope_type" if rope.get("rope_type") else "type", _SCALINGS, "default")
    scale, keys = _SCALINGS[kind]
    known = {"rope_type", "type", "rope_theta", _ORIGINAL, *keys}
    neutral = {"partial_rotary_factor": 1, "finetuned": rope.get("finetuned")}
    rope.refuse_unless({key: neutral.get(key) for key in rope.values.keys() - known})

    # In float32, as in training: at a late position, the last bit of a frequency shows.
    exponents = np.arange(0, size, 2, dtype=F32) / np.float32(size)
    periods = (rope.positive("rope_theta") ** exponents.astype(np.float64)).astype(F32)
    return scale(rope.with_defaults({_ORIGINAL: context_length}), periods, context_length)


# Each scaling takes `periods`: for each pair, the positions in which it turns by one radian.


def _default(rope: Fields, periods: Array, context_length: int) -> Rope:
    return Rope(1 / periods)


def _linear(rope: Fields, periods: Array, context_length: int) -> Rope:
    return Rope(1 / periods / np.float32(rope.positive("factor")))


def _proportional(rope: Fields, periods: Array, context_length: int) -> Rope:
    """Gemma 4 turns only the fastest pairs."""
    frequencies = 1 / periods / np.float32(rope.positive("factor", 1))
    frequencies[int(rope.positive("partial_rotary_factor", 1) * len(periods)) :] = 0
    return Rope(frequencies)


def _llama3(rope: Fields, periods: Array, context_length: int) -> Rope:
    """Slow the pairs that turn few times in the original context, and keep the fast ones."""
    plain, slowed = 1 / periods, _linear(rope, periods, context_length).frequencies
    few, many = rope.positive("low_freq_factor"), rope.positive("high_freq_factor")
    if many < few:
        rope.invalid("high_freq_factor", "at least low_freq_factor")
    kept = np.interp(rope.size(_ORIGINAL) * plain / (2 * np.pi), [few, many], [0, 1])
    return Rope(np.asarray(kept * plain + (1 - kept) * slowed, F32))


def _yarn(rope: Fields, periods: Array, context_length: int) -> Rope:
    """As Llama 3, but the ramp is linear in the pair's number, and the scores are sharpened."""
    original, pairs, theta = rope.size(_ORIGINAL), len(periods), rope.positive("rope_theta")
    factor = rope.positive("factor", context_length / original)
    if theta <= 1:
        rope.invalid("rope_theta", "above 1")

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(original / (2 * math.pi * times), theta)

    low = pair_that_turns(rope.positive("beta_fast", 32))
    high = pair_that_turns(rope.positive("beta_slow", 1))
    if rope.flag("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    low, high = max(low, 0), min(high, 2 * pairs - 1)
    kept = 1 - np.clip((np.arange(pairs, dtype=F32) - low) / (high - low or 0.001), 0, 1)
    frequencies = 1 / (factor * periods) * (1 - kept) + 1 / periods * kept

    def sharpening(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    usual = sharpening(1)
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        usual = sharpening(rope.positive("mscale")) / sharpening(rope.positive("mscale_all_dim"))
    return Rope(frequencies.astype(F32), rope.positive("attention_factor", usual))


def _longrope(rope: Fields, periods: Array, context_length: int) -> Rope:
    """Each pair is slowed by a factor of its own, and by another beyond the original context."""

    def slowed(key: str) -> Array:
        factors = rope.get(key)
        is_list = isinstance(factors, list) and len(factors) == len(periods)
        if not is_list or not all(type(f) in (int, float) and 0 < f < math.inf for f in factors):
            rope.invalid(key, f"a list of {len(periods)} numbers above 0")
        return np.asarray(1 / (np.array(factors, F32) * periods))

    original = rope.size(_ORIGINAL, least=2)
    factor = rope.positive("factor", context_length / original)
    scale = rope.positive("attention_factor", math.sqrt(1 + math.log(max(factor, 1), original)))
    return Rope(slowed("short_factor"), scale, slowed("long_factor"), original)


_YARN = ("beta_fast", "beta_slow", "truncate", "mscale", "mscale_all_dim")

# Each scaling, and the keys that it reads.
_SCALINGS: Mapping[str, tuple[Callable[[Fields, Array, int], Rope], tuple[str, ...]]] = {
    "default": (_default, ()),
    "linear": (_linear, ("factor",)),
    "llama3": (_llama3, ("factor", "low_freq_factor", "high_freq_factor")),
    "longrope": (_longrope, ("factor", "attention_factor", "short_factor", "long_factor")),
    "proportional": (_proportional, ("factor", "partial_rotary_factor")),
    "yarn": (_yarn, ("factor", "attention_factor", *_YARN)),
}
