"""What a checkpoint's generation_config.json says of every answer."""

from typing import Any

from halftile.models.checkpoint import Checkpoint
from halftile.models.families import text_config
from halftile.models.generation.prompts import Prompts

# Rules of generation_config.json that no option stands for, each with the value that does nothing.
_NEUTRAL_RULES: dict[str, Any] = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "encoder_no_repeat_ngram_size": 0,
    "force_words_ids": [],
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "no_repeat_ngram_size": 0,
    "sequence_bias": [],
    "suppress_tokens": [],
}


def end_tokens(checkpoint: Checkpoint, prompts: Prompts) -> list[int]:
    """The tokens that end an answer, from the first of the checkpoint's files that names any."""
    config, generation = checkpoint.config, checkpoint.fields("generation_config.json")
    generation.refuse_unless(_NEUTRAL_RULES)
    for fields in (generation, config, text_config(config)):
        named = fields.get("eos_token_id", [])
        tokens = named if isinstance(named, list) else [named]
        if not all(type(token) is int for token in tokens):
            fields.invalid("eos_token_id", "a token number or a list of them")
        if tokens:
            return [token for token in tokens if 0 <= token < prompts.vocabulary]
    return prompts.special_tokens(prompts.chat.end_strings)


def stop_strings(checkpoint: Checkpoint) -> list[str]:
    """The strings that end every answer."""
    generation = checkpoint.fields("generation_config.json")
    named = generation.get("stop_strings", [])
    strings = named if isinstance(named, list) else [named]
    if not all(isinstance(string, str) and string for string in strings):
        generation.invalid("stop_strings", "a string or a list of them, and none empty")
    return strings
