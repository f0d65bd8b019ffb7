"""From a checkpoint's tensors to a decoder, one matrix at a time."""

import math
from typing import Any

import numpy as np

from halftile import _core
from halftile.arrays import F32, Array
from halftile.models.architecture import Architecture, text_config
from halftile.models.checkpoint import Checkpoint, Tensors
from halftile.models.generation.prompts import Prompts
from halftile.models.weights import Packer, Precision

# Where the text model and its output layer lie, alone and inside a model that also sees images.
_PLACES = (
    ("model.", "lm_head.weight"),
    ("language_model.model.", "language_model.lm_head.weight"),
    ("model.language_model.", "lm_head.weight"),
)
_STALE = r".*\.rotary_emb\.inv_freq"  # old checkpoints store what the settings already say
_VISION = r"(model\.)?(vision_tower|multi_modal_projector)\..*"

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


def load_decoder(
    checkpoint: Checkpoint, model: Architecture, precision: Precision
) -> _core.Decoder:
    tensors = checkpoint.tensors()
    prefix, head = next((p for p in _PLACES if f"{p[0]}norm.weight" in tensors), _PLACES[0])
    shapes, table = model.shapes(prefix), f"{prefix}embed_tokens.weight"
    if head in tensors or not model.tied:
        shapes[head] = shapes[table]
    sees_images = text_config(checkpoint.config) is not checkpoint.config
    tensors.check(shapes, unused=f"{_STALE}|{_VISION}" if sees_images else _STALE)

    # As in transformers, an output layer that differs from the embeddings is not tied to them.
    if model.tied and head in shapes and np.array_equal(tensors.read(head), tensors.read(table)):
        del shapes[head]
    packer = Packer(precision, tensors, shapes)
    # The largest come first, while there is most room for their unpacked copies.
    output = packer.pack(tensors.read(head if head in shapes else table))
    embeddings = packer.pack(tensors.read(table), exact=True) if head in shapes else output
    return _core.Decoder(
        embeddings=embeddings,
        layers=[
            _layer(model, tensors, packer, f"{prefix}layers.{i}.", window)
            for i, window in enumerate(model.windows)
        ],
        final_norm=_norm(model, tensors, f"{prefix}norm"),
        output=output,
        heads=model.heads,
        kv_heads=model.kv_heads,
        head_size=model.head_size,
        activation=model.activation,
        epsilon=model.epsilon,
        embedding_scale=math.sqrt(model.width) if model.family.scales_embeddings else 1.0,
        query_scale=model.query_scale,
        attention_cap=model.attention_cap,
        logit_cap=model.logit_cap,
        frequencies=model.frequencies[0],
        sliding_frequencies=model.frequencies[1] if any(model.windows) else None,
        may_round=packer.may_round,
        settings=packer.settings,
    )


def _norm(model: Architecture, tensors: Tensors, name: str) -> Array:
    weight = tensors.read(f"{name}.weight").astype(F32)
    weight += model.family.norm_offset
    return weight


def _layer(
    model: Architecture, tensors: Tensors, packer: Packer, prefix: str, window: int
) -> dict[str, Any]:
    names = {role: prefix + name for role, (name, _) in model.projections().items()}

    layer: dict[str, Any] = {"window": window}
    for roles in (["q", "k", "v"], ["o"], ["gate"], ["up"], ["down"]):
        biased = roles[0] in model.biased
        layer |= packer.projection("".join(roles), [names[role] for role in roles], biased)
    for role, (name, _) in model.norms().items():
        layer[f"{role}_norm"] = _norm(model, tensors, prefix + name)
    return layer
