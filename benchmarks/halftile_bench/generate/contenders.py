"""The engines, each in the forms that a user might choose."""

import functools
from typing import Any, Protocol

from halftile_bench.contender import Contender, Entrant, Ways
from halftile_bench.generate.jobs import Continuation, Source, unseen

Prompts = list[list[int]]


class Generating(Protocol):
    settings: tuple[str, ...]

    def generate(self, prompts: Prompts, new: int, may_end: bool, setting: str) -> Prompts: ...


class Engine(Generating, Protocol):
    """A loaded model. Its `nbytes` are the weights that a step without speculation reads."""

    nbytes: int

    def logits(self, tokens: list[int]) -> Any: ...


class Halftile:
    settings: tuple[str, ...] = ("generate",)

    def __init__(self, source: Source, quantize: str | None, speculate: bool) -> None:
        import halftile as ht
        from halftile.models import LanguageModel

        self._model = LanguageModel.load(source.checkpoint, quantize=quantize)
        self._speculate, self.nbytes = speculate, self._model.nbytes
        # As in a process that has run for a while. The start suite times the first answer.
        copies = self._model.scheduler.speculator.copies
        while speculate and copies.make_next(ht.get_config()["threads"]):
            pass

    def generate(self, prompts: Prompts, new: int, may_end: bool, setting: str) -> Prompts:
        least = 0 if may_end else new
        results = self._model.generate_batch(
            prompts, max_new_tokens=new, min_new_tokens=least, speculate=self._speculate
        )
        return [result.tokens for result in results]

    def logits(self, tokens: list[int]) -> Any:
        return self._model.logits(tokens)


class Transformers:
    settings: tuple[str, ...] = ("generate",)

    def __init__(self, source: Source) -> None:
        from transformers import AutoModelForCausalLM

        self._model = AutoModelForCausalLM.from_pretrained(source.checkpoint, dtype="bfloat16")
        self.nbytes = self._model.get_memory_footprint()

    def generate(self, prompts: Prompts, new: int, may_end: bool, setting: str) -> Prompts:
        import torch

        tokens = torch.tensor(prompts)
        lengths = {"max_new_tokens": new, "min_new_tokens": 0 if may_end else new}
        with torch.inference_mode():
            mask = torch.ones_like(tokens)
            whole = self._model.generate(tokens, attention_mask=mask, do_sample=False, **lengths)
        return list(whole[:, tokens.shape[1] :].tolist())

    def logits(self, tokens: list[int]) -> Any:
        import torch

        with torch.inference_mode():
            return self._model(torch.tensor([tokens])).logits[0].float().numpy()


@functools.lru_cache(maxsize=1)
def engine(name: str, source: Source) -> Engine:
    """Load a contender's model, once in its process."""
    if name == "torch":
        return Transformers(source)
    if name.startswith("llama"):
        from halftile_bench.generate.llama import Llama

        return Llama(source, name.removeprefix("llama-"))
    if name.startswith("openvino"):
        from halftile_bench.generate.openvino import OpenVino

        return OpenVino(source, name.removeprefix("openvino-"))
    return Halftile(source, "int8" if "int8" in name else None, "plain" not in name)


def weight_bytes(name: str, source: Source) -> int:
    return engine(name, source).nbytes


def logits(name: str, source: Source, tokens: list[int]) -> Any:
    return engine(name, source).logits(tokens)


def _ways(name: str, job: Continuation) -> Ways:
    return ways_of(engine(name, job.source), job)


def ways_of(model: Generating, job: Continuation) -> Ways:
    def call(setting: str, new: int = job.new) -> Prompts:
        prompts = [unseen(prompt) if job.fresh else list(prompt) for prompt in job.prompts]
        return model.generate(prompts, new, job.may_end, setting)

    for setting in model.settings:
        if job.fresh:  # A peer compiles its model, or makes its context, at its first call.
            model.generate([unseen(prompt[:2]) for prompt in job.prompts], 1, False, setting)
        else:
            call(setting, 1)  # reads the prompt
    return {setting: functools.partial(call, setting) for setting in model.settings}


def _entrant(name: str, label: str, module: str, package: str) -> Contender:
    return Entrant(name, label, module, package, {Continuation: functools.partial(_ways, name)})


_OURS, _LLAMA = ("halftile.models", "halftile"), ("llama_cpp", "llama-cpp-python")
_OPENVINO = ("openvino_genai", "openvino-genai")

CONTENDERS = (
    _entrant("halftile", "halftile", *_OURS),
    _entrant("halftile-plain", "halftile, speculate=False", *_OURS),
    _entrant("halftile-int8", "halftile int8", *_OURS),
    _entrant("halftile-int8-plain", "halftile int8, speculate=False", *_OURS),
    _entrant("llama-bf16", "llama.cpp BF16", *_LLAMA),
    _entrant("llama-q8_0", "llama.cpp Q8_0", *_LLAMA),
    _entrant("openvino-fp16", "OpenVINO GenAI 16-bit", *_OPENVINO),
    _entrant("openvino-int8", "OpenVINO GenAI int8", *_OPENVINO),
    _entrant("torch", "transformers BF16", "transformers", "transformers"),
)
