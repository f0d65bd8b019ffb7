"""Every family against transformers in float64, on small random checkpoints."""

import json

import numpy as np
import pytest
import torch
import transformers

import halftile as ht
from halftile.models import LanguageModel

SIZES = {
    "vocab_size": 331,
    "hidden_size": 72,
    "intermediate_size": 136,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 600,
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 96,
}
LINEAR = {"rope_type": "linear", "factor": 4.0}
GEMMA3 = {"head_dim": 32, "sliding_window": 40, "sliding_window_pattern": 2, "rope_scaling": LINEAR}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 150}
PHI3 = {"model_type": "phi3", "pad_token_id": 0, "eos_token_id": 2}
GEMMA4 = {"num_hidden_layers": 6, "head_dim": 16, "global_head_dim": 32, "sliding_window": 40}
GEMMA4 |= {"layer_types": ["sliding_attention", "full_attention"] * 3}
SMALL_GEMMA4 = GEMMA4 | {"num_kv_shared_layers": 3, "use_double_wide_mlp": True}
SMALL_GEMMA4 |= {"hidden_size_per_layer_input": 12, "vocab_size_per_layer_input": 331}
LARGE_GEMMA4 = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}


def longrope(pairs, original, kind="longrope"):
    short, long = (np.linspace(1, most, pairs).tolist() for most in (2, 30))
    scaling = {"type": kind, "short_factor": short, "long_factor": long}
    return {"rope_scaling": scaling, "original_max_position_embeddings": original}


# Each is the type that its tensors are saved in, and a config.json as transformers 4 wrote them.
CASES = {
    "llama2": ("float16", {"model_type": "llama", "num_key_value_heads": 4}),
    "llama3": (
        "bfloat16",
        {"model_type": "llama", "rope_scaling": LLAMA3, "rope_theta": 5e4, "head_dim": 64},
    ),
    "llama-biased": (
        "float32",
        {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"}
        | {"rope_scaling": {"type": "linear", "factor": 2.0}, "tie_word_embeddings": True},
    ),
    "qwen2": (
        "bfloat16",
        {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 9}
        | {"max_window_layers": 1, "tie_word_embeddings": True},
    ),
    "qwen3": ("bfloat16", {"model_type": "qwen3", "sliding_window": 9, "rms_norm_eps": 0.1}),
    "gemma": (
        "bfloat16",
        {"model_type": "gemma", "hidden_act": "gelu", "head_dim": 24, "num_key_value_heads": 1},
    ),
    "gemma2": (
        "bfloat16",
        {"model_type": "gemma2", "head_dim": 16, "sliding_window": 260, "query_pre_attn_scalar": 9}
        | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    ),
    "gemma3-text": ("bfloat16", {"model_type": "gemma3_text", **GEMMA3}),
    "gemma4-small": (
        "bfloat16",
        {"model_type": "gemma4_text", "final_logit_softcapping": 3.0, **SMALL_GEMMA4},
    ),
    "gemma4-large": (
        "bfloat16",
        {"model_type": "gemma4_text", "hidden_size_per_layer_input": 0, **LARGE_GEMMA4},
    ),
    "gemma4-unified": ("bfloat16", {"model_type": "gemma4_unified_text", **LARGE_GEMMA4}),
    "mistral": ("bfloat16", {"model_type": "mistral", "sliding_window": 33, "head_dim": 24}),
    "mistral-no-window": ("bfloat16", {"model_type": "mistral", "sliding_window": None}),
    "phi3-short": ("bfloat16", PHI3 | longrope(9, 290, "su") | {"sliding_window": 50}),
    "phi4-mini-long": (
        "bfloat16",
        PHI3 | longrope(6, 289) | {"hidden_size": 64, "partial_rotary_factor": 0.75},
    ),
    "qwen3-yarn": ("bfloat16", {"model_type": "qwen3", "head_dim": 32, "rope_scaling": YARN}),
    "llama-yarn": (
        "bfloat16",
        {"model_type": "llama", "head_dim": 32}
        | {"rope_scaling": YARN | {"truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5}},
    ),
    "smollm3": (
        "bfloat16",
        {"model_type": "smollm3", "no_rope_layer_interval": 2, "pad_token_id": 0}
        | {"use_sliding_window": True, "sliding_window": 20},
    ),
}

TOKENS = np.random.default_rng(0).integers(3, 300, 290)


def save(config, dtype, folder, kind=transformers.AutoModelForCausalLM):
    """Save in shards, with norms and biases that are far from doing nothing."""
    torch.manual_seed(0)
    model = kind.from_config(config)
    for name, parameter in model.named_parameters():
        spread = 0.3 if parameter.ndim == 1 else parameter.shape[-1] ** -0.5
        parameter.data = torch.randn_like(parameter) * spread + ("norm" in name)
        if "q_norm" in name and config.model_type.startswith("gemma4"):  # it has no other scale
            parameter.data *= len(parameter) ** -0.5
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.uniform_(0.5, 1.5)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="100KB")


def their_logits(folder, dtype, kind=transformers.AutoModelForCausalLM):
    config = transformers.AutoConfig.from_pretrained(folder)
    if config.model_type == "gemma":  # which early versions of Transformers 5 forget
        config.hidden_act = "gelu_pytorch_tanh"
    model = kind.from_pretrained(folder, config=config, dtype=dtype, attn_implementation="eager")
    with torch.inference_mode():
        return model(torch.from_numpy(TOKENS)[None]).logits[0].double().numpy()


def error(logits, reference):
    return np.sqrt(np.mean((logits - reference) ** 2))


def assert_float32_is_exact(folder, reference):
    logits = LanguageModel.load(folder, dtype=np.float32).logits(TOKENS)
    assert (logits.dtype, logits.shape) == (np.float32, reference.shape)
    assert np.abs(logits - reference).max() < 1e-5 * np.ptp(reference)
    return logits


@pytest.mark.parametrize("case", CASES)
def test_logits_match_transformers(case, tmp_path):
    dtype, settings = CASES[case]
    written = json.dumps(SIZES | settings)
    save(transformers.AutoConfig.for_model(**json.loads(written)), dtype, tmp_path)
    reference = their_logits(tmp_path, torch.float64)
    exact = assert_float32_is_exact(tmp_path, reference)

    theirs = error(their_logits(tmp_path, torch.bfloat16), reference)
    for ours in (None, ht.bfloat16):
        assert error(LanguageModel.load(tmp_path, dtype=ours).logits(TOKENS), reference) < theirs
    # A step of int8 is about four times that of BF16, and a term may have only seven bits.
    quantized = LanguageModel.load(tmp_path, quantize="int8").logits(TOKENS)
    assert error(quantized, reference) < 8 * theirs

    (tmp_path / "config.json").write_text(written)
    np.testing.assert_array_equal(assert_float32_is_exact(tmp_path, reference), exact)


def test_the_text_model_of_a_gemma_3_that_sees_images(tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 32, "patch_size": 16}
    config = transformers.Gemma3Config(
        text_config=SIZES | GEMMA3, vision_config=vision, mm_tokens_per_image=4
    )
    kind = transformers.AutoModelForImageTextToText
    save(config, "bfloat16", tmp_path, kind)
    assert_float32_is_exact(tmp_path, their_logits(tmp_path, torch.float64, kind))


def test_the_text_model_of_a_gemma_4(tmp_path):
    config = transformers.Gemma4Config(text_config=SIZES | SMALL_GEMMA4)
    kind = transformers.AutoModelForImageTextToText
    save(config, "bfloat16", tmp_path, kind)
    assert_float32_is_exact(tmp_path, their_logits(tmp_path, torch.float64, kind))


@pytest.mark.parametrize("mode", [{}, {"quantize": "int8"}], ids=str)
@pytest.mark.parametrize("case", ["gemma4-small", "gemma4-large", "smollm3", "phi4-mini-long"])
def test_each_token_is_the_best_of_a_fresh_pass_alone_or_in_a_batch(case, mode, tmp_path):
    """The longest prompt outgrows LongRoPE's original context as it is answered."""
    dtype, settings = CASES[case]
    written = json.dumps(SIZES | settings | {"eos_token_id": None})
    save(transformers.AutoConfig.for_model(**json.loads(written)), dtype, tmp_path)
    model, prompts = LanguageModel.load(tmp_path, **mode), [TOKENS[:286], TOKENS[5:9], TOKENS[:70]]
    answers = model.generate_batch(prompts, max_new_tokens=6)
    assert answers == [model.generate(prompt, max_new_tokens=6) for prompt in prompts]
    for prompt, answer in zip(prompts, answers, strict=True):
        fresh = [model.logits([*prompt, *answer.tokens[:i]])[-1].argmax() for i in range(6)]
        assert answer.tokens == fresh
