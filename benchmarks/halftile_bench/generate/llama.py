"""llama.cpp, driven through its C interface, since its Python sampler is slow."""

import os
from pathlib import Path
from typing import Any

import llama_cpp as lib
import numpy as np

import halftile as ht
from halftile.models.checkpoint import Checkpoint
from halftile_bench.generate.contenders import Prompts
from halftile_bench.generate.gguf_files import gguf_file
from halftile_bench.generate.jobs import Source

_CONTEXT = 2304
_SEQUENCE = 512  # the positions of each sequence in a batch


class Llama:
    """A model with a context for each setting. Like halftile, it reuses a prompt's start."""

    settings: tuple[str, ...] = ("flash attention", "plain attention")

    def __init__(self, source: Source, form: str) -> None:
        lib.llama_backend_init()
        checkpoint = Checkpoint(source.checkpoint)
        path = gguf_file(checkpoint, Path(source.converted), form)
        self.nbytes = path.stat().st_size
        self._ends = source.end_tokens
        model = lib.llama_model_load_from_file(os.fsencode(path), lib.llama_model_default_params())
        if not model:
            raise ValueError(f"llama.cpp cannot load {path}")
        self._model = model
        self._vocabulary = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model))
        self._batch = lib.llama_batch_init(_CONTEXT, 0, 1)
        self._contexts: dict[tuple[str, int], Any] = {}
        self._read: dict[str, list[int]] = {name: [] for name in self.settings}

    def generate(self, prompts: Prompts, new: int, may_end: bool, setting: str) -> Prompts:
        if len(prompts) > 1:
            return self._generate_together(prompts, new, setting)
        (prompt,) = prompts
        known = len(prompt) - 1 if self._read[setting][: len(prompt)] == prompt else 0
        unread = prompt[known:]
        answer: list[int] = []
        while len(answer) < new and not (may_end and unread[-1] in self._ends and answer):
            logits = self._decode(setting, unread, known, 1)
            known, unread = known + len(unread), [int(logits.argmax())]
            answer += unread
        return [answer]

    def logits(self, tokens: list[int]) -> Any:
        return self._decode(self.settings[0], tokens, 0, len(tokens)).copy()

    def _generate_together(self, prompts: Prompts, new: int, setting: str) -> Prompts:
        """Batched decoding, as in its own batched-bench: each step has a token of each sequence."""
        context = self._context(setting, len(prompts))
        lib.llama_memory_clear(lib.llama_get_memory(context), False)
        rows = [
            (sequence, position, token, position == len(prompt) - 1)
            for sequence, prompt in enumerate(prompts)
            for position, token in enumerate(prompt)
        ]
        steps = []
        for step in range(new):
            steps.append(self._step(context, rows).argmax(axis=1).tolist())
            rows = [(i, len(prompts[i]) + step, token, True) for i, token in enumerate(steps[-1])]
        return [list(answer) for answer in zip(*steps, strict=True)]

    def _decode(self, setting: str, tokens: list[int], first: int, outputs: int) -> Any:
        context, read = self._context(setting, 1), self._read[setting]
        if first < len(read):
            lib.llama_memory_seq_rm(lib.llama_get_memory(context), 0, first, -1)
        read[first:] = tokens
        rows = [(0, first + i, t, i >= len(tokens) - outputs) for i, t in enumerate(tokens)]
        return self._step(context, rows)

    def _step(self, context: Any, rows: list[tuple[int, int, int, bool]]) -> Any:
        """Each row has a sequence, a position, a token, and whether its logits are wanted."""
        batch = self._batch
        batch.n_tokens = len(rows)
        for i, (sequence, position, token, is_wanted) in enumerate(rows):
            batch.token[i], batch.pos[i], batch.n_seq_id[i] = token, position, 1
            batch.seq_id[i][0], batch.logits[i] = sequence, is_wanted
        if status := lib.llama_decode(context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        outputs = sum(is_wanted for *_, is_wanted in rows)
        return np.ctypeslib.as_array(lib.llama_get_logits(context), (outputs, self._vocabulary))

    def _context(self, setting: str, sequences: int) -> Any:
        if (setting, sequences) not in self._contexts:
            settings = lib.llama_context_default_params()
            settings.n_ctx = max(_CONTEXT, _SEQUENCE * sequences)
            settings.n_batch, settings.n_seq_max = _CONTEXT, sequences
            settings.n_threads = settings.n_threads_batch = ht.get_config()["threads"]
            settings.flash_attn_type = int("flash" in setting)
            settings.swa_full = False  # as in its own programs: a sliding layer keeps its window
            self._contexts[setting, sequences] = lib.llama_init_from_model(self._model, settings)
        return self._contexts[setting, sequences]
