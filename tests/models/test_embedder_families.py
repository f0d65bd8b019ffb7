"""Every family and module, and a published model, against sentence-transformers in float64."""

import numpy as np
import pytest
import transformers
from embedders import (
    CONFIG,
    MINILM,
    MODERNBERT,
    WIDTH,
    cosines,
    random_texts,
    save_random,
    write_embedder,
    write_json,
    write_modules,
)
from language_models import byte_tokenizer
from numpy.testing import assert_allclose, assert_array_equal
from sentence_transformers import SentenceTransformer
from tokenizers import processors

import halftile as ht
from halftile.models import CheckpointError, Embedder, LanguageModel

TEXTS = ["", "a [PAD] in It", "café a中b", *random_texts([1, 14, 15, 30, 31, 63, 130, 400])]
SIZES = {key: value for key, value in CONFIG.items() if key != "model_type"}
MEAN = {"pooling_mode_mean_tokens": True}
PROMPTS = {"prompts": {"query": "Find: ", "passage": "see"}, "default_prompt_name": "passage"}


def assert_same_vectors(folder, limit=None, *, normalize=None, **options):
    theirs = SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": "float64"})
    theirs.double()
    theirs.max_seq_length = limit or theirs.max_seq_length
    expected = theirs.encode(TEXTS, normalize_embeddings=bool(normalize), **options)
    ours = Embedder.load(folder, dtype=np.float32)
    vectors = ours.encode(TEXTS, normalize=normalize, **options)
    # About a hundred roundings lie on each value's way, and the norms keep their errors relative.
    assert_allclose(vectors, expected, rtol=0, atol=200 * 2**-24 * np.abs(expected).max())
    assert ours.dimension == theirs.get_embedding_dimension()
    assert ours.max_tokens == theirs.max_seq_length
    return expected


@pytest.mark.parametrize("kind", ["AutoModel", "AutoModelForMaskedLM"])
@pytest.mark.parametrize(
    ("family", "settings", "limit"),
    [
        ("bert", {}, None),
        ("bert", {"hidden_act": "relu", "num_attention_heads": 32, "layer_norm_eps": 0.1}, None),
        ("distilbert", {"hidden_dim": 160}, None),
        # Their positions begin at 2, which sentence-transformers' default limit overlooks.
        ("roberta", {"type_vocab_size": 1}, 298),
        ("xlm-roberta", {"hidden_act": "gelu_new"}, 298),
        ("mpnet", {}, 298),
    ],
)
def test_each_family(tmp_path, family, settings, limit, kind):
    save_random(tmp_path, kind, family, settings, "float32" if kind == "AutoModel" else "bfloat16")
    assert_same_vectors(tmp_path, limit)


GQA = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
GEMMA = GQA | {"use_bidirectional_attention": True, "sliding_window": 24}
ROTARY = {
    "modernbert": ("modernbert", MODERNBERT, {"pooling_mode": "cls"}),
    "modernbert-biased": (
        "modernbert",
        MODERNBERT | {"norm_bias": True, "attention_bias": True, "mlp_bias": True},
        MEAN,
    ),
    "nomic": ("nomic_bert", {}, MEAN),
    "qwen3": ("qwen3", GQA, {"pooling_mode_lasttoken": True}),
    "qwen3-joined": ("qwen3", GQA, {"pooling_mode": ["lasttoken", "mean"]}),
    "embeddinggemma": ("gemma3_text", GEMMA | {"sliding_window_pattern": 2}, MEAN),
}


@pytest.mark.parametrize("case", ROTARY)
def test_each_family_with_rotary_positions(tmp_path, case):
    family, settings, pooling = ROTARY[case]
    save_random(tmp_path, "AutoModel", family, settings, "bfloat16")
    write_modules(tmp_path, pooling, model=PROMPTS)
    expected = assert_same_vectors(tmp_path)
    for mode, least in (({}, 0.999), ({"quantize": "int8"}, 0.99)):
        model = Embedder.load(tmp_path, **mode)
        together = model.encode(TEXTS)
        assert cosines(together, expected).min() > least
        with ht.config_context(threads=3):
            assert_array_equal([model.encode(text) for text in TEXTS], together)
    with pytest.raises(CheckpointError, match=r"load it with Embedder\.load"):
        LanguageModel.load(tmp_path)


def test_the_first_config_of_nomic_bert(tmp_path):
    save_random(tmp_path, "AutoModel", "nomic_bert", {}, "float32")
    expected = Embedder.load(tmp_path).encode(TEXTS)
    older = {"n_embd": WIDTH, "n_inner": 160, "n_layer": 2, "n_head": 3, "n_positions": 300}
    older |= {"auto_map": {"AutoModel": "modeling_hf_nomic_bert.NomicBertModel"}}
    older |= {"model_type": "nomic_bert", "vocab_size": CONFIG["vocab_size"], "prenorm": False}
    write_json(tmp_path / "config.json", older)
    assert_array_equal(Embedder.load(tmp_path).encode(TEXTS), expected)
    write_json(tmp_path / "config.json", older | {"moe_every_n_layers": 2})
    with pytest.raises(CheckpointError, match="moe_every_n_layers"):
        Embedder.load(tmp_path)


def test_a_published_modernbert():
    name = "ibm-granite/granite-embedding-small-english-r2"
    texts = ["", "Café, naïve, 東京 and 🙂", "a domesticated carnivorous mammal", "So long. " * 60]
    expected = SentenceTransformer(name, device="cpu").double().encode(texts)
    modes = [{"dtype": "float32"}, {}, {"quantize": "int8"}]
    for mode, least in zip(modes, (0.999999, 0.9999, 0.995), strict=True):
        assert cosines(Embedder.load(name, **mode).encode(texts), expected).min() > least


@pytest.mark.parametrize(
    "pooling",
    [
        {"pooling_mode_cls_token": True},
        {"pooling_mode_max_tokens": True, "pooling_mode_mean_sqrt_len_tokens": True} | MEAN,
        {"pooling_mode": ["mean", "cls", "max"], "include_prompt": False},
    ],
)
def test_pooling(tmp_path, pooling):
    assert_same_vectors(write_modules(write_embedder(tmp_path), pooling, model=PROMPTS))


@pytest.mark.parametrize("activation", ["activation.Tanh", "activation.GELU", "linear.Identity"])
def test_dense_layers(tmp_path, activation):
    first = {"in_features": WIDTH, "out_features": 40}
    second = {"in_features": 40, "out_features": 7, "bias": False}
    second["activation_function"] = f"torch.nn.modules.{activation}"
    write_modules(write_embedder(tmp_path), MEAN, first, "Normalize", second)
    assert_same_vectors(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"prompt_name": "query"},
        {"prompt_name": "document"},
        {"prompt": ""},
        {"prompt": "Some words ", "truncate_dim": 5},
        {"truncate_dim": 50, "normalize": True},
    ],
    ids=str,
)
def test_options_lower_case_and_the_limit(tmp_path, options):
    transformer = {"max_seq_length": 32, "do_lower_case": True}
    model = PROMPTS | {"truncate_dim": 64}
    write_modules(write_embedder(tmp_path), MEAN, "Normalize", transformer=transformer, model=model)
    assert_same_vectors(tmp_path, **options)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"do_lower_case": False},
        {"do_lower_case": True, "strip_accents": False},
        {"do_lower_case": False, "strip_accents": True, "tokenize_chinese_chars": False},
    ],
    ids=str,
)
def test_the_tokenizers_settings_overrule_its_file(tmp_path, settings):
    write_embedder(tmp_path)
    write_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": "BertTokenizer"} | settings)
    assert_same_vectors(tmp_path)


def test_what_sentence_transformers_saves_today(tmp_path):
    dense = {"in_features": WIDTH, "out_features": 40}
    old = write_embedder(tmp_path / "old")
    write_modules(old, MEAN, dense, "Normalize", transformer={"max_seq_length": 20}, model=PROMPTS)
    SentenceTransformer(str(old), device="cpu").save(str(tmp_path / "new"), create_model_card=False)
    assert_same_vectors(tmp_path / "new")


def test_minilm_in_every_mode():
    texts = ["", "Café, naïve, 東京 and 🙂", "a domesticated carnivorous mammal", "So long. " * 300]
    expected = SentenceTransformer(MINILM, device="cpu").double().encode(texts)
    modes = [{}, {"dtype": "bfloat16"}, {"quantize": "int8"}]
    for mode, least in zip(modes, (0.999999, 0.9999, 0.995), strict=True):
        model = Embedder.load(MINILM, **mode)
        assert cosines(model.encode(texts), expected).min() > least
    assert (model.dimension, model.max_tokens) == (384, 256)


def test_robertas_prefix_space_is_the_settings(tmp_path):
    config = transformers.AutoConfig.for_model("roberta", **SIZES | {"vocab_size": 262})
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 259), ("<s>", 258))
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    write_json(tmp_path / "tokenizer_config.json", {"add_prefix_space": True})
    assert_same_vectors(tmp_path, 298)
