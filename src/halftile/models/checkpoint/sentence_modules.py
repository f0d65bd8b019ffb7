"""What a checkpoint's sentence-transformers files say happens before and after the encoder."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from halftile import config
from halftile.arrays import F32, Array
from halftile.extras import import_extra
from halftile.gemm.linear import linear
from halftile.gemm.packed import pack
from halftile.models.checkpoint import Checkpoint, Shape
from halftile.models.checkpoint.fields import Fields, read_json
from halftile.models.checkpoint.tokenizer import load_tokenizer, tokenizer_settings
from halftile.models.errors import CheckpointError
from halftile.models.text_reader import TextReader

# Older files have a flag for each mode, and the vectors are joined in this order.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_POOLING = ("cls", "max", "mean", "mean_sqrt_len_tokens")

_TANH = "torch.nn.modules.activation.Tanh"
_ACTIVATIONS = {
    "torch.nn.modules.activation.GELU": "gelu",
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.SiLU": "silu",
    _TANH: None,
    "torch.nn.modules.linear.Identity": None,
}

# Settings that change the vectors, each with the value at which it does not.
_NEUTRAL_TRANSFORMER: dict[str, Any] = {
    "config_args": {},
    "config_kwargs": {},
    "module_output_name": "token_embeddings",
    "processing_kwargs": {},
    "processor_kwargs": {},
    "tokenizer_args": {},
    "tokenizer_name_or_path": None,
    "transformer_task": "feature-extraction",
}
_NEUTRAL_STEP = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")


def unit_rows(vectors: Array) -> Array:
    lengths = np.sqrt(np.square(vectors, dtype=np.float64).sum(axis=1, keepdims=True))
    return np.asarray(vectors / np.maximum(lengths, 1e-12), F32)


class Dense:
    """A layer on the pooled vectors. It is small, so it stays float32 in every mode."""

    def __init__(self, checkpoint: Checkpoint, folder: PurePosixPath, columns: int) -> None:
        fields = checkpoint.fields(str(folder / "config.json"))
        fields.refuse_unless({**_NEUTRAL_STEP, "use_residual": False})
        if fields.size("in_features") != columns:
            fields.invalid("in_features", f"{columns}, the size of the vectors before it")
        shapes: dict[str, Shape] = {"linear.weight": (fields.size("out_features"), columns)}
        if biased := fields.flag("bias", True):
            shapes["linear.bias"] = shapes["linear.weight"][:1]
        self._activation = fields.choice("activation_function", _ACTIVATIONS, _TANH)
        tensors = checkpoint.tensors(str(folder))
        tensors.check(shapes, unused="")
        self.weight = pack(tensors.read("linear.weight"), dtype=F32)
        self._bias = tensors.read("linear.bias").astype(F32) if biased else None
        self._settings = {key: config.get_config()[key] for key in ("backend", "max_isa")}

    def __call__(self, vectors: Array) -> Array:
        with config.config_context(precision="strict", **self._settings):
            activation: Any = _ACTIVATIONS[self._activation]
            out: Array = linear(vectors, self.weight, bias=self._bias, activation=activation)
        return np.tanh(out) if self._activation == _TANH else out


class SentenceModules:
    """The modules of modules.json. A checkpoint without that file gets mean pooling.

    Attributes
    ----------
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

    def __init__(self, checkpoint: Checkpoint, width: int) -> None:
        self._checkpoint = checkpoint
        self.pooling, self.pools_prompt = ["mean"], True
        self.steps: list[Callable[[Array], Array]] = []
        self.columns = width
        self._transformer = model = Fields({}, checkpoint.name)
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

    def text_reader(self, vocabulary: int, most_tokens: int) -> TextReader:
        """The tokenizer, for an encoder with this many tokens and positions."""
        source = f"{self._checkpoint.name}/tokenizer.json"
        tokenizer = load_tokenizer(self._checkpoint)
        if tokenizer is None:
            raise CheckpointError(
                f"{self._checkpoint.name} has no tokenizer.json; transformers' "
                "AutoTokenizer.save_pretrained writes one"
            )
        settings = tokenizer_settings(self._checkpoint)
        settings.refuse_unless({"truncation_side": "right", "split_special_tokens": False})
        if (size := tokenizer.get_vocab_size()) > vocabulary:
            raise CheckpointError(
                f"the tokenizer of {self._checkpoint.name} has {size:,} tokens, and the model has "
                f"{vocabulary:,}"
            )
        if self._transformer.flag("do_lower_case"):
            normalizers = import_extra("tokenizers", "models", "halftile.models").normalizers
            own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
            tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
        limit = int(min(settings.positive("model_max_length", most_tokens), most_tokens))
        limit = min(self._transformer.size("max_seq_length", limit), most_tokens)
        return TextReader(tokenizer, limit, source)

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
                self._read_transformer()
            elif kind == "Pooling":
                self._read_pooling(str(folder / "config.json"))
            elif kind == "Dense":
                self.steps.append(dense := Dense(self._checkpoint, folder, self.columns))
                self.columns = dense.weight.shape[0]
            else:
                self.steps.append(unit_rows)

    def _read_transformer(self) -> None:
        for family in ("bert", "roberta", "distilbert", "xlm-roberta"):
            self._transformer = self._checkpoint.fields(f"sentence_{family}_config.json")
            if self._transformer.values:
                return self._transformer.refuse_unless(_NEUTRAL_TRANSFORMER)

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
