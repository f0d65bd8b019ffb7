"""A checkpoint's tokenizer gives transformers' tokens, whatever its other files change."""

import pytest
from embedders import write_embedder, write_json
from language_models import change_tensors, sentencepiece_tokenizer, write_model
from numpy.testing import assert_array_equal
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer

from halftile.models import Embedder, LanguageModel
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.tokenizer import load_tokenizer

TEXT = "a <x> b<y>c <z> <|start|> d"
CONFIG, MAP = "tokenizer_config.json", "special_tokens_map.json"
DECODER = {
    "1000": {"content": "<y>", "special": True, "normalized": False},
    "999": {"content": "<x>", "lstrip": True, "rstrip": True, "special": False},
}


@pytest.mark.parametrize(
    "files",
    [
        {CONFIG: {"added_tokens_decoder": DECODER}},
        {CONFIG: {"added_tokens_decoder": DECODER, "pad_token": "<x>", "bos_token": "<z>"}},
        {CONFIG: {"added_tokens_decoder": {"257": {"content": "<|start|>", "lstrip": True}}}},
        {CONFIG: {"added_tokens_decoder": {}}, MAP: {"pad_token": "<x>"}},
        {CONFIG: {"additional_special_tokens": ["<z>", "<x>"], "image_token": "<y>"}},
        {CONFIG: {"extra_special_tokens": {"image_token": "<y>"}, "pad_token": "<z>"}},
        {CONFIG: {"pad_token": "<y>"}, MAP: {"pad_token": {"content": "<x>", "lstrip": True}}},
        {CONFIG: {}, MAP: {"additional_special_tokens": ["<z>"]}},
        {CONFIG: {"pad_token": "<y>"}, "added_tokens.json": {"<y>": 259, "<x>": 258}},
    ],
)
def test_a_language_model_has_transformers_tokens(tmp_path, files):
    write_model(tmp_path)
    for name, content in files.items():
        kind = {"tokenizer_class": "PreTrainedTokenizerFast"} if name == CONFIG else {}
        write_json(tmp_path / name, content | kind)
    ours, theirs = LanguageModel.load(tmp_path).tokenizer, AutoTokenizer.from_pretrained(tmp_path)
    tokens = theirs.encode(TEXT)
    assert ours.encode(TEXT).ids == tokens
    assert ours.decode(tokens) == theirs.decode(tokens, skip_special_tokens=True)


def test_an_embedder_has_them_if_its_model_does(tmp_path):
    def grow(tensors):
        name = "embeddings.word_embeddings.weight"
        tensors[name] = tensors[name][[*range(112), 5, 6]]  # the rows of "a" and "b"

    settings = {"added_tokens_decoder": DECODER}
    write_json(write_embedder(tmp_path) / CONFIG, settings)
    with pytest.raises(ValueError, match="position 1 has the token <x>, which the model lacks"):
        Embedder.load(tmp_path).encode(["c", "c <x>"])
    write_json(write_embedder(tmp_path, vocab_size=114) / CONFIG, settings)
    change_tensors(tmp_path, grow)
    model = Embedder.load(tmp_path)
    assert_array_equal(model.encode("c <x> <y>"), model.encode("c a b"))


def assert_transformers_tokens(folder, tokenizer, model_type, settings, texts):
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "config.json", {"model_type": model_type})
    write_json(folder / CONFIG, settings)
    ours, theirs = load_tokenizer(Checkpoint(folder)), AutoTokenizer.from_pretrained(folder)
    for text in texts:
        tokens = theirs.encode(text, add_special_tokens=False)
        assert ours.encode(text, add_special_tokens=False).ids == tokens, text


@pytest.mark.parametrize("settings", [{}, {"tokenizer_class": "XLMRobertaTokenizer"}])
def test_xlm_roberta_splits_on_white_space_first(tmp_path, settings):
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    pieces = [(piece, -1.0) for piece in [*special, "▁", "▁Hello", "▁world"]]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=3))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(Regex(r"\s+"), " ")])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.add_special_tokens(special)
    texts = ["Hello world\n", " Hello  world ", "Hello </s> world", " "]
    assert_transformers_tokens(tmp_path, tokenizer, "xlm-roberta", settings, texts)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", {"legacy": False}),
        ("llama", {"legacy": True}),
        ("llama", {}),
        ("llama", {"add_prefix_space": False}),
        ("mistral", {"legacy": False}),
        ("phi3", {"legacy": False}),
    ],
)
def test_llama_adds_a_space_where_transformers_does(tmp_path, model_type, settings, normalized):
    tokenizer = sentencepiece_tokenizer()
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), tokenizer.normalizer])
    special = [AddedToken(text, normalized=normalized) for text in ("<unk>", "<s>", "</s>")]
    tokenizer.add_special_tokens(special)
    settings = settings | {"tokenizer_class": "LlamaTokenizer"}
    texts = ["a b</s>\nab", " a", "<s>a </s> b"]
    assert_transformers_tokens(tmp_path, tokenizer, model_type, settings, texts)
