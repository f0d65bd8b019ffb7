"""Constraints, reasoning and calls of tools."""

import json
import re
from typing import Literal

import jsonschema
import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from language_models import (
    END,
    byte_tokenizer,
    load_chat_model,
    make_draft,
    sentencepiece_tokenizer,
    write_model,
)

from halftile.models import LanguageModel, ToolCall
from halftile.models.generation.formats import REASONING_FORMATS, TOOL_FORMATS
from halftile.models.generation.reply import Reasoning, Reply, Tools
from halftile.models.generation.streaming import TextStream

SCHEMA = {
    "type": "object",
    "properties": {
        "label": {"enum": ["good", "bad", "東"]},
        "n": {"type": "integer", "minimum": -5, "maximum": 120},
        "tags": {"type": "array", "items": {"type": "string", "maxLength": 3}, "maxItems": 2},
    },
    "required": ["label", "n", "tags"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": "rate", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "wait"}},
]
CHAT = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_draft(LanguageModel.load(write_model(tmp_path_factory.mktemp("model"))))


def samples(model, prompt="a", **options):
    """Several answers, each of which is the same with and without speculation."""
    for seed in range(6):
        options |= {"temperature": seed % 3, "top_k": 5 * (seed > 3), "seed": seed}
        result = model.generate(prompt, **options)
        assert result == model.generate(prompt, speculate=False, **options)
        yield result


def test_an_answer_fits_its_schema(model):
    for result in samples(model, schema=SCHEMA, logprobs=1):
        assert result.finish_reason == "stop"
        jsonschema.validate(json.loads(result.text), SCHEMA)


def test_a_schema_may_be_a_pydantic_model(model):
    class Part(pydantic.BaseModel, extra="forbid"):
        size: Literal["s", "m"]

    class Order(pydantic.BaseModel, extra="forbid"):
        part: Part
        paid: bool

    assert Order.model_validate_json(model.generate("a", schema=Order).text).part.size in "sm"


def test_an_answer_matches_its_regex(model):
    pattern = r"[a-c]{2,5}/é?[0-9]{1,3}\uFFFD"
    assert all(re.fullmatch(pattern, result.text) for result in samples(model, regex=pattern))


@pytest.mark.parametrize("choices", [["a", "ab", "", 'q"\\\n🙂\x7f'], ["<|start|>x"]])
def test_an_answer_is_one_of_its_choices(model, choices):
    assert {result.text for result in samples(model, choices=choices)} <= set(choices)


def test_a_constraint_keeps_a_leading_space_and_needs_no_end_token(tmp_path):
    model = load_chat_model(tmp_path, "", sentencepiece_tokenizer(), ends=False)
    result = model.generate("b", choices=[" ab", " a é"])
    assert (result.text in (" ab", " a é"), result.finish_reason) == (True, "stop")


def test_greedy_takes_the_largest_allowed_logit(model):
    tokens, digits = [1, 2], model.tokenize("0123456789")
    for _ in range(8):
        tokens.append(digits[np.argmax(model.logits(tokens)[-1, digits])])
    assert model.generate([1, 2], regex="[0-9]{8}").tokens == tokens[2:]


def test_an_answer_that_is_cut_short_says_so(model):
    assert model.generate("a", schema=SCHEMA, max_new_tokens=5).finish_reason == "length"


def test_the_checkpoints_stop_strings_do_not_apply(tmp_path):
    (write_model(tmp_path) / "generation_config.json").write_text('{"stop_strings": "b"}')
    assert LanguageModel.load(tmp_path).generate("a", choices=["abc"]).text == "abc"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": {"type": "array", "uniqueItems": True}}, "cannot be enforced.*uniqueItems"),
        ({"schema": {"not": {"type": "null"}, "x-guidance": {"lenient": True}}}, "cannot be enf"),
        ({"schema": {"type": "integer", "minimum": 3, "maximum": 2}}, "Unsatisfiable"),
        ({"schema": {"$ref": "other.json"}}, "cannot be enforced"),
        ({"schema": {"const": float("nan")}}, "schema is not JSON"),
        ({"regex": "(?=a)"}, "cannot be enforced"),
        ({"choices": []}, "choices is empty"),
        ({"choices": ["a"], "regex": "a"}, "only one of"),
        ({"choices": ["a"], "stop": "b"}, "stop cannot be used with choices"),
        ({"regex": "a", "min_new_tokens": 2}, "min_new_tokens cannot be used with regex"),
        ({"tools": TOOLS}, "takes no tools"),
        ({"tools": TOOLS, "tool_choice": {"name": "x"}}, "not one of the tools"),
        ({"tool_choice": "required"}, "there are no tools"),
    ],
)
def test_what_cannot_be_kept_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.submit(CHAT, **options)


GEMMA, FUNCTION_GEMMA, QWEN, LLAMA = TOOL_FORMATS
THINK = REASONING_FORMATS[0]


def tokenizer_for(form):
    tokenizer = byte_tokenizer()
    (tokenizer.add_tokens if form is QWEN else tokenizer.add_special_tokens)(form.markers)
    tokenizer.add_tokens([THINK.start, THINK.end])
    return tokenizer


@pytest.fixture(scope="module", params=TOOL_FORMATS, ids=lambda form: form.sign)
def caller(request, tmp_path_factory):
    template = (
        "{# " + request.param.sign + " </think> #}{{ tools | map(attribute='type') | join "
        "if tools }}{{ messages[0].content }}<|start|>{% if opened %}<think>\n{% endif %}"
    )
    return load_chat_model(tmp_path_factory.mktemp("tools"), template, tokenizer_for(request.param))


def test_a_required_call_fits_its_tool(caller):
    for result in samples(caller, CHAT, tools=TOOLS, tool_choice=TOOLS[0]):
        assert (result.text, result.finish_reason) == ("", "tool_calls")
        (call,) = result.tool_calls
        assert call.name == "rate"
        jsonschema.validate(call.arguments, SCHEMA)
    bias = {caller.tokenize("w")[0]: 100}
    result = caller.generate(CHAT, tools=TOOLS, tool_choice="required", logit_bias=bias)
    assert result.tool_calls == [ToolCall("wait", {})]


def test_a_constraint_waits_for_the_reasoning_that_the_prompt_opens(caller):
    x, end = caller.tokenize("x</think>")
    options = {"logit_bias": {x: 1e3, end: 500, END: 2e3}, "frequency_penalty": 200}
    options |= {"choices": ["yes"], "template_options": {"opened": True}}
    result = caller.generate(CHAT, **options)
    assert (result.reasoning, result.text, result.finish_reason) == ("xxx", "yes", "stop")
    assert "".join(caller.stream(CHAT, **options)) == "yes"


def reply_to(form, text):
    """What a model's text comes to, when it arrives a token at a time."""
    tokenizer = tokenizer_for(form)
    reasoning = Reasoning(THINK, *tokenizer.encode("<think></think>").ids, is_open=False)
    reply = Reply(TextStream(tokenizer, [], ()), reasoning, Tools(form, ["f", "g"]))
    pieces = [*map(reply.add, tokenizer.encode(text).ids), reply.finish()]
    return *map("".join, zip(*pieces, strict=True)), reply.tool_calls


F, G = ToolCall("f", {"a": "x, }", "b": [1.5, {"c": True}]}), ToolCall("g", {})
JSON = json.dumps(F.arguments)


@pytest.mark.parametrize(
    ("form", "written", "expected"),
    [
        (QWEN, "<think>\nhm\n\nso\n</think>\n\n Yes \n", (" Yes \n", "hm\n\nso", [])),
        (QWEN, "<think>\ncut <tool_call>", ("", "cut <tool_call>", [])),
        (
            QWEN,
            f'Look.\n<tool_call>\n{{"name": "f", "arguments": {JSON}}}\n</tool_call>\n'
            '<tool_call>\n{"name": "g", "arguments": {}}\n</tool_call>',
            ("Look.", "", [F, G]),
        ),
        (LLAMA, f'{{"name": "f", "parameters": {JSON}}}', ("", "", [F])),
        (
            LLAMA,
            '{"name": "g", "parameters": {}}; {"name": "g", "parameters": {}}',
            ("", "", [G, G]),
        ),
        (
            GEMMA,
            '<|tool_call>call:f{a:<|"|>x, }<|"|>,b:[1.5,{c:true}]}<tool_call|>',
            ("", "", [F]),
        ),
        (FUNCTION_GEMMA, "Hm<start_function_call>call:g{}<end_function_call>", ("Hm", "", [G])),
    ],
)
def test_reasoning_and_calls_are_set_apart(form, written, expected):
    assert reply_to(form, written) == expected


PIECES = ["<tool_call>", "</tool_call>", "<tool", '{"name": "h", "arguments": {}}', "{", " ", "a"]


@given(st.sampled_from(TOOL_FORMATS), st.lists(st.sampled_from(PIECES)).map("".join))
def test_what_is_no_call_stays_text(form, written):
    assert reply_to(form, written) == (written, "", [])
