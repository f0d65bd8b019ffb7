"""A causal language model, from a prompt to its answer."""

import math
import os
import threading
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from halftile import _core
from halftile.arrays import F32, Array, require_order
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.tokenizer import load_tokenizer, tokenizer_settings
from halftile.models.generation import scheduler, sequence
from halftile.models.generation.chat import ChatTemplate
from halftile.models.generation.defaults import GenerationConfig
from halftile.models.generation.options import Options, require_count
from halftile.models.generation.preparation import Preparer
from halftile.models.generation.prompts import Prompt, Prompts
from halftile.models.generation.request import Caller, Request
from halftile.models.generation.results import Generation
from halftile.models.tasks import architecture_for
from halftile.models.transformer import BaseModel
from halftile.models.weights import Precision
from halftile.system import require_memory

_STREAM_AHEAD = 64  # tokens that a stream is written ahead of its reader


class LanguageModel:
    """A model that generates text. `load` makes one, and any number of threads may share it.

    A prompt is a string, which is continued as it is, a list of ``{"role", "content"}`` messages,
    which goes through the checkpoint's chat template, or a sequence of token numbers.

    Attributes
    ----------
    tokenizer : tokenizers.Tokenizer or None
        None if the checkpoint has no tokenizer.json.
    chat_template : str or None
    context_length : int
        The most tokens that the model can read.
    nbytes : int
        The memory that the weights hold, with the copy for speculation once that has been made.
    sampling_defaults : dict
        The options of `generate` that the checkpoint recommends. They apply only if passed.
    scheduler
        What runs the requests of all callers. ``scheduler.stats()`` counts them and their tokens.
    """

    __module__ = "halftile.models"

    scheduler: scheduler.Scheduler
    _prompts: Prompts
    _config: GenerationConfig
    _preparer: Preparer

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("a LanguageModel is made by LanguageModel.load(name_or_folder)")

    @classmethod
    def load(
        cls,
        name_or_folder: str | os.PathLike[str],
        *,
        dtype: Any = None,
        quantize: str | None = None,
        revision: str | None = None,
        kv_cache: int | None = None,
    ) -> "LanguageModel":
        """Load a safetensors checkpoint. It keeps the `max_isa` and `backend` now in force.

        Parameters
        ----------
        name_or_folder : str or path
            A folder, or a name on the Hugging Face Hub, which is downloaded to the Hub's cache.
        dtype : {None, float32, bfloat16}
            None keeps the weights exactly, and may round activations to BF16 if the weights are
            BF16. float32 never rounds anything. BF16 rounds the weights, and may round activations.
        quantize : {None, "int8"}
            Round the weights to 8 bits, which is faster and changes the answers a little.
        revision : str, optional
            A branch, tag or commit on the Hub.
        kv_cache : int, optional
            The most bytes for the keys and values of all requests. By default, the free memory.

        Raises
        ------
        CheckpointError
            If the checkpoint is missing or damaged, or needs something that is not implemented.
        MemoryError
            If the weights would not fit in memory.
        """
        precision = Precision.of(dtype, quantize, "LanguageModel.load")
        if kv_cache is not None:
            require_count("kv_cache", kv_cache)
        checkpoint = Checkpoint(name_or_folder, revision)
        architecture = architecture_for("LanguageModel", checkpoint)
        tokenizer = load_tokenizer(checkpoint)
        chat = ChatTemplate(checkpoint, tokenizer_settings(checkpoint), tokenizer)
        model = object.__new__(cls)
        model._prompts = Prompts(
            tokenizer, chat, architecture.vocab_size, architecture.context_length
        )
        model._config = GenerationConfig(checkpoint, model._prompts)
        head = BaseModel(checkpoint, architecture).with_lm_head(precision)
        model.scheduler = scheduler.Scheduler(head, None if kv_cache is None else int(kv_cache))
        model._preparer = Preparer(model._prompts, model._config, model.scheduler)
        return model

    @property
    def tokenizer(self) -> Any:
        return self._prompts.tokenizer

    @property
    def chat_template(self) -> str | None:
        return self._prompts.chat.source

    @property
    def context_length(self) -> int:
        return self._prompts.limit

    @property
    def nbytes(self) -> int:
        return self.scheduler.speculator.copies.nbytes

    @property
    def sampling_defaults(self) -> dict[str, Any]:
        return self._config.sampling()

    def __reduce__(self) -> Any:
        raise TypeError("a LanguageModel cannot be pickled or copied; load it in each process")

    def tokenize(
        self,
        prompt: Prompt,
        *,
        tools: Sequence[Any] | None = None,
        template_options: Mapping[str, Any] | None = None,
    ) -> list[int]:
        """Return the token numbers that the model would read for a prompt."""
        options = Options(tools=tools, template_options=template_options)
        return list(self._prompts.tokens(prompt, options).tolist())

    def token_bytes(self, token: int) -> bytes:
        """Return a token's UTF-8, which may be part of a character, or a special one's spelling."""
        self._prompts.require_tokenizer("token_bytes")
        require_count("token", token, self._prompts.vocabulary - 1)
        return self._preparer.grammars.token_bytes(int(token))

    def logits(self, tokens: Prompt) -> Array:
        """Return the float32 logits after each token, of shape (tokens, vocabulary)."""
        numbers, head = self._prompts.tokens(tokens, Options()), self.scheduler.model
        count, caller, cache = len(numbers), Caller(), head.new_cache()
        require_memory(
            4 * count * head.vocabulary, f"the logits of {count:,} tokens", "ask for fewer"
        )
        out = np.empty((count, head.vocabulary), F32)
        is_long = count > (head.original_context or count)
        for first in range(0, count, scheduler.STEP_ROWS):
            end = min(first + scheduler.STEP_ROWS, count)
            share = _core.Sequence(cache, numbers[:end], first, end - first, is_long=is_long)
            head.logits(share, out[first:end], caller.threads, caller.log)
        caller.counts["prompt_tokens"] = count
        caller.record("logits")
        return out

    def generate(
        self,
        prompt: Prompt,
        *,
        max_new_tokens: int | None = 256,
        min_new_tokens: int = 0,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float = 1.0,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        logit_bias: Mapping[int, float] | None = None,
        seed: int | None = None,
        stop: str | Iterable[str] = (),
        schema: Any = None,
        choices: Iterable[str] | None = None,
        regex: str | None = None,
        logprobs: int | None = None,
        prompt_logprobs: bool = False,
        tools: Sequence[Any] | None = None,
        tool_choice: str | Mapping[str, Any] = "auto",
        template_options: Mapping[str, Any] | None = None,
        prefix_key: Hashable = None,
        speculate: bool = True,
    ) -> Generation:
        """Answer a prompt.

        Parameters
        ----------
        prompt : str, list of dict, or sequence of int
        max_new_tokens : int or None
            None allows as many as the context and the KV cache hold.
        min_new_tokens : int
            No end token is chosen before this many others.
        temperature : float
            0 always takes the likeliest token.
        top_k : int, optional
            Sample among this many of the likeliest tokens.
        top_p : float, optional
            Sample among the fewest tokens whose probabilities add up to this.
        min_p : float, optional
            Sample among the tokens that have at least this share of the likeliest's probability.
        repetition_penalty : float
            Above 1, it lowers the logits of the tokens that the prompt or the answer already has.
        presence_penalty, frequency_penalty : float
            Taken from the logit of each token that the answer has: once, or for each time.
        logit_bias : dict of int to float, optional
            Added to these tokens' logits.
        seed : int, optional
            The same seed and prompt give the same answer.
        stop : str or sequence of str
            End the answer just before the first of these, or of the checkpoint's `stop_strings`.
        schema : dict or pydantic model, optional
            The answer is JSON that fits this JSON Schema.
        choices : sequence of str, optional
            The answer is one of these.
        regex : str, optional
            The whole answer matches this regular expression.
        logprobs : int, optional
            Report each new token's log-probability, and those of this many of the likeliest.
        prompt_logprobs : bool
            Report the same for the prompt's tokens.
        tools : list of dict, optional
            Functions that the model may call, described as for transformers or OpenAI.
        tool_choice : {"auto", "none", "required"} or dict
            "required" holds the answer to a call of some tool, and ``{"name": ...}`` of that one.
        template_options : dict, optional
            Variables for the chat template, such as `enable_thinking`.
        prefix_key : hashable, optional
            A cached prefix is reused only among requests with equal keys.
        speculate : bool
            Whether to propose tokens cheaply and check several in one step. That never changes the
            answer, and may keep a 4-bit copy of the weights.

        Returns
        -------
        Generation
        """
        given = {name: value for name, value in locals().items() if name not in ("self", "prompt")}
        caller = Caller()
        sequences = [self._preparer.to_generate(prompt, Options(**given), caller)]
        return self._complete(sequences, caller, "generate")[0]

    def generate_batch(self, prompts: Iterable[Prompt], **options: Any) -> list[Generation]:
        """Answer several prompts at once, each exactly as `generate` would with these options."""
        named = _named(prompts, "generate_batch", "prompt")
        checked, caller = Options(**options), Caller()
        sequences = [self._preparer.to_generate(p, checked, caller, what) for what, p in named]
        return self._complete(sequences, caller, "generate")

    def stream(self, prompt: Prompt, **options: Any) -> Generator[str, None, Generation]:
        """Yield the text of `generate` as it is written, in whole characters.

        It takes the options of `generate`, and the generator returns the `Generation`.
        """
        self._prompts.require_tokenizer("a stream")
        news = threading.Event()
        caller = Caller(wants_deltas=True, notify=news.set, max_unread=_STREAM_AHEAD)
        return self._pieces(self._preparer.to_generate(prompt, Options(**options), caller), news)

    def submit(
        self,
        prompt: Prompt,
        *,
        notify: Callable[[], object] | None = None,
        max_unread: int | None = None,
        **options: Any,
    ) -> Request:
        """Start to answer a prompt with the options of `generate`, and return without waiting.

        Parameters
        ----------
        prompt : str, list of dict, or sequence of int
        notify : callable, optional
            Called on the scheduler's thread whenever the request has new deltas, and when it ends.
            It must not block. If it raises, the request is cancelled.
        max_unread : int, optional
            The request pauses while this many deltas wait for `Request.read`.
        """
        if max_unread is not None:
            require_count("max_unread", max_unread)
            if max_unread == 0:
                raise ValueError("max_unread must be at least 1; got 0")
        caller = Caller(log=None, wants_deltas=True, notify=notify, max_unread=max_unread)
        prepared = self._preparer.to_generate(prompt, Options(**options), caller)
        self.scheduler.submit([prepared])
        return prepared.request

    def score(
        self,
        prompts: Iterable[Prompt],
        continuations: Iterable[str | Sequence[int]],
        *,
        template_options: Mapping[str, Any] | None = None,
    ) -> Array:
        """Return the log-probability of each continuation after each prompt.

        Parameters
        ----------
        prompts : list of prompts
        continuations : list of str, or of sequences of int
            A string is tokenized by itself, so after a plain prompt it should bring its own space.
        template_options : dict, optional

        Returns
        -------
        ndarray of float64, of shape (prompts, continuations)
        """
        options, caller = Options(template_options=template_options), Caller()
        starts = [
            self._prompts.tokens(p, options, w) for w, p in _named(prompts, "score", "prompt")
        ]
        ends = [
            self._prompts.continuation(each, what)
            for what, each in _named(continuations, "score", "continuation")
        ]
        sequences = [
            self._preparer.to_score(
                start, end, options, caller, f"prompt {i} with continuation {j}"
            )
            for i, start in enumerate(starts)
            for j, end in enumerate(ends)
        ]
        sums = [
            math.fsum(token.logprob for token in result.prompt_logprobs or ())
            for result in self._complete(sequences, caller, "score")
        ]
        return np.array(sums, np.float64).reshape(len(starts), len(ends))

    def _complete(
        self, sequences: list[sequence.Sequence], caller: Caller, op: str
    ) -> list[Generation]:
        """Run the sequences. It empties the list, so that each is freed when it ends."""
        requests = [each.request for each in sequences]
        try:
            self.scheduler.submit(sequences)
            sequences.clear()
            return [request.result() for request in requests]
        finally:
            for request in requests:
                request.cancel()
            caller.record(op)

    def _pieces(
        self, prepared: sequence.Sequence, news: threading.Event
    ) -> Generator[str, None, Generation]:
        request, done = prepared.request, False
        try:
            self.scheduler.submit([prepared])
            while not done:
                if not request.done:
                    news.wait()
                news.clear()
                done = request.done
                yield from (delta.text for delta in request.read() if delta.text)
            return request.result()
        finally:
            request.cancel()
            prepared.caller.record("generate")


def _named(items: Any, op: str, noun: str) -> list[tuple[str, Any]]:
    """Each item, after what an error should call it."""
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise TypeError(f"{noun}s must be a list of {noun}s; got {items!r:.60}")
    require_order(items, op, f"{noun}s")
    return [(f"{noun} {i}", item) for i, item in enumerate(items)]
