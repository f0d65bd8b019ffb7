"""Small models, and ways to see which path their layers took."""

import numpy as np
import reference
import torch

import halftile as ht
from halftile.arrays import view_of
from halftile.torch import restore

FAMILIES = ("Gemma", "Gemma2", "Gemma3", "Llama", "Qwen2", "Qwen3")


def tiny_model(family="Llama", dtype=torch.float32, **changes):
    """A causal language model of two layers, with random weights and a tied head."""
    import transformers

    sizes = {
        "hidden_size": 64,
        "intermediate_size": 160,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "vocab_size": 300,
        "tie_word_embeddings": True,
        "initializer_range": 0.1,
    }
    config = getattr(transformers, "Gemma3TextConfig" if family == "Gemma3" else f"{family}Config")
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(
        config(**sizes | changes), dtype=dtype
    ).eval()


def round_parameters(model):
    """Make a BF16 model as from_pretrained does, which leaves buffers alone."""
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16()


def back_to_pytorch(model):
    """Restore a model, with Conv1D's weights laid out so that BF16 is six times as fast."""
    import transformers

    for module in restore(model).modules():
        if isinstance(module, transformers.Conv1D):
            module.weight.data = module.weight.T.contiguous().T


def tokens(count=9):
    return torch.randint(3, 300, (2, count), generator=torch.Generator().manual_seed(1))


@torch.no_grad()
def logits(model):
    return model(tokens()).logits


def traced(function, *args):
    """The result of a call without gradients, and the (op, ran on halftile) of its records."""
    with torch.no_grad(), ht.profile() as profile:
        result = function(*args)
    return result, [(call.op, call.backend != "torch") for call in profile.calls]


PACK, LINEAR, GATED, HANDED_ON = (
    ("pack", True),
    ("linear", True),
    ("gated_linear", True),
    ("linear", False),
)


def array(tensor):
    return None if tensor is None else np.array(view_of(tensor.detach(), "test", "tensor"))


def assert_product(result, x, weight, bias=None):
    reference.assert_close(array(result), reference.linear(array(x), array(weight), array(bias)))


def assert_right(layer, x):
    """An nn.Linear runs on halftile with the weights that it has now."""
    result, calls = traced(layer, x)
    assert calls[-1] == LINEAR
    assert_product(result, x, layer.weight, layer.bias)
    with torch.no_grad():  # a profile keeps a call off halftile's own short path
        assert_product(layer(x), x, layer.weight, layer.bias)


def assert_same_model(result, expected):
    """Equal but for the order of float32 sums. One wrong weight would show a hundredfold."""
    torch.testing.assert_close(result, expected, rtol=0, atol=2e-5 * expected.abs().max().item())
