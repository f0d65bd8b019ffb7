"""From a new process to its first token, and the most memory that it then takes."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass

from halftile.io.errors import CommandError

# Each program defines `generate(count)`, as a user would write it. `before` is the peak memory
# after the imports.
_HALFTILE = """
from halftile.models import LanguageModel
before = peak()
model = LanguageModel.load(source, quantize="int8" if "int8" in name else None)
def generate(count):
    speculate = "plain" not in name
    model.generate(prompt, max_new_tokens=count, min_new_tokens=count, speculate=speculate)
"""

_TRANSFORMERS = """
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
before = peak()
model = AutoModelForCausalLM.from_pretrained(source, dtype="bfloat16")
if isinstance(prompt[0], dict):
    tokenizer = AutoTokenizer.from_pretrained(source)
    prompt = tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"]
def generate(count):
    model.generate(torch.tensor([prompt]), max_new_tokens=count, min_new_tokens=count)
"""

_PROGRAM = """
import json, resource, sys, time
name, source, prompt, new = json.loads(sys.argv[1])
def peak():
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
{}
generate(1)
first = time.time()
generate(new)
answer = time.time() - first
if name == "halftile":  # it would make its copies sooner or later
    while model.scheduler.speculator.copies.make_next(1):
        pass
print(json.dumps([first, answer, before, peak()]))
"""


@dataclass(frozen=True)
class Start:
    seconds: float
    answer_rate: float  # tokens a second
    imported_bytes: int
    peak_bytes: int


def measure(name: str, source: str, prompt: object, new: int) -> Start:
    """Start a contender, and after its first token let it write `new` more."""
    program = _PROGRAM.format(_TRANSFORMERS if name == "torch" else _HALFTILE)
    began = time.time()
    done = subprocess.run(
        [sys.executable, "-c", program, json.dumps([name, source, prompt, new])],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise CommandError(f"{name} failed to start: {done.stderr.strip().splitlines()[-1:]}")
    first, answer, imported, peak = json.loads(done.stdout.splitlines()[-1])
    return Start(first - began, new / answer, imported, peak)
