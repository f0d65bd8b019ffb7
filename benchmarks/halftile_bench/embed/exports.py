"""A sentence-transformers model, pooling included, converted by each runtime's own tools."""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from halftile.arrays import Array
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.tokenizer import load_tokenizer
from halftile_bench.embed.texts import Item, Source


def import_quietly(module: str) -> Any:
    """Import a peer with its telemetry off, so that a benchmark sends nothing."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so a stub is used
    return importlib.import_module(module)


def sentence_transformer(source: Source, **settings: Any) -> Any:
    from sentence_transformers import CrossEncoder, SentenceTransformer

    kind = CrossEncoder if source.reranks else SentenceTransformer
    return kind(source.checkpoint, device="cpu", model_kwargs=settings)


def results(source: Source, model: Any, items: Sequence[Item], batch_size: int) -> Any:
    """What a model of `sentence_transformer` makes of some texts or pairs."""
    return (model.predict if source.reranks else model.encode)(list(items), batch_size=batch_size)


def padded(encodings: Sequence[Any]) -> dict[str, Array]:
    """A model's inputs. Token types are among them only if any token has type 1."""
    tokens, mask, types = np.zeros((3, len(encodings), max(map(len, encodings))), np.int64)
    for row, encoding in enumerate(encodings):
        tokens[row, : len(encoding)], mask[row, : len(encoding)] = encoding.ids, 1
        if encoding.n_sequences > 1:
            types[row, : len(encoding)] = encoding.type_ids
    inputs = {"input_ids": tokens, "attention_mask": mask}
    return inputs | ({"token_type_ids": types} if types.any() else {})


def converted(source: Source, name: str) -> Path:
    """One of the files below, which is made if the cache lacks it."""
    folder = Path(source.cache, name.replace(".", "-"))
    if not folder.exists():
        with TemporaryDirectory(dir=source.cache) as place:
            (draft := Path(place, "draft")).mkdir()
            _CONVERTERS[name](source, draft / name)
            draft.rename(folder)
    return folder / name


def _module(source: Source, attention: str | None) -> tuple[Any, dict[str, Any]]:
    """The model as a function of tensors, and an example of them."""
    import torch

    tokenizer = load_tokenizer(Checkpoint(source.checkpoint))
    example = padded(tokenizer.encode_batch(source.calibration[:2]))

    class Whole(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = sentence_transformer(source, attn_implementation=attention)

        def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any = None) -> Any:
            features = dict(zip(example, (input_ids, attention_mask, token_type_ids), strict=False))
            if source.reranks:
                return self.model.activation_fn(self.model.model(**features).logits[:, 0])
            return self.model(features)["sentence_embedding"]

    return Whole().eval(), {name: torch.from_numpy(array) for name, array in example.items()}


def _onnx(source: Source, to: Path) -> None:
    import torch

    module, example = _module(source, "eager")
    axes = {name: {0: "texts", 1: "tokens"} for name in example}
    names: Any = {"input_names": list(example), "dynamic_axes": axes}
    torch.onnx.export(module, (*example.values(),), to, opset_version=17, dynamo=False, **names)
    optimizer = import_quietly("onnxruntime.transformers.optimizer")
    optimizer.optimize_model(str(to), "bert").save_model_to_file(str(to))


def _onnx_int8(source: Source, to: Path) -> None:
    options = {"DefaultTensorType": import_quietly("onnx").TensorProto.FLOAT}
    import_quietly("onnxruntime.quantization").quantize_dynamic(
        converted(source, "float32.onnx"), to, per_channel=True, extra_options=options
    )


def _openvino(source: Source, to: Path) -> None:
    ov = import_quietly("openvino")
    module, example = _module(source, None)
    model = ov.convert_model(module, example_input=example, input=[[-1, -1]] * len(example))
    ov.save_model(model, to, compress_to_fp16=False)


def _openvino_int8(source: Source, to: Path) -> None:
    ov, nncf = import_quietly("openvino"), import_quietly("nncf")
    encodings = load_tokenizer(Checkpoint(source.checkpoint)).encode_batch(source.calibration)
    model = nncf.quantize(
        ov.Core().read_model(converted(source, "float32.xml")),
        nncf.Dataset([padded([encoding]) for encoding in encodings]),
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(encodings),
    )
    ov.save_model(model, to, compress_to_fp16=False)


_CONVERTERS: dict[str, Callable[[Source, Path], None]] = {
    "float32.onnx": _onnx,
    "int8.onnx": _onnx_int8,
    "float32.xml": _openvino,
    "int8.xml": _openvino_int8,
}
