"""What sentence-transformers' CrossEncoder reads in a checkpoint, besides the model."""

from collections.abc import Callable

import numpy as np

from halftile.arrays import Array
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.fields import Fields, read_json
from halftile.models.checkpoint.sentence_modules import transformer_module
from halftile.models.errors import CheckpointError
from halftile.models.text_reader import TextReader
from halftile.models.vector_layers import sigmoid

_ACTIVATIONS: dict[str, Callable[[Array], Array] | None] = {
    "torch.nn.modules.activation.Sigmoid": sigmoid,
    "torch.nn.modules.activation.Tanh": np.tanh,
    "torch.nn.modules.linear.Identity": None,
}
_MOST_LABELS = 1 << 20


class CrossEncoderSettings:
    """The settings of a sequence classifier.

    Attributes
    ----------
    labels : list of str
    transformer : Fields
        The settings of sentence-transformers' one module, if it saved the checkpoint.
    activation : callable or None
        From logits to scores.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._config = config = checkpoint.config
        names = config.section("id2label")
        count = len(names.values) or config.size("num_labels", 2, most=_MOST_LABELS)
        self.labels = [str(names.get(str(i), f"LABEL_{i}")) for i in range(count)]

        self.transformer = saved = Fields({}, checkpoint.name)
        if path := checkpoint.file("modules.json", seldom=True):
            if not isinstance(modules := read_json(path), list) or len(modules) != 1:
                raise CheckpointError(
                    f"{checkpoint.name}/modules.json lists other modules than one Transformer, "
                    "which halftile does not implement for a reranker"
                )
            self.transformer = transformer_module(checkpoint, "sequence-classification", "scores")
            saved = checkpoint.fields("config_sentence_transformers.json")
            saved.refuse_unless({"default_prompt_name": None})

        places = (
            (saved, "activation_fn"),
            (config.section("sentence_transformers"), "activation_fn"),
            (config, "sbert_ce_default_activation_function"),
        )
        named = (_ACTIVATIONS[f.choice(key, _ACTIVATIONS)] for f, key in places if f.get(key))
        self.activation = next(named, sigmoid if count == 1 else None)

    def special_tokens_of_first_type(self, reader: TextReader, token_types: int) -> int | None:
        """How many special tokens of a pair have type 0, or None if the model gets no others.

        As in transformers, only BERT's tokenizer passes types on, unless its settings say more.
        """
        usual = "BertTokenizer" if self._config.get("model_type") == "bert" else ""
        is_berts = str(reader.settings.get("tokenizer_class", usual)).startswith("BertTokenizer")
        inputs = reader.settings.get("model_input_names", ["token_type_ids"] if is_berts else [])
        pair = reader.tokenizer.encode("a", "a")
        if token_types < 2 or "token_type_ids" not in inputs or not any(pair.type_ids):
            return None
        zeros = pair.type_ids.count(0)
        if pair.type_ids != [0] * zeros + [1] * (len(pair) - zeros):
            raise CheckpointError(
                f"{reader.source} gives a pair the token types {pair.type_ids}, and halftile "
                "implements only zeros followed by ones"
            )
        return int(zeros - pair.sequence_ids.count(0))
