"""Checkpoints of real models' shapes. How work is shared does not depend on their values."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import halftile as ht

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Sizes:
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head: int
    vocabulary: int
    layers: int

    def config(self, model_type: str, layers: int) -> dict[str, Any]:
        return {
            "model_type": model_type,
            "hidden_size": self.hidden,
            "intermediate_size": self.intermediate,
            "num_attention_heads": self.heads,
            "num_hidden_layers": layers,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": 2048,
        }


GEMMA3_4B = Sizes(2560, 10_240, 8, 4, 256, 262_144, 34)
MINILM = Sizes(384, 1536, 12, 12, 32, 30_522, 6)
TINY = Sizes(64, 128, 2, 2, 32, 512, 4)


def write_gemma(folder: Path, sizes: Sizes, layers: int) -> Path:
    """Gemma 3 with only some of its layers."""
    hidden, queries, keys = sizes.hidden, sizes.heads * sizes.head, sizes.kv_heads * sizes.head
    norms = "input", "post_attention", "pre_feedforward", "post_feedforward"
    layer: Shapes = {f"{name}_layernorm": (hidden,) for name in norms}
    layer |= {f"self_attn.{name}_norm": (sizes.head,) for name in "qk"}
    layer |= {f"self_attn.{name}_proj": (keys, hidden) for name in "kv"}
    layer |= {"self_attn.q_proj": (queries, hidden), "self_attn.o_proj": (hidden, queries)}
    layer |= {f"mlp.{name}_proj": (sizes.intermediate, hidden) for name in ("gate", "up")}
    layer |= {"mlp.down_proj": (hidden, sizes.intermediate)}
    shapes: Shapes = {"embed_tokens": (sizes.vocabulary, hidden), "norm": (hidden,)}
    shapes |= {f"layers.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()}
    config = sizes.config("gemma3_text", layers)
    config |= {"num_key_value_heads": sizes.kv_heads, "head_dim": sizes.head}
    config |= {"sliding_window": 1024, "tie_word_embeddings": True}
    return _write(folder, config, {f"model.{name}.weight": s for name, s in shapes.items()})


def write_bert(folder: Path, sizes: Sizes) -> Path:
    hidden = sizes.hidden
    layer: Shapes = {f"attention.self.{n}": (hidden, hidden) for n in ("query", "key", "value")}
    layer |= {"attention.output.dense": (hidden, hidden), "attention.output.LayerNorm": (hidden,)}
    layer |= {"intermediate.dense": (sizes.intermediate, hidden)}
    layer |= {"output.dense": (hidden, sizes.intermediate), "output.LayerNorm": (hidden,)}
    biased: Shapes = {"embeddings.LayerNorm": (hidden,)}
    biased |= {f"encoder.layer.{i}.{n}": s for i in range(sizes.layers) for n, s in layer.items()}
    tables = {"word": sizes.vocabulary, "position": 2048, "token_type": 2}
    shapes: Shapes = {f"embeddings.{n}_embeddings.weight": (r, hidden) for n, r in tables.items()}
    shapes |= {f"{name}.weight": shape for name, shape in biased.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in biased.items()}
    return _write(folder, sizes.config("bert", sizes.layers), shapes)


def _write(folder: Path, config: dict[str, Any], shapes: Shapes) -> Path:
    """Each word of a text becomes one token, and one more goes at each end."""
    values = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(ht.bfloat16)
    folder.mkdir()
    tensors = {name: np.resize(values, shape) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(models.WordLevel({"word": 0}, unk_token="word"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.BertProcessing(("word", 0), ("word", 0))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
