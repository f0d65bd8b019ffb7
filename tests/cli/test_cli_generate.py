"""halftile generate, and its benchmark."""

import io
import re

import pytest
from language_models import write_model

from halftile.cli import main
from halftile.models import LanguageModel


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def model(folder):
    return LanguageModel.load(folder)


def test_the_answer_goes_to_standard_output_and_its_speed_to_standard_error(folder, model, capsys):
    options = "-n 40 --min-new-tokens 40 --temperature 2 --top-k 50 --seed 7 --system Shh"
    assert main(["generate", str(folder), "Héllo", *options.split()]) == 0
    expected = model.generate(
        [{"role": "system", "content": "Shh"}, user("Héllo")],
        max_new_tokens=40,
        min_new_tokens=40,
        temperature=2,
        top_k=50,
        seed=7,
    )
    printed = capsys.readouterr()
    assert printed.out == expected.text + "\n"
    assert re.fullmatch(r"40 tokens, cut off .* [\d.,]+ tokens a second\n", printed.err)


def test_a_raw_prompt_can_come_from_standard_input(folder, model, command, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("Café\n".encode("utf-8-sig"))))
    assert command("generate --raw", folder) == model.generate("Café\n").text + "\n"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([""], "the prompt is empty"),
        (["a" * 800], "context holds 700"),
        (["a", "--top-p", "2"], "top_p must be"),
        (["a\udcff"], "not valid Unicode"),
    ],
)
def test_bad_input_is_one_line(folder, refusal, args, message):
    assert message in refusal("generate", folder, *args)


def test_a_missing_model_is_one_line(tmp_path, refusal):
    assert "has no config.json" in refusal("generate", tmp_path, "a")


def test_the_benchmark_runs(folder, bench):
    output, document = bench("generate", folder, "--contenders", "halftile", "halftile-plain")
    assert "Chat: halftile vs halftile, speculate=False" in output
    assert {row["suite"] for row in document["results"]} >= {"divergence", "prompt", "start"}
