"""The libraries, each in every mode that it has."""

import functools
from collections.abc import Callable, Iterator, Sequence
from importlib import util
from typing import Any, NamedTuple

import numpy as np

import halftile as ht
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.tokenizer import load_tokenizer
from halftile_bench.contender import Entrant, Ways
from halftile_bench.embed.exports import (
    converted,
    import_quietly,
    padded,
    results,
    sentence_transformer,
)
from halftile_bench.embed.texts import Embedding, Item, Source

MODES = {"float32": "float32", "bfloat16": "BF16", "int8": "int8"}

Encode = Callable[[Sequence[Item], int], Any]
"""From texts and a batch size to vectors, or from pairs to scores."""

Loaded = dict[str, Encode]
"""A loaded model, under each of its library's settings."""


def _halftile(source: Source, mode: str) -> Loaded:
    from halftile.models import Embedder, Reranker

    options: Any = {"quantize": mode} if mode == "int8" else {"dtype": mode}
    run: Callable[[Any], Any]
    if source.reranks:
        run = Reranker.load(source.checkpoint, **options).predict
    else:
        run = Embedder.load(source.checkpoint, **options).encode
    return {"encode": lambda texts, _: run(texts)}


def _torch(source: Source, mode: str, prepare: Callable[[Any], Any] = lambda m: m) -> Loaded:
    model = prepare(sentence_transformer(source, dtype=mode))
    return {"encode": functools.partial(results, source, model)}


def _accelerated(source: Source, mode: str) -> Loaded:
    from halftile.torch import accelerate

    return _torch(source, mode, accelerate)


def _onnxruntime(source: Source, mode: str) -> Loaded:
    ort = import_quietly("onnxruntime")
    options = ort.SessionOptions()
    options.intra_op_num_threads = ht.machine().threads
    session = ort.InferenceSession(converted(source, f"{mode}.onnx"), options)
    return {"run": _sorting(source, lambda batches: [session.run(None, b)[0] for b in batches])}


def _openvino(source: Source, mode: str) -> Loaded:
    ov, threads = import_quietly("openvino"), ht.machine().threads
    settings: dict[str, Any] = {"INFERENCE_NUM_THREADS": threads}
    if mode != "int8":  # which keeps the default for its other operations: BF16 where that is fast
        settings["INFERENCE_PRECISION_HINT"] = "f32" if mode == "float32" else "bf16"
    core, path = ov.Core(), converted(source, "int8.xml" if mode == "int8" else "float32.xml")
    shared = core.compile_model(path, "CPU", settings | {"PERFORMANCE_HINT": "LATENCY"})
    settings |= {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": threads}
    queue = ov.AsyncInferQueue(core.compile_model(path, "CPU", settings))

    def in_streams(batches: Iterator[Any]) -> list[Any]:
        done: dict[int, Any] = {}

        def keep(request: Any, i: int) -> None:
            done[i] = request.get_output_tensor().data.copy()

        queue.set_callback(keep)
        for i, batch in enumerate(batches):
            queue.start_async(batch, i)
        queue.wait_all()
        return [done[i] for i in sorted(done)]

    return {
        "throughput": _sorting(source, in_streams),
        "latency": _sorting(source, lambda batches: [shared(batch)[0] for batch in batches]),
    }


def _sorting(source: Source, run: Callable[[Iterator[Any]], list[Any]]) -> Encode:
    """Give `run` the texts in padded batches, longest first."""
    tokenizer = load_tokenizer(Checkpoint(source.checkpoint))

    def encode(texts: Sequence[Item], size: int) -> Any:
        encodings = tokenizer.encode_batch_fast(texts)
        order = np.argsort([-len(encoding) for encoding in encodings])
        batches = ([encodings[i] for i in order[j : j + size]] for j in range(0, len(texts), size))
        return np.concatenate(run(map(padded, batches)))[np.argsort(order)]

    return encode


class _Library(NamedTuple):
    label: str
    load: Callable[[Source, str], Loaded]
    modes: tuple[str, ...]
    needs: tuple[str, ...]
    is_ours: bool = False


_ST = "sentence_transformers"

# By package. The likeliest winner among the peers is first.
_LIBRARIES = {
    "halftile": _Library("halftile", _halftile, (*MODES,), ("tokenizers",), True),
    "openvino": _Library("OpenVINO", _openvino, (*MODES,), ("openvino", "nncf", _ST)),
    "onnxruntime": _Library(
        "ONNX Runtime", _onnxruntime, ("float32", "int8"), ("onnxruntime", "onnx", _ST)
    ),
    "sentence-transformers": _Library("PyTorch", _torch, ("float32", "bfloat16"), (_ST,)),
    "accelerate": _Library("`accelerate`", _accelerated, ("float32", "bfloat16"), (_ST,), True),
}


class _Embedder(Entrant):
    """Its process starts without its library, which must not be imported with telemetry on."""

    def is_installed(self) -> bool:
        return all(map(util.find_spec, _LIBRARIES[self.name.rpartition("-")[0]].needs))


@functools.lru_cache(maxsize=1)
def _loaded(name: str, source: Source) -> Loaded:
    """Load a contender's model, once in its process."""
    package, _, mode = name.rpartition("-")
    return _LIBRARIES[package].load(source, mode)


def vectors(name: str, job: Embedding) -> Any:
    return next(iter(_loaded(name, job.source).values()))(job.texts, job.batch_sizes[0])


def _ways(name: str, job: Embedding) -> Ways:
    ways: Ways = {
        f"{setting}, batches of {size}": functools.partial(encode, job.texts, size)
        for setting, encode in _loaded(name, job.source).items()
        for size in (job.batch_sizes[:1] if name.startswith("halftile") else job.batch_sizes)
    }
    # Generating code for new shapes would show in the narrow types, and so would tuning.
    passes = 8 if name.startswith("accelerate") else int(not name.endswith("float32"))
    for call in passes * list(ways.values()):
        call()
    return ways


CONTENDERS = tuple(
    _Embedder(
        f"{package}-{mode}",
        f"{library.label} {MODES[mode]}",
        "halftile",
        "halftile" if library.is_ours else package,
        {Embedding: functools.partial(_ways, f"{package}-{mode}")},
    )
    for mode in MODES
    for package, library in _LIBRARIES.items()
    if mode in library.modes
)
