"""Keeping a message's content text, when it spells a token that gives a chat its structure.

A template's own control tokens and the messages end up in one string. So spellings in the messages
are escaped before the template runs, and those that are left afterwards must be the template's.
"""

import re
import secrets
from collections.abc import Collection
from functools import cached_property
from typing import Any


class ControlTokens:
    """The special tokens, and other added ones that a template spells or that look like `<|x|>`.

    Attributes
    ----------
    numbers : dict of str to int
        Each one's number, by its spelling.
    """

    def __init__(self, tokenizer: Any, template: str) -> None:
        def is_control(token: Any) -> bool:
            text = token.content
            spelled = _is_marked(text) and text in template
            return bool(token.special or spelled or re.fullmatch(r"<\|.+\|>", text))

        added = tokenizer.get_added_tokens_decoder()
        self._tokenizer = tokenizer
        self._tokens = {number: token for number, token in added.items() if is_control(token)}
        self.numbers: dict[str, int] = {t.content: n for n, t in self._tokens.items()}
        # Digits pass unchanged through whatever a template does to text, such as `tojson`.
        self._secret = str(10**24 + secrets.randbits(78))
        spellings = sorted(self.numbers, key=len, reverse=True)
        self._spelling = re.compile("|".join(map(re.escape, spellings)) or "(?!)")
        self._marks = {text[0] for text in spellings if _is_marked(text)}
        self._mark = re.compile("|".join(map(re.escape, self._marks)) or "(?!)")
        # A template may look for these in a message.
        tags = set(re.findall(r"<[\w/]+>|\[[\w/]+\]", template))
        self._tags = tuple(tag for tag in tags if not any(s.startswith(tag) for s in spellings))

    def escaped_length(self, text: str) -> int:
        """About the length of `escape`'s result, found without making it."""
        return len(text) + (len(self._secret) + 6) * sum(map(text.count, self._marks))

    def escape(self, text: str, allowed: Collection[str] = ()) -> str:
        """Hide the first character of each spelling, and each mark with which one could begin.

        Templates join texts and cut parts out of them. SmolLM3's makes `<|im_end|>` out of
        `<|im_/thinkend|>`.
        """
        kept = (*self._tags, *allowed)
        marks = (match.start() for match in self._mark.finditer(text))
        starts = {start for start in marks if not text.startswith(kept, start)}
        position = 0
        while match := self._spelling.search(text, position):
            if match[0] not in allowed:
                starts.add(match.start())
            position = match.start() + 1
        pieces: list[str] = []
        position = 0
        for start in sorted(starts):
            pieces += text[position:start], f"{self._secret}{ord(text[start]):07}"
            position = start + 1
        return "".join(pieces) + text[position:]

    def unescape(self, text: str) -> str:
        return re.sub(self._secret + r"(\d{7})", lambda match: chr(int(match[1])), text)

    def encode(self, escaped: str) -> list[int]:
        """The tokens of a template's output, in which what was escaped is ordinary text."""
        tokens = _encode(self._tokenizer, self.unescape(escaped))
        meant = [self.numbers[text] for text in self._spelling.findall(escaped)]
        if [token for token in tokens if token in self._tokens] == meant:
            return tokens

        tokenizer, meanings = self._aliased
        text = self._spelling.sub(lambda match: self._alias(self.numbers[match[0]]), escaped)
        tokens = []
        for token in _encode(tokenizer, self.unescape(text)):
            tokens += self._spell(token) if token in self._tokens else [meanings.get(token, token)]
        return tokens

    def _alias(self, number: int) -> str:
        return f"<{self._secret}x{number}>"

    @cached_property
    def _aliased(self) -> tuple[Any, dict[int, int]]:
        """A tokenizer that knows the control tokens only by secret names, and what those mean.

        Encoding the text between control tokens piece by piece would need no copy, but would give
        other tokens where a tokenizer adds a space at the start or strips it around a token.
        """
        tokenizer = type(self._tokenizer).from_str(self._tokenizer.to_str())
        tokenizer.add_special_tokens(list(self.numbers))
        tokenizer.encode_special_tokens = True
        tokenizer.add_tokens(
            [
                type(t)(self._alias(n), lstrip=t.lstrip, rstrip=t.rstrip, normalized=False)
                for n, t in self._tokens.items()
            ]
        )
        return tokenizer, {tokenizer.token_to_id(self._alias(n)): n for n in self._tokens}

    def _spell(self, token: int) -> list[int]:
        """A control token that the vocabulary made from text, one character at a time."""
        model, text = self._tokenizer.model, self._tokens[token].content
        if text == getattr(model, "unk_token", None):
            return [token]
        return [piece.id for character in text for piece in model.tokenize(character)]


def _is_marked(spelling: str) -> bool:
    """Whether it begins with a mark such as `<`, unlike a word or white space."""
    return bool(re.match(r"[^\w\s]", spelling))


def _encode(tokenizer: Any, text: str) -> list[int]:
    # The batch form releases the GIL.
    return list(tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)
