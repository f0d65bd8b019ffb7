"""The job of continuing a prompt, and the forms of a model that contend for it."""

import functools
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from halftile_bench.contender import Call, Contender, Ways


@dataclass(frozen=True)
class Continuation:
    """Generate `new` tokens greedily after `prompt` random ones."""

    source: str
    prompt: int
    new: int
    precision: str = "strict"

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        """Make sure that no token was skipped, and note the memory that the process has taken."""
        if answer.shape != (1, self.prompt + self.new):
            raise ValueError(f"generated {answer.shape[-1] - self.prompt} tokens, not {self.new}")
        with suppress(OSError):
            status = Path("/proc/self/status").read_text()
            sizes = dict(re.findall(r"(\w+):\s*(\d+) kB", status))
            return {"peak": 1024 * int(sizes["VmHWM"]), "private": 1024 * int(sizes["RssAnon"])}
        return {}


@dataclass(frozen=True)
class Form:
    """The type that a model is loaded in, whether it is then accelerated, and how."""

    dtype: str
    accelerated: bool
    packed: bool = False  # in BF16

    def ways(self, job: Continuation) -> Ways:
        """Prepare the job's one call."""
        import torch

        model = _load(job.source, self)
        tokens = _tokens(model, job.prompt)
        mask = torch.ones_like(tokens)

        @torch.inference_mode()
        def generate() -> Any:
            return model.generate(tokens, attention_mask=mask, max_new_tokens=job.new)

        return {"generate": generate}

    def logits(self, source: str, count: int, seed: int) -> Any:
        """Return the logits at every position of a random prompt, as a NumPy array."""
        import torch

        model = _load(source, self)
        with torch.inference_mode():
            return model(_tokens(model, count, seed)).logits.float().numpy()


@functools.lru_cache(maxsize=1)
def _load(source: str, form: Form) -> Any:
    import torch
    from transformers import AutoModelForCausalLM, GenerationConfig

    from halftile.torch import accelerate

    dtype = getattr(torch, form.dtype)
    model = AutoModelForCausalLM.from_pretrained(source, dtype=dtype, trust_remote_code=False)
    model.generation_config = GenerationConfig(do_sample=False, pad_token_id=0)  # with no end token
    if form.accelerated:
        accelerate(model, dtype=torch.bfloat16 if form.packed else None)
    with torch.inference_mode():
        model(_tokens(model, 1))  # reads the weights from the disk, and may pack them
    return model


def _tokens(model: Any, count: int, seed: int = 0) -> Any:
    import numpy as np
    import torch

    vocabulary = model.get_input_embeddings().num_embeddings
    return torch.from_numpy(np.random.default_rng(seed).integers(1, vocabulary, (1, count)))


class _Entrant(Contender):
    @property
    def is_peer(self) -> bool:
        return not FORMS[self.name].accelerated


FORMS = {
    "halftile": Form("bfloat16", accelerated=True),
    "halftile-float32": Form("float32", accelerated=True),
    "halftile-packed": Form("bfloat16", accelerated=True, packed=True),
    "halftile-float32-packed": Form("float32", accelerated=True, packed=True),
    "torch-float32": Form("float32", accelerated=False),
    "torch-bfloat16": Form("bfloat16", accelerated=False),
}
REFERENCE = "torch-float32"


def _entrant(name: str, label: str, module: str) -> Contender:
    return _Entrant(name, label, module, module.partition(".")[0], {Continuation: FORMS[name].ways})


CONTENDERS = (
    _entrant("halftile", "halftile, BF16 model", "halftile.torch"),
    _entrant("halftile-float32", "halftile, float32 model", "halftile.torch"),
    _entrant("halftile-packed", "halftile, BF16 model, packed", "halftile.torch"),
    _entrant("halftile-float32-packed", "halftile, float32 model, packed", "halftile.torch"),
    _entrant("torch-float32", "PyTorch, float32", "torch"),
    _entrant("torch-bfloat16", "PyTorch, BF16", "torch"),
)
