"""What a caller gets back from a request."""

from dataclasses import dataclass, field
from typing import Any, Literal

FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True)
class TokenLogprob:
    """A token's log-probability: the model's own, before any penalty, temperature or constraint.

    Attributes
    ----------
    token : int
    logprob : float
    top : list of (int, float)
        The likeliest tokens at this position and their log-probabilities, best first.
    """

    __module__ = "halftile.models"

    token: int
    logprob: float
    top: list[tuple[int, float]]


@dataclass(frozen=True)
class ToolCall:
    """A model's call of one of the tools that it was offered."""

    __module__ = "halftile.models"

    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Delta:
    """One new token, with the text and the reasoning that it settles, which may be empty."""

    __module__ = "halftile.models"

    text: str
    reasoning: str
    token: int
    logprob: TokenLogprob | None


@dataclass(frozen=True)
class Generation:
    """What a model wrote after a prompt.

    Attributes
    ----------
    text : str
        The answer, without special tokens, reasoning, tool calls or a stop string. It is empty if
        the model has no tokenizer.
    tokens : list of int
        All the new tokens, with the one that ended the answer.
    finish_reason : {"stop", "length", "tool_calls"}
        "stop" after an end token, a stop string or the end of a constraint, "tool_calls" if the
        answer then holds any, and "length" at `max_new_tokens` or at the end of the context.
    reasoning : str or None
        What a reasoning model wrote before its answer to messages.
    tool_calls : list of ToolCall
    logprobs : list of TokenLogprob or None
        One for each of `tokens`, if `logprobs` was given.
    prompt_logprobs : list of TokenLogprob or None
        One for each of the prompt's tokens but the first, if `prompt_logprobs` was set.
    """

    __module__ = "halftile.models"

    text: str
    tokens: list[int]
    finish_reason: FinishReason
    reasoning: str | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    logprobs: list[TokenLogprob] | None = None
    prompt_logprobs: list[TokenLogprob] | None = None
