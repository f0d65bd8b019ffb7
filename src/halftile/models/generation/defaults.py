"""What a checkpoint's generation_config.json says of every answer."""

from typing import Any

from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.fields import Fields
from halftile.models.errors import CheckpointError
from halftile.models.families import text_config
from halftile.models.generation.options import Options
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
}
_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")


class GenerationConfig:
    """What ends every answer, what none may hold, and the recommended way to sample."""

    def __init__(self, checkpoint: Checkpoint, prompts: Prompts) -> None:
        self._fields = checkpoint.fields("generation_config.json")
        self._fields.refuse_unless(_NEUTRAL_RULES)
        self.end_tokens = self._end_tokens(checkpoint, prompts)
        self.suppressed_tokens = _tokens(self._fields, "suppress_tokens", prompts.vocabulary)
        named = self._fields.get("stop_strings", [])
        self.stop_strings: list[str] = named if isinstance(named, list) else [named]
        if not all(isinstance(string, str) and string for string in self.stop_strings):
            self._fields.invalid("stop_strings", "a string or a list of them, and none empty")

    def sampling(self) -> dict[str, Any]:
        """As in transformers, decoding is greedy unless the file sets `do_sample`."""
        given = {key: value for key in _SAMPLING if (value := self._fields.get(key)) is not None}
        samples = self._fields.flag("do_sample")
        given["temperature"] = given.get("temperature", 1.0) if samples else 0.0
        try:
            Options(**given)
        except (TypeError, ValueError) as error:
            raise CheckpointError(f"in {self._fields.source}, {error}") from None
        return given

    def _end_tokens(self, checkpoint: Checkpoint, prompts: Prompts) -> list[int]:
        """From the first of the checkpoint's files that names any."""
        for fields in (self._fields, checkpoint.config, text_config(checkpoint.config)):
            if fields.get("eos_token_id", []) != []:
                return _tokens(fields, "eos_token_id", prompts.vocabulary)
        return prompts.special_tokens([prompts.chat.named_tokens.get("eos_token", "")])


def _tokens(fields: Fields, key: str, vocabulary: int) -> list[int]:
    """Those of the listed tokens that the model has."""
    named = fields.get(key, [])
    tokens = named if isinstance(named, list) else [named]
    if not all(type(token) is int for token in tokens):
        fields.invalid(key, "a token number or a list of them")
    return [token for token in tokens if 0 <= token < vocabulary]
