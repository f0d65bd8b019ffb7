"""What an embedder's checkpoint may hold, and what is refused by name."""

import pickle

import pytest
from embedders import WIDTH, write_embedder, write_json, write_modules
from language_models import change_tensors
from numpy.testing import assert_array_equal

from halftile.models import CheckpointError, Embedder

DENSE = {"in_features": WIDTH, "out_features": 40}
TRANSFORMER = {"type": "sentence_transformers.models.Transformer"}


def test_it_is_only_loaded(tmp_path):
    with pytest.raises(TypeError, match=r"Embedder\.load"):
        Embedder("name")
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(Embedder.load(write_embedder(tmp_path)))


def test_tensorflows_names_for_norms(tmp_path):
    def rename(tensors):
        for name in [name for name in tensors if "LayerNorm" in name]:
            tensors[name.replace("weight", "gamma").replace("bias", "beta")] = tensors.pop(name)

    expected = Embedder.load(write_embedder(tmp_path)).encode("a text")
    change_tensors(tmp_path, rename)
    assert_array_equal(Embedder.load(tmp_path).encode("a text"), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "t5"}, 'model_type to "t5"'),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"is_decoder": True}, "is_decoder"),
        ({"hidden_act": "mish"}, "hidden_act"),
        ({"num_attention_heads": 5}, "a divisor of the hidden size"),
        ({"num_hidden_layers": 1}, "holds encoder.layer.1"),
        ({"num_hidden_layers": 3}, "lacks encoder.layer.2"),
        ({"max_position_embeddings": 10**9}, "max_position_embeddings in .* from 1 to 1048576"),
        ({"vocab_size": 10}, "has 112 tokens, and the model has 10"),
    ],
)
def test_encoders_are_refused_by_name(tmp_path, changes, message):
    with pytest.raises(CheckpointError, match=message):
        Embedder.load(write_embedder(tmp_path, **changes))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("modules.json", {}, "must list a Transformer"),
        ("modules.json", [TRANSFORMER, {"type": "mine.Pooling"}], "mine.Pooling"),
        ("1_Pooling/config.json", {"pooling_mode_weightedmean_tokens": True}, "weightedmean_tok"),
        ("1_Pooling/config.json", {"pooling_mode": "weightedmean"}, "weightedmean"),
        ("1_Pooling/config.json", None, "has no 1_Pooling/config.json"),
        ("2_Dense/config.json", DENSE | {"in_features": 5}, "in_features"),
        ("2_Dense/config.json", DENSE | {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", DENSE | {"activation_function": "mine.Step"}, "mine.Step"),
        ("2_Dense/model.safetensors", None, "never opens a pickle"),
        ("sentence_bert_config.json", {"max_seq_length": 2}, "no room"),
        ("config_sentence_transformers.json", {"model_type": "CrossEncoder"}, "Reranker.load"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("config_sentence_transformers.json", {"default_prompt_name": "x"}, "default_prompt_name"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "truncation_side"),
        ("tokenizer.json", None, "has no tokenizer.json"),
    ],
)
def test_modules_are_refused_by_name(tmp_path, name, content, message):
    write_modules(write_embedder(tmp_path), {}, DENSE)
    (tmp_path / name).unlink() if content is None else write_json(tmp_path / name, content)
    with pytest.raises(CheckpointError, match=message):
        Embedder.load(tmp_path)
