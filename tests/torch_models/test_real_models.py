"""Published models, the example, and the benchmark."""

import copy
import json

import pytest
import torch
import transformers
from torch_support import (
    GATED,
    HANDED_ON,
    LINEAR,
    back_to_pytorch,
    round_parameters,
    tiny_model,
    traced,
)

import halftile as ht
from halftile.cli import main
from halftile.torch import accelerate, report

pytestmark = pytest.mark.filterwarnings("error:halftile")

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GEMMA3 = "a small Gemma 3"

TEXT = (
    "The lighthouse keeper climbed the stairs every evening, trimmed the wick, and wrote the "
    "weather in a book that nobody else would ever read."
)


def load(name):
    """The float32 model, and a prompt for it."""
    if name == GEMMA3:
        sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 6}
        model = tiny_model("Gemma3", **sizes, sliding_window=16, initializer_range=0.02)
        return model, torch.randint(3, 300, (2, 40))
    kind = transformers.AutoModel if name == MINILM else transformers.AutoModelForCausalLM
    prompt = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    return kind.from_pretrained(name, dtype=torch.float32), prompt


def output_of(model, prompt, centred):
    """MiniLM's states or the logits, perhaps less their mean at each position."""
    values = model(prompt)[0]
    return values.double() - centred * values.double().mean(-1, keepdim=True), values.dtype


@pytest.mark.parametrize(
    ("name", "linear", "gated"),
    [(SMOLLM2, 151, 30), (GPT2, 49, 0), (MINILM, 37, 0), (GEMMA3, 31, 6)],
)
def test_the_error_is_no_more_than_that_of_pytorchs_bf16(name, linear, gated):
    model, prompt = load(name)
    ht.set_config(backend="native")  # so that no size is left to PyTorch, on any CPU
    # A few positions decide these two models' raw error, so on a sentence it is a matter of luck.
    centred = name in (SMOLLM2, GPT2)
    (expected, _), _ = traced(output_of, model, prompt, centred)

    def error(dtype, accelerated=True):
        (values, found), calls = traced(output_of, model, prompt, centred)
        assert found == dtype
        assert HANDED_ON not in calls
        counts = (calls.count(LINEAR), calls.count(GATED))
        assert counts == ((linear, gated) if accelerated else (0, 0))
        return float((values - expected).norm() / expected.norm())

    accelerate(model)
    strict = error(torch.float32)
    accelerate(model, dtype=torch.bfloat16)
    rounded_weights = error(torch.float32)
    round_parameters(model)
    ours = error(torch.bfloat16)
    assert report(model).nbytes <= 1.05 * sum(p.nbytes for p in model.parameters())
    back_to_pytorch(model)
    theirs = error(torch.bfloat16, accelerated=False)
    assert max(ours, rounded_weights) <= 1.1 * theirs
    assert strict <= 2**-10 * theirs  # 16 more bits, less 6 for the order of sums of up to 2**12


def test_smollm2_says_the_same():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    expected = model.generate(**prompt, max_new_tokens=6, do_sample=False)
    accelerate(model, dtype=torch.bfloat16)  # which loses nothing: the checkpoint is BF16
    assert torch.equal(model.generate(**prompt, max_new_tokens=6, do_sample=False), expected)
    assert "Paris" in tokenizer.decode(expected[0])


def test_beam_search_over_a_padded_batch():
    plain = tiny_model("Qwen2", pad_token_id=0)
    batch = torch.tensor([[0, 0, 5, 6], [7, 8, 9, 10]])
    results = [
        model.generate(batch, attention_mask=batch > 0, num_beams=3, max_new_tokens=8)
        for model in (plain, accelerate(copy.deepcopy(plain)))
    ]
    assert torch.equal(*results)


def test_the_benchmark_measures_speed_memory_and_error(capsys, tmp_path):
    ht.set_config(threads=1)
    path, picture = tmp_path / "results.json", tmp_path / "speed.png"
    files = "--json", path, "--plot", picture, "--error-tokens", 40
    line = "bench model --quick --rounds 1 --prompt-tokens 8 --patience 60 --contenders halftile"
    assert main([*line.split(), "torch-float32", *map(str, files)]) == 0
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert "Generation vs the faster PyTorch" in capsys.readouterr().out
    logits, generation, prompt = json.loads(path.read_text())["results"]
    for errors in (logits["errors"], logits["centred_errors"]):
        assert errors["torch-float32"] == 0 < errors["halftile"] < 0.05
    assert (generation["tokens"], prompt["tokens"]) == (16, 8)
    for row in (generation, prompt):
        ours, theirs = row["contenders"].values()
        assert ours["diagnosis"]["kernel"]
        assert min(ours["seconds"], theirs["seconds"]) > 0
        assert ours["checks"]["peak"] > ours["checks"]["private"] > 0


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (None, "gemma3-1b"),
        ({"model_type": "bert"}, "not a causal language model"),
        ({"model_type": "gpt2", "n_positions": 100}, "holds 100 tokens"),
    ],
)
def test_the_benchmark_refuses_what_it_cannot_run(config, words, capsys, tmp_path):
    if config:
        (tmp_path / "config.json").write_text(json.dumps(config))
    assert main(["bench", "model", str(tmp_path)]) == 1
    printed = capsys.readouterr()
    assert (printed.out, words in printed.err) == ("", True)
