"""What cannot be run as its authors meant is refused by name."""

import json
import subprocess
import sys
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import errors
from language_models import CONTEXT, VOCABULARY, change_tensors, write_model
from numpy.testing import assert_array_equal

import halftile as ht
from halftile import system
from halftile.models import CheckpointError, LanguageModel

NORM = "model.layers.1.input_layernorm.weight"
EMBEDDINGS = "model.embed_tokens.weight"
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def folder(tmp_path):
    return write_model(tmp_path)


def refused(folder, message):
    with pytest.raises(CheckpointError, match=message):
        LanguageModel.load(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mixtral"}, 'model_type to "mixtral".*it has bert, '),
        ({"model_type": None}, "model_type in .* it is missing"),
        ({"architectures": ["LlamaForTokenClassification"]}, "LlamaForTokenClassification"),
        ({"auto_map": {"AutoModel": "mine.Model"}}, "auto_map.*never runs"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config.*awq"),
        ({"hidden_act": "relu2"}, 'hidden_act to "relu2"'),
        ({"rope_scaling": {"rope_type": "yarn", "llama_4_scaling_beta": 1}}, "llama_4_scaling"),
        ({"rope_scaling": {"type": "longrope", "short_factor": [1]}}, "a list of 8 numbers"),
        ({"model_type": "gemma4_text", "architectures": None, "enable_moe_block": True}, "moe"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "it has LlamaForCausalLM"),
        ({"rope_scaling": {"type": "dynamic", "factor": 4}}, 'type to "dynamic"'),
        ({"rope_scaling": {"type": "linear"}}, "factor in rope_scaling .* is missing"),
        ({"rope_parameters": {"mrope_section": [2, 3, 3]}}, "mrope_section"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"per_layer_config": {"1": {"rms_norm_eps": 0.1}}}, "per_layer_config"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
        (
            {"model_type": "gemma3_text", "architectures": None, "rope_parameters": {"factor": 8}},
            "rope_parameters .* sets factor to 8",
        ),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"sliding_window": 8}, "sliding_window"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "no linear_attention"),
        ({"num_key_value_heads": 4}, "num_key_value_heads.*a divisor"),
        ({"head_dim": 15}, "head_dim.*even"),
        ({"hidden_size": "96"}, "hidden_size.*whole number.*'96'"),
        ({"rms_norm_eps": -1}, "rms_norm_eps"),
        ({"eos_token_id": "end"}, "eos_token_id"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_hidden_layers": 3}, "lacks model.layers.2.* and 8 more"),
        ({"num_hidden_layers": 1}, "holds model.layers.1.* and 8 more"),
        ({"intermediate_size": 128}, r"gate_proj.weight .* \(160, 96\).* \(128, 96\)"),
        ({"attention_bias": True}, "lacks .*q_proj.bias"),
        ({"tie_word_embeddings": False}, "lacks lm_head.weight"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_setting_is_refused_by_name(tmp_path, changes, message):
    refused(write_model(tmp_path, **changes), message)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("adapter_config.json", {"peft_type": "LORA"}, "adapter_config.json"),
        ("generation_config.json", {"suppress_tokens": ["3"]}, "suppress_tokens"),
        ("generation_config.json", {"no_repeat_ngram_size": 2}, "no_repeat_ngram_size"),
        ("generation_config.json", {"force_words_ids": [[3]]}, "force_words_ids"),
        ("generation_config.json", {"stop_strings": ["a", ""]}, "stop_strings"),
        ("tokenizer_config.json", {"added_tokens_decoder": {"a": {}}}, "added_tokens_decoder"),
        ("tokenizer_config.json", {"added_tokens_decoder": {"1": {}}}, "not a token"),
        ("tokenizer_config.json", {"extra_special_tokens": 3}, "extra_special_tokens"),
    ],
)
def test_another_files_setting_is_refused_by_name(folder, name, content, message):
    (folder / name).write_text(json.dumps(content))
    refused(folder, message)


def test_a_tensor_is_refused_by_name(folder):
    change_tensors(folder, lambda t: t.update({"model.layers.0.mlp.up_proj.bias": t[NORM]}))
    refused(folder, "holds model.layers.0.mlp.up_proj.bias")
    change_tensors(folder, lambda t: t.update({NORM: t[NORM].astype(np.int8)}))
    refused(folder, f"{NORM} .* is I8")


@pytest.mark.parametrize(
    "name", ["model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json"]
)
@pytest.mark.parametrize("share", [0, 0.001, 0.99])
def test_a_cut_off_file_is_named(folder, name, share):
    whole = (folder / name).read_bytes()
    (folder / name).write_bytes(whole[: int(share * len(whole))])
    refused(folder, name)


def test_shards_must_be_there_and_inside(folder):
    (folder / "model.safetensors").rename(folder / "a.safetensors")
    (folder / "pytorch_model.bin").touch()
    refused(folder, "never opens a pickle")
    index = folder / "model.safetensors.index.json"
    for other, message in (("b.safetensors", "has no b.safetensors"), ("../a", "lies outside")):
        index.write_text(json.dumps({"weight_map": {"x": "a.safetensors", "y": other}}))
        refused(folder, message)


def test_a_path_must_be_a_models_folder(folder):
    refused(folder / "config.json", "is a file; give the folder")
    refused(folder / "nowhere", "no such folder")
    refused(str(folder / "nowhere"), "no such folder")
    (folder / "config.json").unlink()
    refused(folder, "has no config.json")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (errors.GatedRepoError, "is gated: accept its licence.*hf auth login"),
        (errors.RepositoryNotFoundError, "not a folder, and no model of that name"),
        (errors.RevisionNotFoundError, "has no revision"),
        (errors.HfHubHTTPError, "cannot download config.json of some/model: no"),
    ],
)
def test_the_hubs_refusal_says_what_to_do(kind, message, monkeypatch):
    def download(*args, **options):
        raise kind("no", response=mock.Mock(status_code=403, headers={}))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    refused("some/model", message)


@pytest.mark.parametrize(
    ("cause", "recorded", "loads"),
    [
        (TimeoutError(), None, False),
        (TimeoutError(), huggingface_hub._CACHED_NO_EXIST, True),
    ],
)
def test_a_lost_connection_does_not_pass_for_a_missing_file(
    folder, monkeypatch, cause, recorded, loads
):
    def cached(_, name, revision):
        return str(folder / name) if (folder / name).exists() else recorded

    def download(_, name, revision):
        if not (folder / name).exists():
            raise errors.LocalEntryNotFoundError("not cached") from cause
        return folder / name

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", cached)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    if loads:
        assert LanguageModel.load("some/model").context_length == CONTEXT
    else:
        refused("some/model", "cannot ask the Hub .* give the folder")


def test_a_model_that_will_not_fit_gives_both_figures(folder, monkeypatch):
    monkeypatch.setattr(system, "available_memory", lambda: 100_000)
    with pytest.raises(MemoryError, match=r"need 0\.\d MB of memory, and 0\.1 MB is available"):
        LanguageModel.load(folder)


@pytest.mark.parametrize(
    "options",
    [{"dtype": np.float16}, {"dtype": "half-ish"}, {"quantize": "int4"}, {"revision": "main"}],
    ids=str,
)
def test_a_bad_argument_is_named(folder, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        LanguageModel.load(folder, **options)


def test_a_stored_output_layer_counts_even_if_it_is_called_tied(folder):
    tied = LanguageModel.load(folder)
    change_tensors(folder, lambda t: t.update({"lm_head.weight": t[EMBEDDINGS].copy()}))
    assert LanguageModel.load(folder).nbytes == tied.nbytes
    change_tensors(folder, lambda t: t.update({"lm_head.weight": -t[EMBEDDINGS]}))
    assert_array_equal(LanguageModel.load(folder).logits([1, 2]), -tied.logits([1, 2]))


def test_a_tied_model_may_store_only_its_output_layer(folder):
    tied = LanguageModel.load(folder)
    change_tensors(folder, lambda t: t.update({"lm_head.weight": t.pop(EMBEDDINGS)}))
    assert_array_equal(LanguageModel.load(folder).logits([1, 2]), tied.logits([1, 2]))
    assert LanguageModel.load(folder).nbytes == tied.nbytes


def test_weights_that_are_not_numbers_give_an_error_and_spoil_nothing_else(tmp_path):
    def spoil(tensors):
        tensors["lm_head.weight"] = tensors[EMBEDDINGS].copy()
        tensors[EMBEDDINGS][5] = np.nan

    expected = LanguageModel.load(write_model(tmp_path)).generate([1, 2], max_new_tokens=1)
    change_tensors(tmp_path, spoil)
    model = LanguageModel.load(tmp_path)
    with pytest.raises(ValueError, match="logits are not finite"):
        model.generate([1, 2, 5, 5, 5])
    assert model.generate([1, 2], max_new_tokens=1) == expected


def test_without_a_tokenizer_prompts_are_numbers(folder):
    (folder / "tokenizer.json").unlink()
    model = LanguageModel.load(folder)
    assert (model.tokenizer, model.context_length) == (None, CONTEXT)
    assert model.logits([1]).shape == (1, VOCABULARY)
    assert model.generate([1], max_new_tokens=2).text == ""
    for call in (lambda: model.generate("a"), lambda: model.stream([1])):
        with pytest.raises(ValueError, match=r"no tokenizer\.json"):
            call()


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% for %}", "not valid Jinja"),
    ],
)
def test_a_template_runs_in_a_sandbox(folder, template, message):
    (folder / "chat_template.jinja").write_text(template)
    with pytest.raises(ValueError, match=message):
        LanguageModel.load(folder).generate(HELLO)


def test_a_template_has_transformers_tags_and_filters(folder):
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}\n  {% generation %}{{ ('<é' ~ m.role) | tojson }}"
        "{% endgeneration %}{% break %}{% endfor %}{{ strftime_now('%%') }}{{ bos_token }}"
    )
    model = LanguageModel.load(folder)
    assert_array_equal(model.logits(HELLO * 2), model.logits('"<éuser"%'))


def test_without_a_template_messages_are_refused(folder):
    (folder / "tokenizer_config.json").unlink()
    with pytest.raises(ValueError, match="no chat template"):
        LanguageModel.load(folder).generate(HELLO)


def test_bf16_weights_stay_in_16_bits_or_fewer(tmp_path):
    narrow, wide = write_model(tmp_path / "narrow"), write_model(tmp_path / "wide", np.float32)
    limit = 0.6 * LanguageModel.load(wide).nbytes
    assert LanguageModel.load(narrow, dtype=np.float32).nbytes < limit
    assert LanguageModel.load(wide, dtype=ht.bfloat16).nbytes < limit


def test_neither_pytorch_nor_transformers_is_imported(folder):
    script = f"""
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
from halftile.models import LanguageModel
assert LanguageModel.load({str(folder)!r}).generate({HELLO}).tokens
"""
    subprocess.run([sys.executable, "-c", script], check=True)
