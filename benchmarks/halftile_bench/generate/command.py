"""The course of a run of ``halftile bench generate``."""

import argparse
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from halftile.arrays import Array
from halftile.io.errors import CommandError
from halftile.io.tables import figure, print_paragraph
from halftile.models import CheckpointError, LanguageModel
from halftile.models.checkpoint import Checkpoint
from halftile.models.families import read_architecture
from halftile_bench import ceilings
from halftile_bench.footprint import megabytes
from halftile_bench.generate import SUITES, contenders, start
from halftile_bench.generate.contenders import CONTENDERS
from halftile_bench.generate.jobs import CHATS, Continuation, Source
from halftile_bench.model import sources
from halftile_bench.race import Lane, Schedule, race
from halftile_bench.run import Run
from halftile_bench.worker import WorkerError

_FULL = Schedule(rounds=9, turn=0.1, budget=15, behind=10, patience=60)
_QUICK = Schedule(rounds=3, turn=0.02, budget=2, behind=10, patience=5)

_PLAIN = ("halftile-plain", "halftile-int8-plain")
_PEERS = ("llama-bf16", "llama-q8_0", "openvino-fp16", "openvino-int8")
_LABELS = {contender.name: contender.label for contender in CONTENDERS}

# For each suite, which of our forms are compared with the best of which others.
_LOSSLESS = ("halftile-plain", ["llama-bf16", "openvino-fp16", "torch"])
_INT8 = ("halftile-int8-plain", ["llama-q8_0", "openvino-int8"])
_SPECULATING = [("halftile", ["llama-q8_0", "openvino-int8"]), ("halftile", ["halftile-plain"])]


Work = tuple[float, float]  # tokens, and their seconds


@dataclass(frozen=True)
class Sizes:
    new: int
    context: int
    prompt: int
    checked: int  # random tokens, for a model that cannot chat


def main(args: argparse.Namespace) -> int:
    """Run the benchmark, and return the exit status."""
    run = Run("generate", args, CONTENDERS, _QUICK if args.quick else _FULL)
    name = run.facts["model"] = args.name or ("gemma3-tiny" if args.quick else sources.SMOLLM2)
    sizes = Sizes(8, 300, 64, 16) if args.quick else Sizes(96, 2000, 512, 128)
    sizes = replace(sizes, new=args.new_tokens or sizes.new)
    with (
        sources.checkpoint(name, sizes.context + sizes.new) as checkpoint,
        TemporaryDirectory(prefix="halftile-") as folder,
    ):
        Path(converted := args.converted or folder).mkdir(parents=True, exist_ok=True)
        try:
            suites = Suites(run, Source(checkpoint, converted, args.optimum_cli), sizes)
        except CheckpointError as error:
            raise CommandError(str(error)) from error
        with run:
            print_paragraph(f"Model: {name}{', with random weights' * (name in sources.RANDOM)}")
            run.call_suites(suites, SUITES)
    return run.status


class Suites:
    def __init__(self, run: Run, source: Source, sizes: Sizes) -> None:
        self._run, self._sizes = run, sizes
        self._checkpoint = Checkpoint(source.checkpoint)
        self._model = read_architecture(self._checkpoint.config)
        self._exact = LanguageModel.load(source.checkpoint, dtype=np.float32)
        self._source = replace(source, end_tokens=tuple(self._exact._config.end_tokens))
        self._chats = self._exact.chat_template is not None

    def divergence(self) -> None:
        texts = [self._random(self._sizes.checked)]
        if self._chats:
            answers = self._exact.generate_batch(self._prompts, max_new_tokens=self._sizes.new)
            texts = [(*p, *a.tokens) for p, a in zip(self._prompts, answers, strict=True)]
        lanes = self._lanes(*_PLAIN, *_PEERS, "torch")
        rows: dict[str, list[Array]] = {}
        for text in texts:
            exact = _log_softmax(self._exact.logits(text))
            for lane in lanes:
                if (logits := self._ask(lane, contenders.logits, list(text))) is not None:
                    own = _log_softmax(logits)
                    each = (np.exp(exact) * (exact - own)).sum(1), own.argmax(1) == exact.argmax(1)
                    rows.setdefault(lane.contender.name, []).append(np.stack(each))
        means = {name: np.hstack(parts).mean(1).tolist() for name, parts in rows.items()}
        count = sum(map(len, texts))
        self._run.record("divergence", tokens=count, divergence_and_agreement=means)
        self._run.print_by_contender(
            "Divergence",
            f"The mean KL divergence from halftile's float32, over {count:,} tokens"
            f"{' of the chats and their answers' if self._chats else ', which are random'}.",
            ["KL divergence", "Same best token"],
            {name: [f"{kl:.2e}", f"{same:.1%}"] for name, (kl, same) in means.items()},
        )

    def chat(self) -> None:
        new, chats = self._sizes.new, self._chats
        jobs = [Continuation(self._source, (p,), new, may_end=chats) for p in self._prompts]
        # Random weights repeat themselves, which would flatter speculation.
        speculating = ["halftile", "halftile-int8"] if chats else []
        what = f"{len(jobs)} chat prompts" if chats else "a random prompt"
        caption = f"Greedy answers of up to {new} tokens to {what}, already read."
        self._speeds("chat", caption, jobs, [*speculating, *_PLAIN, *_PEERS])

    def context(self) -> None:
        count, new = self._sizes.context, min(self._sizes.new, 32)
        job = Continuation(self._source, (self._random(count),), new)
        caption = f"{new} greedy tokens after {count:,} random ones, already read."
        self._speeds("context", caption, [job], [*_PLAIN, *_PEERS])

    def prompt(self) -> None:
        job = Continuation(self._source, (self._random(self._sizes.prompt),), 1, fresh=True)
        caption = f"Reading {self._sizes.prompt} random tokens, and choosing the next."
        self._speeds("prompt", caption, [job], [*_PLAIN, *_PEERS, "torch"])

    def batch(self) -> None:
        lanes, prompts = self._lanes(*_PLAIN), [self._random(8, seed) for seed in range(8)]
        one, eight = (
            self._race("batch", Continuation(self._source, some, self._sizes.new), lanes)
            for some in ((prompts[0],), tuple(prompts))
        )
        gains = {name: _speed(eight[name]) / _speed(one[name]) for name in one if name in eight}
        self._run.print_by_contender(
            "Batch",
            f"Tokens a second in all, for {self._sizes.new} after each prompt of 8.",
            ["One prompt", "Eight prompts", "Gain"],
            {
                n: [figure(_speed(one[n])), figure(_speed(eight[n])), f"{gain:.2f}×"]
                for n, gain in gains.items()
            },
        )
        for name, gain in gains.items():
            self._run.summarise(f"Eight prompts over one: {_LABELS[name]}", max, [gain])

    def start(self) -> None:
        prompt = _messages(CHATS[0]) if self._chats else self._prompts[0]
        names = [lane.contender.name for lane in self._lanes("halftile", *_PLAIN, "torch")]
        starts: dict[str, list[start.Start]] = {name: [] for name in names}
        for _ in range(min(self._run.schedule.rounds, 3)):
            for name in names:
                new = 4 if name == "torch" else self._sizes.new
                starts[name].append(start.measure(name, self._source.checkpoint, prompt, new))
        best = {name: min(each, key=lambda s: s.seconds) for name, each in starts.items()}
        stored = self._checkpoint.tensors().nbytes
        self._run.record("start", stored=stored, starts={n: asdict(s) for n, s in best.items()})
        self._run.print_by_contender(
            "Start",
            "From a new process to its first token, with the files cached; the speed of its first "
            "answer; and its peak memory, with the copies for speculation. The checkpoint has "
            f"{megabytes(stored)} MB.",
            ["Seconds", "Tokens/s", "Peak MB", "Of which imports", "Peak over checkpoint"],
            {
                name: [
                    figure(s.seconds),
                    figure(max(each.answer_rate for each in starts[name])),
                    *map(megabytes, (s.peak_bytes, s.imported_bytes)),
                    f"{s.peak_bytes / stored:.2f}×",
                ]
                for name, s in best.items()
            },
        )

    def _speeds(self, suite: str, caption: str, jobs: list[Continuation], names: list[str]) -> None:
        lanes = self._lanes(*names)
        bandwidths: list[float] = []
        sizes = {lane.contender.name: self._ask(lane, contenders.weight_bytes) for lane in lanes}

        def measure_ceiling(_: float) -> None:
            if suite != "prompt" and (size := next(filter(None, sizes.values()), None)):
                bandwidths.append(ceilings.memory(size, 0.1))

        each = [self._race(suite, job, lanes, measure_ceiling) for job in jobs]
        names = [name for name in names if all(name in work for work in each)]
        speeds = {name: _speed(*(work[name] for work in each)) for name in names}
        rows = {name: [figure(speed)] for name, speed in speeds.items()}
        if bandwidths:
            ceiling = max(bandwidths)
            cached = self._cached_bytes(len(jobs[0].prompts[0]) + jobs[0].new // 2)
            caption += (
                f" The ceiling is {figure(ceiling / 1e9)} GB/s, the best read from a buffer of "
                "the first row's size. The share counts a step's weights, keys and values once for "
                "each token, so speculation can pass it."
            )
            for name, speed in speeds.items():
                share = speed * (sizes[name] + cached) / ceiling
                rows[name] += [megabytes(sizes[name]), f"{share:.0%}"]
        titles = ["Tokens/s", *(["Weights MB", "Of the ceiling"] if bandwidths else [])]
        self._run.print_by_contender(suite.capitalize(), caption, titles, rows)
        for ours, others in (_LOSSLESS, *_SPECULATING, _INT8):
            rival = max((n for n in others if n in speeds), key=speeds.__getitem__, default=None)
            if ours in speeds and rival:
                work = f"{suite.capitalize()}: {_LABELS[ours]} vs {_LABELS[rival]}"
                self._run.summarise(work, max, [speeds[ours] / speeds[rival]])
                ratios = [_speed(w[ours]) / _speed(w[rival]) for w in each if len(each) > 1]
                self._run.summarise(f"{work}: worst prompt", min, ratios)

    def _race(
        self,
        suite: str,
        job: Continuation,
        lanes: list[Lane],
        after_round: Callable[[float], None] = lambda _: None,
    ) -> dict[str, Work]:
        outcomes = race(job, lanes, self._run.schedule, after_round)
        read = len(job.prompts[0]) if job.fresh else None
        work = f"{suite}, {len(job.prompts)} × ({len(job.prompts[0])} + {job.new}) tokens"
        self._run.record(suite, outcomes, tokens=read or job.new * len(job.prompts), work=work)
        if any(o.failure and name.startswith("halftile") for name, o in outcomes.items()):
            self._run.status = 1
        done = {name: outcome for name, outcome in outcomes.items() if not outcome.failure}
        return {name: (read or o.checks["tokens"], o.seconds) for name, o in done.items()}

    def _lanes(self, *names: str) -> list[Lane]:
        return [n for n in self._run.lanes(names, Continuation) if n.contender.name in names]

    def _ask(self, lane: Lane, function: Any, *args: Any) -> Any:
        try:
            worker = lane.worker_for(Continuation(self._source, ((1,),), 1))
            return worker.call(function, lane.contender.name, self._source, *args)
        except WorkerError as error:
            self._run.note(f"{lane.contender.label} {error.kind}: {error}")
            return None

    @cached_property
    def _prompts(self) -> list[tuple[int, ...]]:
        if not self._chats:
            return [self._random(16)]
        return [tuple(self._exact.tokenize(_messages(chat))) for chat in CHATS]

    def _random(self, count: int, seed: int = 0) -> tuple[int, ...]:
        rng = np.random.default_rng(seed)
        return tuple(rng.integers(3, self._model.vocab_size, count).tolist())

    def _cached_bytes(self, positions: int) -> int:
        return sum(
            min(layer.window or positions, positions) * layer.kv_heads * layer.head_size * 4
            for layer in self._model.layers
        )


def _speed(*works: Work) -> float:
    return sum(tokens for tokens, _ in works) / sum(seconds for _, seconds in works)


def _messages(text: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": text}]


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))
