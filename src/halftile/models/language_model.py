"""A causal language model, from a prompt to its answer."""

import os
from collections.abc import Generator, Iterable, Mapping
from typing import Any

from halftile.arrays import Array, require_order
from halftile.models import loading
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.tokenizer import load_tokenizer, tokenizer_settings
from halftile.models.generation.chat import ChatTemplate
from halftile.models.generation.options import Options
from halftile.models.generation.prompts import Prompt, Prompts
from halftile.models.generation.request import Answer, Generation
from halftile.models.generation.scheduler import Engine
from halftile.models.generation.streaming import CONTEXT, TextStream
from halftile.models.tasks import architecture_for
from halftile.models.transformer import BaseModel
from halftile.models.weights import Precision
from halftile.system import require_memory


class LanguageModel:
    """A Gemma, Llama or Qwen model. `load` makes one, and any number of threads may share it.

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
    """

    __module__ = "halftile.models"

    _engine: Engine
    _prompts: Prompts
    _end_tokens: list[int]
    _stop: list[str]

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

        Raises
        ------
        CheckpointError
            If the checkpoint is missing or damaged, or needs something that is not implemented.
        MemoryError
            If the weights would not fit in memory.
        """
        precision = Precision.of(dtype, quantize, "LanguageModel.load")
        checkpoint = Checkpoint(name_or_folder, revision)
        architecture = architecture_for("LanguageModel", checkpoint)
        tokenizer, settings = load_tokenizer(checkpoint), tokenizer_settings(checkpoint)
        model = object.__new__(cls)
        model._prompts = Prompts(
            tokenizer,
            ChatTemplate(checkpoint, settings),
            architecture.vocab_size,
            architecture.context_length,
        )
        model._end_tokens = loading.end_tokens(checkpoint, model._prompts)
        model._stop = loading.stop_strings(checkpoint)
        model._engine = Engine(BaseModel(checkpoint, architecture).with_lm_head(precision))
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
        return self._engine.speculator.copies.nbytes

    def __reduce__(self) -> Any:
        raise TypeError("a LanguageModel cannot be pickled or copied; load it in each process")

    def tokenize(self, prompt: Prompt) -> list[int]:
        """Return the token numbers that the model would read for a prompt."""
        return list(self._prompts.tokens(prompt).tolist())

    def logits(self, tokens: Prompt) -> Array:
        """Return the float32 logits after each token, of shape (tokens, vocabulary)."""
        numbers = self._prompts.tokens(tokens)
        nbytes = 4 * len(numbers) * self._prompts.vocabulary
        require_memory(nbytes, f"the logits of {len(numbers):,} tokens", "ask for fewer")
        return self._engine.logits(numbers)

    def generate(
        self,
        prompt: Prompt,
        *,
        max_new_tokens: int = 256,
        min_new_tokens: int = 0,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        stop: str | Iterable[str] = (),
        speculate: bool = True,
    ) -> Generation:
        """Answer a prompt.

        Parameters
        ----------
        prompt : str, list of dict, or sequence of int
        max_new_tokens : int
        min_new_tokens : int
            No end token is chosen before this many others.
        temperature : float
            0 always takes the likeliest token.
        top_k : int, optional
            Sample among this many of the likeliest tokens.
        top_p : float, optional
            Sample among the fewest tokens whose probabilities add up to this.
        repetition_penalty : float
            Above 1, it lowers the logits of the tokens that the prompt or the answer already has.
        seed : int, optional
            The same seed and prompt give the same answer.
        stop : str or sequence of str
            End the answer just before the first of these, or of the checkpoint's `stop_strings`.
        speculate : bool
            Whether to propose tokens cheaply and check several in one step. That never changes the
            answer, and may keep a 4-bit copy of the weights.

        Returns
        -------
        Generation
        """
        options = Options(
            max_new_tokens=max_new_tokens,
            min_new_tokens=min_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            repetition_penalty=repetition_penalty,
            seed=seed,
            stop=stop,
            speculate=speculate,
        )
        return self._complete([self._answer(prompt, options)], options)[0]

    def stream(self, prompt: Prompt, **options: Any) -> Generator[str, None, Generation]:
        """Yield the text of `generate` as it is written, in whole characters.

        It takes the options of `generate`, and the generator returns the `Generation`.
        """
        self._prompts.require_tokenizer("a stream")
        checked = Options(**options)
        return self._pieces(self._answer(prompt, checked), checked)

    def generate_batch(self, prompts: Iterable[Prompt], **options: Any) -> list[Generation]:
        """Answer several prompts at once, each exactly as `generate` would with these options."""
        if isinstance(prompts, str | Mapping) or not isinstance(prompts, Iterable):
            raise TypeError(f"prompts must be a list of prompts; got {prompts!r:.60}")
        require_order(prompts, "generate_batch", "prompts")
        checked = Options(**options)
        answers = [self._answer(p, checked, f"prompt {i}") for i, p in enumerate(prompts)]
        return self._complete(answers, checked)

    def _answer(self, prompt: Prompt, options: Options, what: str = "the prompt") -> Answer:
        stop = [*self._stop, *options.stop_strings]
        if stop:
            self._prompts.require_tokenizer("a stop string")
        ends = self._end_tokens + self._prompts.stop_tokens(stop)
        tokens = self._prompts.tokens(prompt, what)
        text = self.tokenizer and TextStream(self.tokenizer, tokens[-CONTEXT:].tolist(), stop)
        return Answer(tokens, options, ends, text, self.context_length)

    def _complete(self, answers: list[Answer], options: Options) -> list[Generation]:
        for _ in self._engine.run(answers, options.speculate):
            pass
        return [answer.result() for answer in answers]

    def _pieces(self, answer: Answer, options: Options) -> Generator[str, None, Generation]:
        shown = 0
        for _ in self._engine.run([answer], options.speculate):
            yield from answer.pieces[shown:]
            shown = len(answer.pieces)
        return answer.result()
