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
from halftile_bench.embed.texts import Source

INPUTS = ("input_ids", "attention_mask")


def import_quietly(module: str) -> Any:
    """Import a peer with its telemetry off, so that a benchmark sends nothing."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so a stub is used
    return importlib.import_module(module)


def sentence_transformer(checkpoint: str, **settings: Any) -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(checkpoint, device="cpu", model_kwargs=settings)


def padded(encodings: Sequence[Any]) -> dict[str, Array]:
    tokens, mask = np.zeros((2, len(encodings), max(map(len, encodings))), np.int64)
    for row, encoding in enumerate(encodings):
        tokens[row, : len(encoding)], mask[row, : len(encoding)] = encoding.ids, 1
    return dict(zip(INPUTS, (tokens, mask), strict=True))


def converted(source: Source, name: str) -> Path:
    """One of the files below, which is made if the cache lacks it."""
    folder = Path(source.cache, name.replace(".", "-"))
    if not folder.exists():
        with TemporaryDirectory(dir=source.cache) as place:
            (draft := Path(place, "draft")).mkdir()
            _CONVERTERS[name](source, draft / name)
            draft.rename(folder)
    return folder / name


def _module(checkpoint: str, attention: str | None) -> tuple[Any, tuple[Any, ...]]:
    """The model as a function of two tensors, and an example of them."""
    import torch

    class Whole(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = sentence_transformer(checkpoint, attn_implementation=attention)

        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            features = {"input_ids": input_ids, "attention_mask": attention_mask}
            return self.model(features)["sentence_embedding"]

    example = padded(load_tokenizer(Checkpoint(checkpoint)).encode_batch(["a cat sat", "a"]))
    return Whole().eval(), tuple(map(torch.from_numpy, example.values()))


def _onnx(source: Source, to: Path) -> None:
    import torch

    axes = {name: {0: "texts", 1: "tokens"} for name in INPUTS}
    module, example = _module(source.checkpoint, "eager")
    names: Any = {"input_names": list(INPUTS), "dynamic_axes": axes}
    torch.onnx.export(module, example, to, opset_version=17, dynamo=False, **names)
    optimizer = import_quietly("onnxruntime.transformers.optimizer")
    optimizer.optimize_model(str(to), "bert").save_model_to_file(str(to))


def _onnx_int8(source: Source, to: Path) -> None:
    options = {"DefaultTensorType": import_quietly("onnx").TensorProto.FLOAT}
    import_quietly("onnxruntime.quantization").quantize_dynamic(
        converted(source, "float32.onnx"), to, per_channel=True, extra_options=options
    )


def _openvino(source: Source, to: Path) -> None:
    ov = import_quietly("openvino")
    module, example = _module(source.checkpoint, None)
    model = ov.convert_model(module, example_input=example, input=[[-1, -1]] * 2)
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
