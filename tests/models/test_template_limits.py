"""A chat template cannot run for ever or fill the memory, and a long chat still renders."""

import json
from pathlib import Path

import pytest
from language_models import load_chat_model
from processes import address_space, linux_only, run_isolated

from halftile.models import CheckpointError, LanguageModel

LOOP = "{% for i in range(99999) %}"
DOUBLING = "{% set n = namespace(s='ab') %}{% for i in range(99) %}{% set n.s = X %}{% endfor %}"
ENDLESS = [
    LOOP * 2 + "{% endfor %}" * 2,
    LOOP + "{{ 'a' * 9999 }}{% endfor %}",
    "{% set s = 'a' * 9999 %}{% set t %}" + LOOP + "{{ s }}{% endfor %}{% endset %}",
    *(DOUBLING.replace("X", x) for x in ("n.s ~ n.s", "n.s + n.s", "n.s.replace('a', n.s * 9)")),
    "{% set a = ['a' * 9999] * 999 %}{{ [a, a, a] }}",
    "{{ 'a' * 10**12 }}",
    "{{ 9 ** (9 ** 12) }}",
    "{{ 'a' | center(10**12) }}",
    "{{ 'a'.ljust(10**12) }}",
    "{{ '%999999999999d' % 1 }}",
    "{{ '{:999999999999}'.format(1) }}",
    "{{ range(99999) | join('a' * 99999) }}",
]


def refuse_endless_templates(folder):
    for template in ENDLESS:
        Path(folder, "chat_template.jinja").write_text(template)
        model = LanguageModel.load(folder)
        with address_space(2**30), pytest.raises(CheckpointError, match="which is the limit"):
            model.tokenize([{"role": "user", "content": "a"}])


@linux_only
def test_an_endless_template_is_refused(tmp_path):
    load_chat_model(tmp_path, "")
    run_isolated(refuse_endless_templates, str(tmp_path))


def test_a_long_chat_is_within_the_limits(tmp_path):
    template = (
        "{% for m in messages %}{% for later in messages[loop.index:] %}{% endfor %}"
        "{{ '<|start|>' + m.role + (m.content.strip() | tojson) }}{% endfor %}"
    )
    load_chat_model(tmp_path, template)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 10**5}))
    assert (
        LanguageModel.load(tmp_path)
        .tokenize([{"role": "user", "content": "a" * 20}] * 2000)
        .count(257)
        == 2000
    )
