"""Small random language models on disk, written without PyTorch."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

import halftile as ht
from halftile.models import LanguageModel
from halftile.models.generation.drafters import Costs

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

END = 256
VOCABULARY = 258
CONTEXT = 700

CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": VOCABULARY,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
    "tie_word_embeddings": True,
    "eos_token_id": END,
}

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant: {% endif %}"
)


def byte_tokenizer():
    """A token for each byte, so that most characters take several."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>", "<|start|>"])
    return tokenizer


def sentencepiece_tokenizer():
    """As Llama 2's: it adds a space at the start, and falls back on bytes."""
    pieces = ["▁", "a", "b", "▁a", "ab", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {piece: i for i, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a"), ("a", "b")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return tokenizer


def write_model(folder, dtype=ht.bfloat16, **changes):
    """Write a Llama of CONFIG's sizes with a tokenizer, and return the folder."""
    rng = np.random.default_rng(0)
    shapes = {"embed_tokens": (VOCABULARY, 96), "norm": (96,)}
    layer = {"input_layernorm": (96,), "post_attention_layernorm": (96,)}
    layer |= {f"self_attn.{n}_proj": (96 if n in "qo" else 32, 96) for n in "qkvo"}
    layer |= {"mlp.gate_proj": (160, 96), "mlp.up_proj": (160, 96), "mlp.down_proj": (96, 160)}
    shapes |= {f"layers.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}
    tensors = {
        f"model.{name}.weight": rng.normal(len(shape) == 1, 0.15, shape).astype(dtype)
        for name, shape in shapes.items()
    }
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    settings = {"chat_template": TEMPLATE, "eos_token": {"content": "<|end|>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def change_tensors(folder, change):
    """Save the tensors again, after `change` has altered their dict."""
    tensors = {name: t.copy() for name, t in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


def random_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(0, END, count).tolist()


def load_chat_model(folder, template, tokenizer=None, *, ends=True, **named_tokens):
    """Write a model with this template, and with a vocabulary that fits the tokenizer."""
    tokenizer = tokenizer or byte_tokenizer()
    size = tokenizer.get_vocab_size()

    def resize(tensors):
        name = "model.embed_tokens.weight"
        tensors[name] = np.resize(tensors[name], (size, 96))

    change_tensors(write_model(folder, vocab_size=size, eos_token_id=END if ends else None), resize)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": template, "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | named_tokens))
    return LanguageModel.load(folder)


def propose_eagerly(model):
    """Propose as if it cost nothing, since on a tiny model it would never pay."""
    model.scheduler.speculator.costs = lambda sequence: Costs(row=0.002, draft=0.01)
    return model


def make_draft(model):
    """Make the copies for speculation now, and use them."""
    while model.scheduler.speculator.copies.make_next(threads=2):
        pass
    return propose_eagerly(model)
