"""Which of the three public classes a checkpoint is for."""

from typing import Literal

from halftile._core import Mask
from halftile.models.checkpoint import Checkpoint
from halftile.models.errors import CheckpointError
from halftile.models.families import family_of, read_architecture
from halftile.models.families.architecture import Architecture

Task = Literal["LanguageModel", "Embedder", "Reranker"]

_IS = {
    "LanguageModel": "a language model",
    "Embedder": "an embedding model",
    "Reranker": "a sequence classifier, such as a reranker",
}


def task_of(checkpoint: Checkpoint, model: Architecture) -> Task:
    """sentence-transformers' files have the last word, and then the class in config.json."""
    config = checkpoint.config
    family, classes = family_of(config), config.get("architectures", [])
    if not isinstance(classes, list):
        config.invalid("architectures", "a list of class names")
    is_causal = model.mask == Mask.causal
    is_classifier = any(str(name).endswith("ForSequenceClassification") for name in classes)
    # Few language models or classifiers have this file, so offline they need not prove its absence.
    if checkpoint.file("modules.json", seldom=is_causal or is_classifier):
        kind = checkpoint.fields("config_sentence_transformers.json").get("model_type")
        if kind != "CrossEncoder":
            return "Embedder"
        is_classifier |= not is_causal
    if not is_causal:
        return "Reranker" if is_classifier else "Embedder"
    if not all(name in family.generates for name in classes):
        config.refuse("architectures", f"it has {family.generates[0]}")
    return "LanguageModel"


def architecture_for(task: Task, checkpoint: Checkpoint) -> Architecture:
    """Read the config.json of a checkpoint that is for this class, and refuse any other."""
    model = read_architecture(checkpoint.config)
    if (own := task_of(checkpoint, model)) != task:
        raise CheckpointError(
            f"{checkpoint.name} is {_IS[own]}; load it with {own}.load, not {task}.load"
        )
    return model
