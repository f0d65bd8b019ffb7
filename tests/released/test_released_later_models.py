"""Language models and embedders, from Python and from the command line."""

import io
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from embedders import WIDTH, cosines, write_embedder, write_json, write_modules
from language_models import CONTEXT, END, TEMPLATE, VOCABULARY, write_model
from numpy.testing import assert_allclose, assert_array_equal

import halftile as ht
from halftile.cli import main
from halftile.models import CheckpointError, Embedder, Generation, LanguageModel

CHAT = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]
TEXTS = ["a cat", "", "Dogs bark"]
SAMPLING = {"temperature": 2, "top_k": 40, "top_p": 0.9, "repetition_penalty": 1.5, "seed": 1}
MODES = [{"dtype": np.float32}, {"dtype": ht.bfloat16}, {"quantize": "int8"}]


def flags(options):
    pairs = ((key.replace("_", "-"), getattr(v, "__name__", v)) for key, v in options.items())
    return " ".join(f"--{key} '{value}'" for key, value in pairs)


@pytest.fixture(autouse=True)
def checkpoints(command):
    write_model(Path("lm"), np.float32)
    settings = {"transformer": {"max_seq_length": 20}, "model": {"prompts": {"query": "q: "}}}
    Path("bert").mkdir()
    write_modules(write_embedder(Path("bert")), {"pooling_mode": "mean"}, "Normalize", **settings)


def test_generation():
    lm = LanguageModel.load(name_or_folder="lm", dtype=None, quantize=None, revision=None)
    assert (lm.context_length, lm.chat_template) == (CONTEXT, TEMPLATE)
    prompt = lm.tokenize(prompt=CHAT)
    assert lm.tokenizer.decode(prompt) == "system: Be briefuser: Hiassistant: "
    answer = lm.generate(prompt=CHAT, max_new_tokens=9, speculate=False)
    assert isinstance(answer, Generation)
    whole_characters = lm.tokenizer.decode(answer.tokens).rstrip("\ufffd")
    assert (answer.finish_reason, answer.text.rstrip("\ufffd")) == ("length", whole_characters)
    logits = lm.logits(tokens=prompt + answer.tokens)
    assert (logits.shape, logits.dtype) == ((len(prompt) + 9, VOCABULARY), np.float32)
    assert logits[-10:-1].argmax(1).tolist() == answer.tokens
    for narrow in {"top_k": 1}, {"top_p": 1e-6}:
        assert lm.generate(prompt, max_new_tokens=9, temperature=5, **narrow) == answer
    assert lm.generate(prompt, max_new_tokens=9, repetition_penalty=9) != answer

    options = SAMPLING | {"max_new_tokens": 30, "min_new_tokens": 30, "speculate": True}
    first, second = lm.generate_batch(prompts=["Once", CHAT], **options)
    assert first == lm.generate("Once", **options) != lm.generate("Once", **options | {"seed": 2})
    assert "".join(lm.stream(prompt=CHAT, **options)) == second.text
    letter = next(each for each in first.text[3:] if each.isascii())
    for stop in letter, ["never", letter]:
        cut = lm.generate("Once", stop=stop, **options)
        assert (cut.text, cut.finish_reason) == (first.text.partition(letter)[0], "stop")

    write_json(Path("lm/generation_config.json"), {"eos_token_id": [END, answer.tokens[0]]})
    Path("lm/tokenizer.json").unlink()
    bare = LanguageModel.load("lm")
    ended = bare.generate(prompt)
    assert (bare.tokenizer, ended.text, ended.tokens) == (None, "", answer.tokens[:1])
    assert len(bare.generate(prompt, min_new_tokens=4, max_new_tokens=4).tokens) == 4
    for bad in [], [VOCABULARY], [0] * (CONTEXT + 1):
        with pytest.raises(ValueError):  # noqa: PT011
            lm.generate(bad)


def test_embedding():
    model = Embedder.load(name_or_folder="bert", dtype=None, quantize=None, revision=None)
    vectors, raw = model.encode(texts=TEXTS), model.encode(iter(TEXTS), normalize=False)
    assert (model.dimension, model.max_tokens, model.encode([]).shape) == (WIDTH, 20, (0, WIDTH))
    assert_array_equal(model.encode(TEXTS[2]), vectors[2].astype(np.float32), strict=True)
    assert_allclose(vectors, raw / np.linalg.norm(raw, axis=1, keepdims=True), atol=1e-6)
    assert not np.allclose(vectors, raw)
    assert_array_equal(model.encode(TEXTS, truncate_dim=8), vectors[:, :8])
    assert_allclose(np.linalg.norm(model.encode("a", truncate_dim=8, normalize=True)), 1, 1e-6)
    for prompt in {"prompt": "q: "}, {"prompt_name": "query"}:
        assert_array_equal(model.encode("a cat", **prompt), model.encode("q: a cat"))
    with ht.profile() as profile:
        assert_array_equal(*model.encode(["a " * 18, "a " * 50]))
    assert sum(call.counts["cut_texts"] for call in profile.calls) == 1


@pytest.mark.parametrize("mode", MODES, ids=flags)
def test_precisions_and_commands(command, capsys, mode):
    lm, embedder = LanguageModel.load("lm", **mode), Embedder.load("bert", **mode)
    exact, tokens = (LanguageModel.load("lm"), Embedder.load("bert")), lm.tokenize(CHAT)
    assert cosines(lm.logits(tokens), exact[0].logits(tokens)).min() > 0.98
    assert cosines(embedder.encode(TEXTS), exact[1].encode(TEXTS)).min() > 0.99
    for ours, whole in zip((lm, embedder), exact, strict=True):
        assert (ours.nbytes < whole.nbytes) == (mode != MODES[0])

    options = SAMPLING | {"max_new_tokens": 30, "min_new_tokens": 5, "stop": "e"}
    for way, prompt in ("--system 'Be brief'", CHAT), ("--raw --no-speculate", "Hi"):
        assert main(shlex.split(f"generate lm Hi {way} {flags(options | mode)}")) == 0
        assert capsys.readouterr().out.strip() == lm.generate(prompt, **options).text.strip()
    Path("a.txt").write_text("\n".join(TEXTS))
    options = {"prompt_name": "query", "truncate_dim": 8}
    command(f"embed a.txt --model bert --normalize {flags(options | mode)} -o a.npy")
    expected = embedder.encode(TEXTS, normalize=True, **options)
    assert_array_equal(np.load("a.npy"), expected, strict=True)


def test_tables_of_texts_and_standard_input(command, capsys, monkeypatch):
    Path("a.csv").write_text("id,body,note\nA,a cat,x\nB,Dogs,y\nC,a cat,z\n")
    command("embed a.csv --model bert --text-column body --id-column id --carry note -o a.parquet")
    assert set(pq.read_schema("a.parquet").names) == {"id", "body", "note", "embedding"}
    assert command("pairs a.parquet --radius 0")[1:] == [["0", "A", "2", "C", "0.0"]]
    expected = Embedder.load("bert").encode(["a cat"], prompt="b ", normalize=False)
    for name, content, option in [
        ("b.jsonl", '{"n": 1, "text": "a cat"}', ""),
        ("b.csv", "body\na cat", "--header"),
        ("b.tsv", "a cat", "--no-header"),
    ]:
        Path(name).write_text(content)
        command(f"embed {name} --model bert --prompt 'b ' --no-normalize {option} --output b.npy")
        assert_array_equal(np.load("b.npy"), expected)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Hi")))
    assert main(["generate", "lm", "-n", "9"]) == 0
    answer = LanguageModel.load("lm").generate(CHAT[1:], max_new_tokens=9)
    assert capsys.readouterr().out.strip() == answer.text.strip()


@pytest.mark.parametrize(("kind", "folder"), [(LanguageModel, "bert"), (Embedder, "lm")])
def test_another_architecture_is_refused(kind, folder):
    assert issubclass(CheckpointError, ValueError)
    with pytest.raises(CheckpointError):
        kind.load(folder)


def test_a_revision_loads_from_the_hubs_cache(tmp_path):
    for name in "lm", "bert":
        cached, commit = Path(f"hub/models--some--{name}"), "a" * 40
        shutil.copytree(name, cached / "snapshots" / commit)
        files = (path.relative_to(name).as_posix() for path in Path(name).rglob("*.*"))
        listed = {file: {"size": 1, "blob_id": commit} for file in files}
        write_json(cached / f"trees/{commit}.json", {"format_version": 1, "files": listed})
        (cached / "refs").mkdir()
        (cached / "refs/v1").write_text(commit)
    Path("a.txt").write_text("a cat")
    program = """
from halftile.cli import main
from halftile.models import Embedder, LanguageModel
assert LanguageModel.load("some/lm", revision="v1").generate("Hi", max_new_tokens=1).tokens
assert Embedder.load("some/bert", revision="v1").max_tokens == 20
assert main("generate some/lm Hi -n 1 --revision v1".split()) == 0
assert main("embed a.txt --model some/bert --revision v1 -o a.npy".split()) == 0
"""
    variables = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub")}
    variables |= {"HF_HUB_OFFLINE": "1", "TOKENIZERS_PARALLELISM": "false"}
    subprocess.run([sys.executable, "-c", program], env=os.environ | variables, check=True)
    assert_array_equal(np.load("a.npy"), Embedder.load("bert").encode(["a cat"]))
