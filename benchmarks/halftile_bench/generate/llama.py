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


class Llama:
    """A model with a context for each setting. Like halftile, it reuses a prompt's start."""

    settings: tuple[str, ...] = ("flash attention", "plain attention")

    def __init__(self, source: Source, form: str) -> None:
        lib.llama_backend_init()
        checkpoint = Checkpoint(source.checkpoint)
        path = gguf_file(checkpoint, Path(source.gguf), form)
        self.nbytes = path.stat().st_size
        self._ends = source.end_tokens
        model = lib.llama_model_load_from_file(os.fsencode(path), lib.llama_model_default_params())
        if not model:
            raise ValueError(f"llama.cpp cannot load {path}")
        self._vocabulary = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model))
        self._batch = lib.llama_batch_init(_CONTEXT, 0, 1)
        self._contexts = {name: _context(model, "flash" in name) for name in self.settings}
        self._read: dict[str, list[int]] = {name: [] for name in self.settings}

    def generate(self, prompts: Prompts, new: int, may_end: bool, setting: str) -> Prompts:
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

    def _decode(self, setting: str, tokens: list[int], first: int, outputs: int) -> Any:
        context, batch, read = self._contexts[setting], self._batch, self._read[setting]
        if first < len(read):
            lib.llama_memory_seq_rm(lib.llama_get_memory(context), 0, first, -1)
        read[first:] = tokens
        batch.n_tokens = len(tokens)
        for i, token in enumerate(tokens):
            batch.token[i], batch.pos[i], batch.n_seq_id[i] = token, first + i, 1
            batch.seq_id[i][0], batch.logits[i] = 0, i >= len(tokens) - outputs
        if status := lib.llama_decode(context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        return np.ctypeslib.as_array(lib.llama_get_logits(context), (outputs, self._vocabulary))


def _context(model: Any, flash: bool) -> Any:
    settings = lib.llama_context_default_params()
    settings.n_ctx = settings.n_batch = _CONTEXT
    settings.n_threads = settings.n_threads_batch = ht.get_config()["threads"]
    settings.flash_attn_type = int(flash)
    settings.swa_full = False  # as its own programs have it: a sliding layer keeps only its window
    return lib.llama_init_from_model(model, settings)
