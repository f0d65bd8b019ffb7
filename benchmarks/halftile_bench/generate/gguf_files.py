"""A checkpoint in llama.cpp's format, with the same values, for Llama and Gemma 3."""

import os
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as lib
import numpy as np

from halftile.arrays import BF16, F32, Array
from halftile.models.checkpoint import Checkpoint
from halftile.models.families import read_architecture
from halftile.models.families.architecture import Architecture

_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "gemma3_text": gguf.MODEL_ARCH.GEMMA3}


def gguf_file(checkpoint: Checkpoint, folder: Path, form: str) -> Path:
    """Return the file of the form "bf16" or "q8_0", and write it if it is not there."""
    path = folder / f"{form}.gguf"
    if not path.exists():
        draft = path.with_suffix(".part")
        if form == "bf16":
            _write(checkpoint, draft)
        else:
            _quantise(gguf_file(checkpoint, folder, "bf16"), draft)
        draft.replace(path)
    return path


def _quantise(source: Path, target: Path) -> None:
    settings = lib.llama_model_quantize_default_params()
    settings.ftype = lib.LLAMA_FTYPE_MOSTLY_Q8_0
    if lib.llama_model_quantize(os.fsencode(source), os.fsencode(target), settings):
        raise RuntimeError(f"llama.cpp cannot quantise {source}")


def _write(checkpoint: Checkpoint, path: Path) -> None:
    kind = checkpoint.config.get("model_type")
    if kind not in _ARCHITECTURES:
        raise ValueError(f"the benchmark converts only {' and '.join(_ARCHITECTURES)} models")
    model, tensors = read_architecture(checkpoint.config), checkpoint.tensors()
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[_ARCHITECTURES[kind]])
    _add_settings(writer, model)
    names = gguf.get_tensor_name_map(_ARCHITECTURES[kind], len(model.layers))
    for name in [*model.shapes("model."), *([] if model.tied else ["lm_head.weight"])]:
        values = tensors.read(name)
        if kind == "llama" and ("q_proj" in name or "k_proj" in name):
            # Its rotary pairs are neighbours, where the checkpoint's are half a head apart.
            halves = values.reshape(-1, 2, model.layers[0].head_size // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        theirs = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if values.ndim == 1:
            writer.add_tensor(theirs, values.astype(F32) + model.norm_offset)
        else:
            bits = values.astype(BF16, copy=False).view(np.uint16)
            writer.add_tensor(theirs, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_settings(writer: Any, model: Architecture) -> None:
    layer = next(layer for layer in model.layers if layer.window is None)
    assert layer.rope
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(model.vocab_size)
    writer.add_context_length(model.context_length)
    writer.add_embedding_length(model.hidden_size)
    writer.add_feed_forward_length(layer.intermediate_size)
    writer.add_block_count(len(model.layers))
    writer.add_head_count(layer.heads)
    writer.add_head_count_kv(layer.kv_heads)
    writer.add_key_length(layer.head_size)
    writer.add_value_length(layer.head_size)
    writer.add_layer_norm_rms_eps(model.epsilon)
    writer.add_rope_freq_base(_theta(layer.rope.frequencies))
    if window := max(each.window or 0 for each in model.layers):
        writer.add_sliding_window(window)


def _theta(frequencies: Array) -> float:
    """The base of unscaled rotary frequencies."""
    exponents = np.arange(len(frequencies)) / len(frequencies)
    theta = float(frequencies[-1]) ** (-1 / exponents[-1])
    if not np.allclose(frequencies, theta**-exponents, rtol=1e-5, atol=0):
        raise ValueError("the benchmark does not convert scaled rotary positions")
    return float(theta)
