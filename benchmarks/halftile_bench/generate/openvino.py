"""OpenVINO GenAI, on a model that its own exporter has converted."""

import functools
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import halftile as ht
from halftile_bench.embed.exports import import_quietly
from halftile_bench.generate.contenders import Prompts
from halftile_bench.generate.jobs import Source

ov, genai = import_quietly("openvino"), import_quietly("openvino_genai")

_STEP_TOKENS = 2048  # Its default of 256 suits a server, and slows a long prompt down.


class OpenVino:
    """Both of its pipelines. The first, like halftile, reuses a prompt's start."""

    settings: tuple[str, ...] = ("continuous batching", "stateful")

    def __init__(self, source: Source, form: str) -> None:
        self._folder = _exported(source, form)
        self.nbytes = (self._folder / "openvino_model.bin").stat().st_size
        self._ends = set(source.end_tokens)
        self._properties = {"INFERENCE_NUM_THREADS": ht.get_config()["threads"]}

    def generate(self, prompts: Prompts, new: int, may_end: bool, setting: str) -> Prompts:
        config = genai.GenerationConfig(max_new_tokens=new, ignore_eos=not may_end)
        config.stop_token_ids = self._ends if may_end else set()
        if setting == "stateful":
            return list(self._stateful.generate(_tensor(prompts), config).tokens)
        tensors = [_tensor([prompt]) for prompt in prompts]
        results = self._batching.generate(tensors, [config] * len(prompts))
        return [result.m_generation_ids[0] for result in results]

    def logits(self, tokens: list[int]) -> Any:
        model = ov.Core().compile_model(
            self._folder / "openvino_model.xml", "CPU", self._properties
        )
        inputs = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(len(tokens))[None],
            "beam_idx": np.zeros(1, np.int32),
        }
        wanted = {port.any_name: inputs[port.any_name] for port in model.inputs}
        return model.create_infer_request().infer(wanted)["logits"][0]

    @functools.cached_property
    def _batching(self) -> Any:
        scheduler = genai.SchedulerConfig()
        scheduler.enable_prefix_caching, scheduler.cache_size = True, 1  # GB
        scheduler.max_num_batched_tokens = _STEP_TOKENS
        return genai.ContinuousBatchingPipeline(self._folder, scheduler, "CPU", self._properties)

    @functools.cached_property
    def _stateful(self) -> Any:
        return genai.LLMPipeline(self._folder, "CPU", ATTENTION_BACKEND="SDPA", **self._properties)


def _tensor(prompts: Prompts) -> Any:
    return ov.Tensor(np.array(prompts, np.int64))


def _exported(source: Source, form: str) -> Path:
    """Return the folder of the form "fp16" or "int8", and export it if it is not there."""
    folder = Path(source.converted, f"openvino-{form}")
    if not folder.exists():
        if not (exporter := shutil.which(source.exporter)):
            raise FileNotFoundError(f"there is no {source.exporter}; see --optimum-cli")
        with TemporaryDirectory(dir=source.converted) as place:
            draft = Path(place, "draft")
            command = [exporter, "export", "openvino", "--model", source.checkpoint, str(draft)]
            options = ["--task", "text-generation-with-past", "--weight-format", form]
            done = subprocess.run(command + options, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"the export failed: {done.stderr.strip().splitlines()[-1:]}")
            draft.rename(folder)
    return folder
