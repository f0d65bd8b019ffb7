"""A checkpoint's tokenizer, which gives the tokens that transformers gives.

tokenizer.json is only the start: transformers lets the tokenizer's class and its settings replace
parts of it, and adds the tokens that the checkpoint's other files list.
"""

from typing import Any

from halftile.extras import import_extra
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.fields import Fields
from halftile.models.errors import CheckpointError

ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")

# transformers takes the tokenizer.json of these model types as it is, whatever class they name.
_UNCHANGED_MODEL_TYPES = ("mistral", "modernbert", "phi3", "smollm3")
_UNCHANGED_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    """A `tokenizers.Tokenizer` that neither pads nor truncates, or None if there is none."""
    path = checkpoint.file("tokenizer.json")
    if path is None:
        return None
    load = _library().Tokenizer.from_file
    try:
        tokenizer = load(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise CheckpointError(f"{path} is damaged or is not a tokenizer: {error}") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    settings = tokenizer_settings(checkpoint)
    _configure(tokenizer, settings, checkpoint.config)
    _add_listed_tokens(tokenizer, checkpoint, settings)
    return tokenizer


def tokenizer_settings(checkpoint: Checkpoint) -> Fields:
    """tokenizer_config.json, with special_tokens_map.json if it was saved before they merged."""
    settings = checkpoint.fields("tokenizer_config.json")
    if settings.get("added_tokens_decoder") is None:
        settings.values |= checkpoint.fields("special_tokens_map.json").values
    return settings


def named_tokens(settings: Fields) -> dict[str, Any]:
    """The tokens that have a name, such as `bos_token` or `image_token`, as the file has them."""
    named = {role: settings.get(role) for role in ROLES}
    named |= {
        key: value
        for key, value in settings.values.items()
        if key.endswith("_token") and isinstance(token_text(value), str)
    }
    if isinstance(extra := settings.get("extra_special_tokens"), dict):
        named |= extra
    return {name: token for name, token in named.items() if token}


def token_text(token: Any) -> Any:
    """A file gives a token as its text, or as an object with that and its flags."""
    return token.get("content") if isinstance(token, dict) else token


def _configure(tokenizer: Any, settings: Fields, config: Fields) -> None:
    """Apply what the tokenizer's class in transformers does with its settings."""
    model_type = config.get("model_type")
    default = "XLMRobertaTokenizer" if model_type == "xlm-roberta" else ""
    name = str(settings.get("tokenizer_class", config.get("tokenizer_class", default)))
    name = name.removesuffix("Fast")
    if name in _UNCHANGED_CLASSES or model_type in _UNCHANGED_MODEL_TYPES:
        return
    library = _library()
    if isinstance(normalizer := tokenizer.normalizer, library.normalizers.BertNormalizer):
        normalizer.lowercase = settings.flag("do_lower_case", True)
        normalizer.handle_chinese_chars = settings.flag("tokenize_chinese_chars", True)
        normalizer.strip_accents = settings.flag("strip_accents", normalizer.lowercase)
    if isinstance(splitter := tokenizer.pre_tokenizer, library.pre_tokenizers.ByteLevel):
        splitter.add_prefix_space = settings.flag("add_prefix_space")
    elif name == "XLMRobertaTokenizer" and isinstance(tokenizer.model, library.models.Unigram):
        _configure_xlm_roberta(tokenizer, settings)
    elif name == "LlamaTokenizer" and getattr(tokenizer.model, "byte_fallback", False):
        _configure_llama(tokenizer, settings)


def _configure_xlm_roberta(tokenizer: Any, settings: Fields) -> None:
    """White space only separates words, and SentencePiece's table is the one normalizer."""
    library = _library()
    normalizer = tokenizer.normalizer
    steps = normalizer if isinstance(normalizer, library.normalizers.Sequence) else [normalizer]
    tables = (step for step in steps if isinstance(step, library.normalizers.Precompiled))
    tokenizer.normalizer = next(tables, None)
    scheme = "always" if settings.flag("add_prefix_space", True) else "never"
    splitters = library.pre_tokenizers
    tokenizer.pre_tokenizer = splitters.Sequence(
        [splitters.WhitespaceSplit(), splitters.Metaspace(prepend_scheme=scheme)]
    )


def _configure_llama(tokenizer: Any, settings: Fields) -> None:
    """A space is put before the text, and after each special token only if `legacy` is set."""
    library = _library()
    spaced = settings.flag("add_prefix_space", True)
    scheme = ("always" if settings.flag("legacy") else "first") if spaced else "never"
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = library.pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    decoders = library.decoders
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=int(spaced))])


def _add_listed_tokens(tokenizer: Any, checkpoint: Checkpoint, settings: Fields) -> None:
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


def _special_tokens(settings: Fields) -> list[Any]:
    key = "extra_special_tokens"
    key = key if settings.get(key) else "additional_special_tokens"
    if not isinstance(extra := settings.get(key, []), list | dict):
        settings.invalid(key, "a list of tokens")
    tokens = [*named_tokens(settings).values(), *(extra if isinstance(extra, list) else ())]
    return [_token(value, settings.source, special=True) for value in tokens if value]


def _token(value: Any, source: str, **overrides: bool) -> Any:
    if not isinstance(text := token_text(value), str):
        raise CheckpointError(f"{source} lists {value!r:.60}, which is not a token")
    fields = Fields(value if isinstance(value, dict) else {}, f"the token {text!r} in {source}")
    flags = {flag: fields.flag(flag) for flag in _FLAGS if flag in fields.values}
    return _library().AddedToken(text, **flags | overrides)


def _library() -> Any:
    return import_extra("tokenizers", "models", "halftile.models")
