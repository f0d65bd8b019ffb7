"""What a checkpoint's other files add to its tokenizer.json, read as transformers reads them."""

from typing import Any

from halftile.extras import import_extra
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.fields import Fields
from halftile.models.errors import CheckpointError

ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def tokenizer_settings(checkpoint: Checkpoint) -> Fields:
    """tokenizer_config.json, with special_tokens_map.json if it was saved before they merged."""
    settings = checkpoint.fields("tokenizer_config.json")
    if settings.get("added_tokens_decoder") is None:
        settings.values |= checkpoint.fields("special_tokens_map.json").values
    return settings


def add_listed_tokens(tokenizer: Any, checkpoint: Checkpoint, settings: Fields) -> None:
    """Add the tokens that tokenizer.json lacks. New ones take the next free numbers, in order."""
    present = tokenizer.get_added_tokens_decoder()
    special = _special_tokens(settings)
    if settings.get("added_tokens_decoder") is None:
        older = checkpoint.fields("added_tokens.json")
        names = {token.content for token in special}
        listed = {
            older.size(text, least=0): _token(text, older.source, special=text in names)
            for text in older.values
        } | present
    else:
        decoder = settings.section("added_tokens_decoder")
        if not all(map(str.isdecimal, decoder.values)):
            settings.invalid("added_tokens_decoder", "a map from numbers to tokens")
        listed = {int(n): _token(value, decoder.source) for n, value in decoder.values.items()}

    unchanged = set(map(repr, present.values()))
    new = [listed[n] for n in sorted(listed) if repr(listed[n]) not in unchanged]
    roles = {token_text(settings.get(role)) for role in ROLES}
    for token in new:
        token.special |= token.content in roles
    known = {token.content for token in (*present.values(), *new)}
    if new := new + [token for token in special if token.content not in known]:
        tokenizer.add_tokens(new)


def token_text(token: Any) -> Any:
    """A file gives a token as its text, or as an object with that and its flags."""
    return token.get("content") if isinstance(token, dict) else token


def _special_tokens(settings: Fields) -> list[Any]:
    named = [settings.get(role) for role in ROLES]
    named += [
        value
        for key, value in settings.values.items()
        if key.endswith("_token") and key not in ROLES and isinstance(token_text(value), str)
    ]
    key = "extra_special_tokens"
    key = key if settings.get(key) else "additional_special_tokens"
    if not isinstance(extra := settings.get(key, []), list | dict):
        settings.invalid(key, "a list of tokens")
    named += extra.values() if isinstance(extra, dict) else extra
    return [_token(value, settings.source, special=True) for value in named if value]


def _token(value: Any, source: str, **overrides: bool) -> Any:
    if not isinstance(text := token_text(value), str):
        raise CheckpointError(f"{source} lists {value!r:.60}, which is not a token")
    fields = Fields(value if isinstance(value, dict) else {}, f"the token {text!r} in {source}")
    flags = {flag: fields.flag(flag) for flag in _FLAGS if flag in fields.values}
    return import_extra("tokenizers", "models", "halftile.models").AddedToken(
        text, **flags | overrides
    )
