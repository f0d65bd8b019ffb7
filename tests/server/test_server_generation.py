"""Chats and completions through OpenAI's own client, against the library's answers."""

import json
from typing import Literal

import numpy as np
import openai
import pydantic
import pytest
from language_models import TEMPLATE, write_model
from servers import serving, user
from tokenizers import Tokenizer

from halftile.models import LanguageModel

# OpenAI has retired its own completions, and its client says so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated$")

CHAT = user("Héllo")
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {
            "type": "object",
            "properties": {"city": {"enum": ["Oslo", "Lima"]}},
            "required": ["city"],
            "additionalProperties": False,
        },
    },
}


def chat(client, messages=CHAT, **fields):
    return client.openai.chat.completions.create(model="lm", messages=messages, **fields)


def complete(client, prompt, **fields):
    return client.openai.completions.create(model="lm", prompt=prompt, **fields)


def streamed_chat(client, **fields):
    """The answer as the client puts it together from a stream."""
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in chat(client, stream=True, stream_options={"include_usage": True}, **fields):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def log_softmax(logits):
    logits = logits.astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


both_ways = pytest.mark.parametrize("ask", [chat, streamed_chat])


def test_the_models_are_listed(client):
    assert [m.id for m in client.openai.models.list()] == ["lm", "org/embedder", "reranker"]
    assert client.openai.models.retrieve("org/embedder").id == "org/embedder"
    assert client.ask("GET", "/health").json == {"status": "ok"}


@both_ways
def test_n_answers_are_those_of_consecutive_seeds(client, lm, ask):
    shared = {"temperature": 1.5, "top_p": 0.9, "presence_penalty": 0.5, "frequency_penalty": 0.25}
    extra = {"top_k": 40, "min_p": 0.01, "repetition_penalty": 1.1}
    reply = ask(
        client, n=3, seed=7, max_tokens=30, logit_bias={"70": 3}, extra_body=extra, **shared
    )
    options = shared | extra | {"max_new_tokens": 30, "logit_bias": {70: 3}}
    expected = [lm.generate(CHAT, seed=seed, **options) for seed in (7, 8, 9)]
    assert [(c.index, c.message.content, c.finish_reason) for c in reply.choices] == [
        (i, e.text, e.finish_reason) for i, e in enumerate(expected)
    ]
    read, written = len(lm.tokenize(CHAT)), sum(len(e.tokens) for e in expected)
    usage = reply.usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (read, written)
    assert usage.total_tokens == read + written


@both_ways
def test_an_answer_ends_before_a_stop_string(client, lm, ask):
    whole = lm.generate(CHAT, max_new_tokens=60, temperature=2, seed=1).text
    stop = whole[20:22]
    (choice,) = ask(client, stop=stop, max_completion_tokens=60, temperature=2, seed=1).choices
    assert (choice.message.content, choice.finish_reason) == (whole.partition(stop)[0], "stop")


def test_without_max_tokens_a_chat_may_fill_the_context_and_a_completion_has_16(client):
    endless = {"logit_bias": {"256": -100}}
    assert chat(client, user("a" * 400), **endless).usage.total_tokens >= 700
    assert complete(client, "a", **endless).usage.completion_tokens == 16


@both_ways
def test_a_chat_has_the_logprobs_of_the_logits(client, lm, ask):
    (choice,) = ask(client, max_tokens=9, logprobs=True, top_logprobs=3).choices
    prompt, tokens = lm.tokenize(CHAT), lm.generate(CHAT, max_new_tokens=9).tokens
    exact = log_softmax(lm.logits(prompt + tokens))[len(prompt) - 1 : -1]
    for entry, token, row in zip(choice.logprobs.content, tokens, exact, strict=True):
        assert bytes(entry.bytes) == lm.token_bytes(token)
        assert entry.logprob == pytest.approx(row[token], abs=1e-5)  # float32's rounding at 10
        top = [alternative.logprob for alternative in entry.top_logprobs]
        assert top == pytest.approx(np.sort(row)[:-4:-1], abs=1e-5)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("new", [0, 3])
def test_echo_gives_the_prompt_with_its_logprobs(client, lm, stream, new):
    letter = str(lm.tokenize("z")[0])
    fields = {"echo": True, "logprobs": 1, "max_tokens": new, "logit_bias": {letter: 100}}
    reply = complete(client, "aéb", stream=stream, **fields)
    choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    assert "".join(choice.text for choice in choices) == "aéb" + "z" * new
    assert choices[-1].finish_reason == "length"

    def column(name):
        return [cell for choice in choices for cell in getattr(choice.logprobs, name)]

    assert column("tokens") == ["a", r"bytes:\xc3", r"bytes:\xa9", "b", *"z" * new]
    assert column("text_offset") == [0, 1, 1, 2, 3, 4, 5][: 4 + new]
    tokens = lm.tokenize("aéb" + "z" * new)
    exact = log_softmax(lm.logits(tokens))[:-1]
    first, *rest = column("token_logprobs")
    assert first is None
    assert rest == pytest.approx(exact[np.arange(len(exact)), tokens[1:]], abs=1e-5)
    best = [max(top.values()) for top in column("top_logprobs")[1:]]
    assert best == pytest.approx(exact.max(axis=1), abs=1e-5)


@pytest.mark.parametrize(
    ("prompt", "prompts"),
    [([5, 6], [[5, 6]]), (["ab", "c"], ["ab", "c"]), ([[5], [6, 7]], [[5], [6, 7]])],
)
def test_a_completion_takes_each_form_of_prompt(client, lm, prompt, prompts):
    reply = complete(client, prompt, n=2, seed=-1, temperature=1)
    options = {"max_new_tokens": 16, "temperature": 1}
    expected = [lm.generate(p, seed=s, **options).text for p in prompts for s in (2**64 - 1, 0)]
    assert [choice.text for choice in reply.choices] == expected


def test_an_answer_fits_its_response_format(client, lm):
    class Verdict(pydantic.BaseModel):
        label: Literal["spam", "ham"]
        sure: bool

    reply = client.openai.chat.completions.parse(model="lm", messages=CHAT, response_format=Verdict)
    assert isinstance(reply.choices[0].message.parsed, Verdict)
    (choice,) = chat(client, response_format={"type": "json_object"}, max_tokens=20).choices
    assert (
        choice.message.content
        == lm.generate(CHAT, schema={"type": "object"}, max_new_tokens=20).text
    )
    assert complete(client, "a", extra_body={"choices": ["x", "y"]}).choices[0].text in "xy"
    assert complete(client, "a", extra_body={"regex": "[0-9]{3}"}).choices[0].text.isdecimal()


@both_ways
def test_a_tool_is_called_and_its_result_goes_back(client, lm, ask):
    named = {"type": "function", "function": {"name": "weather"}}
    (choice,) = ask(client, tools=[WEATHER], tool_choice=named).choices
    (call,) = choice.message.tool_calls
    arguments = json.loads(call.function.arguments)
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert arguments in ({"city": "Oslo"}, {"city": "Lima"})

    result = {"role": "tool", "tool_call_id": call.id, "content": "12"}
    reply = chat(
        client, [*CHAT, choice.message.model_dump(), result], tools=[WEATHER], max_tokens=9
    )
    function = {"name": "weather", "arguments": arguments}
    past = {"role": "assistant", "content": "", "tool_calls": [{"function": function}]}
    expected = lm.generate([*CHAT, past, result], tools=[WEATHER], max_new_tokens=9)
    assert reply.choices[0].message.content == expected.text


@both_ways
def test_reasoning_comes_apart_from_the_answer(tmp_path, ask):
    tokenizer = write_model(tmp_path) / "tokenizer.json"
    # Two bytes that UTF-8 does not use give up their tokens.
    text = tokenizer.read_text("utf-8").replace('"þ"', '"<think>"').replace('"ÿ"', '"</think>"')
    thinking = Tokenizer.from_str(text)
    thinking.add_tokens(["<think>", "</think>"])
    thinking.save(str(tokenizer))
    switch = "{{ '<think>' if enable_thinking else '<think></think>' }}"
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE + switch)

    lm, options = LanguageModel.load(tmp_path), {"enable_thinking": True}
    with serving({"lm": lm}) as client:
        (choice,) = ask(client, max_tokens=12, extra_body={"chat_template_kwargs": options}).choices
    expected = lm.generate(CHAT, max_new_tokens=12, template_options=options)
    assert choice.message.reasoning_content == expected.reasoning != ""
    assert choice.message.content == expected.text


def test_messages_may_have_parts_and_a_developer(client, lm):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    reply = chat(client, [{"role": "developer", "content": "c"}, *user(parts)], max_tokens=9)
    expected = lm.generate([{"role": "system", "content": "c"}, *user("ab")], max_new_tokens=9)
    assert reply.choices[0].message.content == expected.text


def test_options_that_are_left_out_come_from_the_checkpoint(tmp_path, lm):
    options = {"temperature": 3.0, "top_k": 5, "repetition_penalty": 1.5}
    config = write_model(tmp_path) / "generation_config.json"
    config.write_text(json.dumps({"do_sample": True, **options}))
    with serving({"lm": LanguageModel.load(tmp_path)}) as client:
        for given in ({}, {"temperature": 0.5}):
            expected = lm.generate("a", max_new_tokens=16, seed=3, **options | given)
            assert complete(client, "a", seed=3, **given).choices[0].text == expected.text


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"audio": {"voice": "alloy"}}, "audio"),
        ({"reasoning_effort": "high"}, "reasoning_effort"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"\udc80": 1}, "\udc80"),
        ({"n": 129}, "n"),
        ({"n": "2"}, "n"),
        ({"stop": ["a"] * 17}, "stop"),
        ({"temperature": float("nan")}, "temperature"),
        ({"temperature": -1}, "temperature"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        ({"logit_bias": {"a": 1}}, "logit_bias"),
        ({"logit_bias": {"9999": 1}}, "logit_bias"),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "max_tokens"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"response_format": {"type": "json_object"}, "stop": "a"}, "stop"),
        ({"regex": "("}, "regex"),
        ({"tools": [{"function": {"name": "a", "strict": True}}]}, "strict"),
        ({"tools": [{}]}, "tool"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "king", "content": "a"}]}, "messages.0.role"),
        ({"messages": user([{"type": "text"}])}, "messages.0.content.0.text"),
        ({"messages": user("a" * 800)}, "700"),
        ({"messages": user("a\udcff")}, "Unicode"),
        ({"model": "reranker"}, "language model"),
    ],
)
def test_a_bad_request_is_a_400_that_names_the_cause(client, fields, named):
    reply = client.post("chat/completions", **{"messages": CHAT, "stream": True} | fields)
    assert reply.status == 400
    assert reply.json["error"].keys() == {"message", "type", "param", "code"}
    assert named in reply.json["error"]["message"]


def test_a_field_is_taken_where_it_changes_nothing(client):
    assert client.post("completions", prompt="a", best_of=1, suffix=None, user="me").status == 200
    with pytest.raises(openai.BadRequestError) as refusal:
        complete(client, "a", best_of=2)
    assert (refusal.value.param, refusal.value.code) == ("best_of", "unsupported_parameter")


@pytest.mark.parametrize(
    "body", ["", "{", "[]", b"\xff", "[" * 100_000, '{"n": %s}' % ("9" * 5000)], ids=len
)
def test_a_body_that_is_no_json_object_is_a_400(client, body):
    reply = client.ask("POST", "/v1/completions", body)
    assert (reply.status, reply.json["error"]["type"]) == (400, "invalid_request_error")
