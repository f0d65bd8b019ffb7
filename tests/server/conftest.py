import json

import pytest
from embedders import write_embedder, write_reranker
from language_models import TEMPLATE, write_model
from servers import serving

from halftile.models import Embedder, LanguageModel, Reranker

# Enough of Qwen's template for its format of tool calls.
TOOLS_TEMPLATE = (
    "{% if tools %}<|start|>Call {{ tools | map(attribute='function.name') | join }} in "
    "<tool_call></tool_call>{% endif %}{% for m in messages %}{% for c in m.tool_calls %}"
    "<tool_call>{{ c.function.arguments.city }}</tool_call>{% endfor %}{% endfor %}" + TEMPLATE
)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("lm"))
    settings = {"chat_template": TOOLS_TEMPLATE, "eos_token": "<|end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="session")
def lm(folder):
    """A copy of the served model, which gives the answers that requests would get alone."""
    return LanguageModel.load(folder)


@pytest.fixture(scope="session")
def embedder(tmp_path_factory):
    return Embedder.load(write_embedder(tmp_path_factory.mktemp("embedder")))


@pytest.fixture(scope="session")
def reranker(tmp_path_factory):
    return Reranker.load(write_reranker(tmp_path_factory.mktemp("reranker")))


@pytest.fixture(scope="session")
def client(folder, embedder, reranker):
    models = {"lm": LanguageModel.load(folder), "org/embedder": embedder, "reranker": reranker}
    with serving(models) as client:
        yield client
