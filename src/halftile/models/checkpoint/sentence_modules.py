"""What a checkpoint's sentence-transformers files say happens before and after the encoder."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from halftile._core import Pooling
from halftile.arrays import BF16, Array
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.fields import Fields, read_json
from halftile.models.errors import CheckpointError
from halftile.models.vector_layers import Dense, shapes_of, unit_rows

# Older files have a flag for each mode, and the vectors are joined in this order.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_POOLING = tuple(mode.name for mode in Pooling)

_TANH = "torch.nn.modules.activation.Tanh"
_ACTIVATIONS = {
    "torch.nn.modules.activation.GELU": "gelu",
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.SiLU": "silu",
    _TANH: "tanh",
    "torch.nn.modules.linear.Identity": None,
}

# Settings that change the vectors, each with the value at which it does not.
_NEUTRAL_TRANSFORMER: dict[str, Any] = {
    "config_args": {},
    "config_kwargs": {},
    "processing_kwargs": {},
    "processor_kwargs": {},
    "tokenizer_args": {},
    "tokenizer_name_or_path": None,
}
_NEUTRAL_STEP = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")


def transformer_module(checkpoint: Checkpoint, task: str, output: str) -> Fields:
    """The settings of the first module, which must have this task and this name for its result."""
    for family in ("bert", "roberta", "distilbert", "xlm-roberta"):
        fields = checkpoint.fields(f"sentence_{family}_config.json")
        if fields.values:
            break
    fields.refuse_unless(
        _NEUTRAL_TRANSFORMER | {"transformer_task": task, "module_output_name": output}
    )
    return fields


class SentenceModules:
    """The modules of modules.json. A checkpoint without that file gets mean pooling.

    Attributes
    ----------
    transformer : Fields
        The first module's settings.
    pooling : list of str
    pools_prompt : bool
    steps : list of callable
        What follows the pooling, each from vectors to vectors.
    columns : int
        Of the vectors after the last step.
    truncate_dim : int
        How many of them are kept by default.
    prompts : dict
    default_prompt : str
    """

    def __init__(self, checkpoint: Checkpoint, hidden_size: int) -> None:
        self._checkpoint = checkpoint
        self.pooling, self.pools_prompt = ["mean"], True
        self.steps: list[Callable[[Array], Array]] = []
        self.columns = hidden_size
        self._samples = b""
        self.transformer = model = Fields({}, checkpoint.name)
        if path := checkpoint.file("modules.json"):
            model = checkpoint.fields("config_sentence_transformers.json")
            model.refuse_unless({"model_type": "SentenceTransformer"})
            self._read_modules(read_json(path), f"{checkpoint.name}/modules.json")
        self.truncate_dim = min(model.size("truncate_dim", self.columns), self.columns)

        named = model.section("prompts").values
        if not all(isinstance(prompt, str | None) for prompt in named.values()):
            model.invalid("prompts", "a map from names to strings")
        self.prompts: dict[str, str] = {"query": "", "document": ""}
        self.prompts |= {name: prompt or "" for name, prompt in named.items()}
        default = model.get("default_prompt_name")
        if default not in [None, *self.prompts]:
            model.invalid("default_prompt_name", f"one of {', '.join(self.prompts)}")
        self.default_prompt = self.prompts.get(default, "")

    def digest(self) -> bytes:
        """What tells these modules from others that would give other vectors."""
        return " ".join(self.pooling).encode() + self._samples

    def _read_modules(self, listed: Any, source: str) -> None:
        if not isinstance(listed, list) or len(listed) < 2:
            raise CheckpointError(f"{source} must list a Transformer and then a Pooling module")
        for index, values in enumerate(listed):
            module = Fields(values, f"module {index} of {source}")
            kinds = [["Transformer"], ["Pooling"], ["Dense", "Normalize"]][min(index, 2)]
            name = str(module.get("type"))
            kind = name.rpartition(".")[2]
            if not name.startswith("sentence_transformers.") or kind not in kinds:
                module.refuse("type", f"it has {' and '.join(kinds)} in that place")
            folder = PurePosixPath(str(module.get("path", "")))
            if kind == "Transformer":
                module.refuse_unless({"path": ""})
                self.transformer = transformer_module(
                    self._checkpoint, "feature-extraction", "token_embeddings"
                )
            elif kind == "Pooling":
                self._read_pooling(str(folder / "config.json"))
            elif kind == "Dense":
                self._read_dense(folder)
            else:
                self.steps.append(unit_rows)

    def _read_dense(self, folder: PurePosixPath) -> None:
        fields = self._checkpoint.fields(str(folder / "config.json"))
        fields.refuse_unless({**_NEUTRAL_STEP, "use_residual": False})
        if fields.size("in_features") != self.columns:
            fields.invalid("in_features", f"{self.columns}, the size of the vectors before it")
        shape = fields.size("out_features"), self.columns
        activation = _ACTIVATIONS[fields.choice("activation_function", _ACTIVATIONS, _TANH)]
        tensors = self._checkpoint.tensors(str(folder))
        tensors.check(shapes_of("linear", shape, fields.flag("bias", True)), unused="")
        self.steps.append(Dense(tensors, "linear", activation))
        self.columns = shape[0]
        self._samples += tensors.first_row("linear.weight").astype(BF16).tobytes()

    def _read_pooling(self, name: str) -> None:
        self._checkpoint.require(name)
        fields = self._checkpoint.fields(name)
        flagged = [mode for mode, flag in _POOLING_FLAGS.items() if fields.flag(flag)]
        modes = fields.get("pooling_mode") or flagged or "mean"
        self.pooling = modes if isinstance(modes, list) else [modes]
        for mode in self.pooling:
            if mode not in _POOLING:
                key = "pooling_mode" if fields.get("pooling_mode") else _POOLING_FLAGS[mode]
                fields.refuse(key, f"it has {', '.join(_POOLING)}")
        self.pools_prompt = fields.flag("include_prompt", True)
        self.columns *= len(self.pooling)
