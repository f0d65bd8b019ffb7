"""Tokens become whole characters, and stop strings never show."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from language_models import byte_tokenizer, sentencepiece_tokenizer

from halftile.models.generation.streaming import TextStream

TOKENIZERS = [byte_tokenizer(), sentencepiece_tokenizer()]
texts = st.text("ab é東🙂\n", max_size=12)


def pieces_of(tokenizer, prompt, tokens, stop=()):
    stream, pieces = TextStream(tokenizer, tokenizer.encode(prompt).ids, stop), []
    for token in tokens:
        pieces.append(stream.add(token))
        if stream.stopped:
            break
    return [*pieces, stream.finish()], stream.stopped


@pytest.mark.parametrize("tokenizer", TOKENIZERS, ids=["bytes", "sentencepiece"])
@given(prompt=texts, text=texts)
def test_pieces_join_to_the_text_that_follows_the_prompt(tokenizer, prompt, text):
    pieces, _ = pieces_of(tokenizer, "b" + prompt, tokenizer.encode(text).ids)
    assert "".join(pieces) == text


@given(text=st.text("ab東", max_size=12), stop=st.lists(st.text("ab東", min_size=1, max_size=3)))
def test_text_ends_before_the_first_stop_string_to_be_completed(text, stop):
    pieces, stopped = pieces_of(TOKENIZERS[0], "b", TOKENIZERS[0].encode(text).ids, stop)
    found = [(text.index(s) + len(s), text.index(s)) for s in stop if s in text]
    assert ("".join(pieces), stopped) == (text[: min(found)[1]] if found else text, bool(found))


def test_a_stray_byte_after_a_character_is_replaced():
    tokenizer = TOKENIZERS[1]
    tokens = [*tokenizer.encode("é").ids, tokenizer.token_to_id("<0xFF>"), 1]
    assert "".join(pieces_of(tokenizer, "b", tokens)[0]) == "é\N{REPLACEMENT CHARACTER}a"


def test_text_is_held_back_no_longer_than_it_must_be():
    tokenizer = TOKENIZERS[0]
    pieces, _ = pieces_of(tokenizer, "b", tokenizer.encode("xaéab").ids, ["abc"])
    assert pieces == ["x", "", "", "aé", "", "", "ab"]


@pytest.mark.parametrize("tokenizer", TOKENIZERS, ids=["bytes", "sentencepiece"])
def test_a_character_that_is_cut_off_is_left_out(tokenizer):
    pieces, _ = pieces_of(tokenizer, "b", tokenizer.encode("a東🙂").ids[:-1])
    assert "".join(pieces) == "a東"
