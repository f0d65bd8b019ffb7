"""The families of models. Each reads a config.json as an Architecture of the one transformer.

A family's defaults are those that transformers gives to a key that config.json leaves out.
"""

from halftile.models.checkpoint.fields import Fields
from halftile.models.families import (
    bert,
    distilbert,
    gemma,
    gemma4,
    llama,
    mistral,
    modernbert,
    mpnet,
    nomic_bert,
    phi3,
    qwen,
    smollm3,
)
from halftile.models.families.architecture import Architecture, Family

# By model_type.
FAMILIES = {
    "bert": bert.BERT,
    "distilbert": distilbert.DISTILBERT,
    "gemma": gemma.GEMMA,
    "gemma2": gemma.GEMMA2,
    "gemma3": gemma.GEMMA3,
    "gemma3_text": gemma.GEMMA3,
    "gemma4": gemma4.GEMMA4,
    "gemma4_text": gemma4.GEMMA4,
    "gemma4_unified": gemma4.GEMMA4_UNIFIED,
    "gemma4_unified_text": gemma4.GEMMA4_UNIFIED,
    "llama": llama.LLAMA,
    "mistral": mistral.MISTRAL,
    "modernbert": modernbert.MODERNBERT,
    "mpnet": mpnet.MPNET,
    "nomic_bert": nomic_bert.NOMIC_BERT,
    "phi3": phi3.PHI3,
    "qwen2": qwen.QWEN2,
    "qwen3": qwen.QWEN3,
    "roberta": bert.ROBERTA,
    "smollm3": smollm3.SMOLLM3,
    "xlm-roberta": bert.ROBERTA,
}

# These also see images or hear sound. Only their text model is loaded.
_MULTIMODAL = ("gemma3", "gemma4", "gemma4_unified")


def family_of(config: Fields) -> Family:
    family = FAMILIES.get(str(config.get("model_type")))
    if config.get("auto_map") and not (family and family.had_own_code):
        config.refuse("auto_map", "it never runs a checkpoint's code")
    return FAMILIES[config.choice("model_type", FAMILIES)]


def text_config(config: Fields) -> Fields:
    """The text model's own settings, which a multimodal model keeps apart."""
    return config.section("text_config") if config.get("model_type") in _MULTIMODAL else config


def read_architecture(config: Fields) -> Architecture:
    """Read a config.json, and refuse by name what the transformer does not implement."""
    family = family_of(config)
    config = text_config(config).with_defaults(family.defaults)
    config.refuse_unless(family.neutral)
    return family.read(config)
