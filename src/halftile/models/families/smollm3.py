"""SmolLM3: Llama, with no positions at all in every fourth layer."""

from halftile.models.checkpoint.fields import Fields
from halftile.models.families import llama
from halftile.models.families.architecture import Architecture, layer_count, sliding_layers


def _read(config: Fields) -> Architecture:
    count, interval = layer_count(config), config.size("no_rope_layer_interval")
    # Despite its name, the list has 1 for a layer that has rotary positions.
    turns = config.get("no_rope_layers", [(i + 1) % interval != 0 for i in range(count)])
    if not isinstance(turns, list) or len(turns) < count or any(t not in (0, 1) for t in turns):
        config.invalid("no_rope_layers", f"a list of {count} zeros and ones")
    slides = config.flag("use_sliding_window") and config.get("sliding_window") is not None
    rope = llama.rope(config)
    layers = [
        llama.layer(config, llama.LAYER_NAMES, rope if turns[i] else None, sliding)
        for i, sliding in enumerate(sliding_layers(config, lambda i: slides and not turns[i]))
    ]
    return llama.architecture(config, layers, llama.ATTENTION_BIAS | llama.MLP_BIAS)


SMOLLM3 = llama.family(
    _read,
    "SmolLM3",
    implements=["sliding_window"],
    vocab_size=128_256,
    hidden_size=2048,
    intermediate_size=11_008,
    num_hidden_layers=36,
    num_attention_heads=16,
    num_key_value_heads=4,
    max_position_embeddings=32_768,
    rope_theta=2_000_000.0,
    no_rope_layer_interval=4,
    tie_word_embeddings=True,
)
