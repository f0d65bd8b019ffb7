"""Small random embedding models on disk."""

import json
import string

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

MINILM = "sentence-transformers/all-MiniLM-L6-v2"

WIDTH, POSITIONS = 96, 300

TOKENS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *string.ascii_letters, *".,:"]
TOKENS += [f"##{letter}" for letter in string.ascii_letters]

CONFIG = {
    "model_type": "bert",
    "vocab_size": len(TOKENS),
    "hidden_size": WIDTH,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": POSITIONS,
    "pad_token_id": 1,
}

MODERNBERT = {"num_hidden_layers": 4, "local_attention": 20}
MODERNBERT |= {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}


def write_tokenizer(folder):
    """WordPiece with a token for each letter."""
    vocabulary = {token: i for i, token in enumerate(TOKENS)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    tokenizer.add_special_tokens(TOKENS[:5])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]"}
    write_json(folder / "tokenizer_config.json", settings | {"sep_token": "[SEP]"})


def write_embedder(folder, **changes):
    """Write a plain BERT of CONFIG's sizes with a tokenizer, and return the folder."""
    rng = np.random.default_rng(0)
    layer = {f"attention.self.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")}
    layer |= {"attention.output.dense": (WIDTH, WIDTH), "attention.output.LayerNorm": (WIDTH,)}
    layer |= {"intermediate.dense": (160, WIDTH), "output.dense": (WIDTH, 160)}
    layer |= {"output.LayerNorm": (WIDTH,)}
    parts = {f"encoder.layer.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}
    parts |= {"embeddings.LayerNorm": (WIDTH,)}
    tensors = {f"{n}.weight": rng.normal(len(s) == 1, 0.1, s) for n, s in parts.items()}
    tensors |= {f"{name}.bias": rng.normal(0, 0.1, shape[0]) for name, shape in parts.items()}
    for name, rows in {"word": len(TOKENS), "position": POSITIONS, "token_type": 2}.items():
        tensors[f"embeddings.{name}_embeddings.weight"] = rng.normal(0, 1, (rows, WIDTH))
    write_json(folder / "config.json", CONFIG | changes)
    save_file({n: t.astype(np.float32) for n, t in tensors.items()}, folder / "model.safetensors")
    write_tokenizer(folder)
    return folder


def write_reranker(folder):
    """Write that BERT with a head that gives one score, and return the folder."""
    write_embedder(folder, architectures=["BertForSequenceClassification"], id2label={"0": "fit"})
    path, rng = folder / "model.safetensors", np.random.default_rng(2)
    tensors = {f"bert.{name}": values.copy() for name, values in load_file(path).items()}
    for name, rows in {"bert.pooler.dense": WIDTH, "classifier": 1}.items():
        tensors[f"{name}.weight"] = rng.normal(0, 0.1, (rows, WIDTH)).astype(np.float32)
        tensors[f"{name}.bias"] = np.zeros(rows, np.float32)
    save_file(tensors, path)
    return folder


def save_random(folder, kind, family, settings, dtype="float32"):
    """Have transformers save a model of CONFIG's sizes, with no weight at a neutral value."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**CONFIG | settings | {"model_type": family})
    model = getattr(transformers, kind).from_config(config)
    with torch.no_grad():
        for name, values in model.named_parameters():
            values += torch.randn_like(values) * (1 if "relative" in name else 0.1)
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    write_tokenizer(folder)
    return folder


def write_modules(folder, pooling, *steps, transformer=None, model=None):
    """Add sentence-transformers' files. A step is "Normalize", or a dense layer's settings."""
    rng = np.random.default_rng(1)
    kinds = ["Transformer", "Pooling", *("Dense" if isinstance(s, dict) else s for s in steps)]
    paths = [f"{i}_{kind}" if i else "" for i, kind in enumerate(kinds)]
    listed = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(zip(kinds, paths, strict=True))
    ]
    write_json(folder / "modules.json", listed)
    write_json(folder / "sentence_bert_config.json", transformer or {})
    write_json(folder / "config_sentence_transformers.json", model or {})
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": WIDTH} | pooling)
    for step, path in zip(steps, paths[2:], strict=True):
        if isinstance(step, dict):
            write_json(folder / path / "config.json", step)
            shapes = {"linear.weight": (step["out_features"], step["in_features"])}
            if step.get("bias", True):
                shapes["linear.bias"] = (step["out_features"],)
            tensors = {n: rng.normal(0, 0.1, s).astype(np.float32) for n, s in shapes.items()}
            save_file(tensors, folder / path / "model.safetensors")
    return folder


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def text_of(tokens, rng):
    """Random words with this many tokens, besides the two special ones."""
    letters = rng.choice(list(string.ascii_letters), tokens)
    return "".join(letter + " " * (rng.random() < 0.3) for letter in letters)


def random_texts(lengths, seed=0):
    rng = np.random.default_rng(seed)
    return [text_of(length, rng) for length in lengths]


def cosines(a, b):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
