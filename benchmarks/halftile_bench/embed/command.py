"""The course of a run of ``halftile bench embed``."""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import halftile as ht
from halftile.arrays import Array
from halftile.io.errors import CommandError
from halftile.io.tables import figure, print_paragraph
from halftile.models import CheckpointError
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.tokenizer import load_tokenizer
from halftile.models.families import read_architecture
from halftile.models.families.architecture import Architecture
from halftile_bench import ceilings
from halftile_bench.embed import SUITES, contenders, texts
from halftile_bench.embed.contenders import CONTENDERS, MODES
from halftile_bench.embed.exports import sentence_transformer
from halftile_bench.embed.texts import Embedding, Source
from halftile_bench.footprint import in_fresh_process
from halftile_bench.outcome import Outcomes
from halftile_bench.race import Lane, Schedule, race
from halftile_bench.run import Run
from halftile_bench.worker import WorkerError

_FULL = Schedule(rounds=11, turn=0.1, budget=7, behind=1.4, patience=20)
_QUICK = Schedule(rounds=3, turn=0.02, budget=1, behind=1.4, patience=5)

_LABELS = {contender.name: contender.label for contender in CONTENDERS}
_PEERS = {contender.name for contender in CONTENDERS if contender.is_peer}
_NEIGHBOURS = 10
_STARTS = {
    "halftile": "from halftile.models import Embedder; load = Embedder.load",
    "sentence-transformers": "from sentence_transformers import SentenceTransformer as load",
}


def main(args: argparse.Namespace) -> int:
    """Run the benchmark, and return the exit status."""
    run = Run("embed", args, CONTENDERS, _QUICK if args.quick else _FULL)
    run.facts["model"] = args.name
    with TemporaryDirectory(prefix="halftile-") as folder:
        Path(args.cache or folder).mkdir(parents=True, exist_ok=True)
        try:
            suites = Suites(run, args.name, args.cache or folder, args.wordnet, args.quick)
        except CheckpointError as error:
            raise CommandError(str(error)) from error
        with run:
            print_paragraph(f"Model: {args.name}")
            run.call_suites(suites, SUITES)
    return run.status


class Suites:
    def __init__(self, run: Run, name: str, cache: str, wordnet: Path, quick: bool) -> None:
        self._run, self._quick = run, quick
        self._corpus = texts.definitions(wordnet)
        checkpoint = Checkpoint(name)
        self._tokenizer = load_tokenizer(checkpoint)
        self._model = read_architecture(checkpoint.config)
        self._small = self._model.hidden_size < 512
        calibration = texts.sample(self._corpus, 8 if quick else 124, seed=1)
        calibration += texts.passages(self._corpus[::-1], self._tokenizer, 4)
        self._source = Source(name, cache, calibration)

    def accuracy(self) -> None:
        count, checked = (40, 8) if self._quick else (1000, 200) if self._small else (300, 50)
        long = texts.passages(
            self._corpus, self._tokenizer, 8 if self._small and not self._quick else 2
        )
        job = Embedding(self._source, long + texts.sample(self._corpus, count), (8,))
        short = Embedding(self._source, (texts.QUERY,), (1,))
        path = Path(self._source.cache, f"float64-{checked}.npy")
        if not path.exists():
            np.save(path, in_fresh_process(_in_float64, self._source, job.texts[:checked]))
        exact, rows, best = _unit_rows(np.load(path)), {}, None
        for lane in (lane for _, lanes in self._modes() for lane in lanes):
            name = lane.contender.name
            try:
                own = _unit_rows(lane.worker_for(short).call(contenders.vectors, name, job))
            except WorkerError as error:
                self._run.note(f"{lane.contender.label} {error.kind}: {error}")
                continue
            found = ht.knn(own.astype(np.float32), None, _NEIGHBOURS).indices
            best = found if best is None else best
            overlap = (found[:, :, None] == best[:, None, :]).any(2).mean()
            rows[name] = [float((own[:checked] * exact).sum(1).min()), float(overlap)]
        self._run.record("accuracy", cosine_and_overlap=rows)
        self._run.print_by_contender(
            "Accuracy",
            f"The worst cosine with float64 among {checked} texts, and how many of the "
            f"{_NEIGHBOURS} nearest neighbours among {len(job.texts):,} are the first row's too.",
            ["Worst cosine", "Overlap"],
            {name: [f"{cosine:.8f}", f"{share:.1%}"] for name, (cosine, share) in rows.items()},
        )

    def definitions(self) -> None:
        count, size = (2, 8) if self._quick else (8, 64) if self._small else (4, 32)
        chosen = texts.whole_batches(self._corpus, self._tokenizer, count, size)
        self._speeds("definitions", Embedding(self._source, chosen, (size // 2, size)))

    def passages(self) -> None:
        count = 2 if self._quick else 32 if self._small else 8
        chosen = texts.passages(self._corpus, self._tokenizer, count)
        self._speeds("passages", Embedding(self._source, chosen, (1, 4)))

    def query(self) -> None:
        self._speeds("query", Embedding(self._source, (texts.QUERY,), (1,)))

    def start(self) -> None:
        present = [lane.contender.name for _, lanes in self._modes() for lane in lanes]
        programs = {f"{package}-float32": load for package, load in _STARTS.items()}
        turns: dict[str, list[float]] = {name: [] for name in programs if name in present}
        for _ in range(min(self._run.schedule.rounds, 3)):
            for name, times in turns.items():
                times.append(_seconds_to_start(programs[name], self._source.checkpoint))
        seconds = {name: min(times) for name, times in turns.items()}
        self._run.record("start", seconds=turns)
        caption = "From a new process to its first vector, with the files cached."
        self._run.print_by_contender(
            "Start", caption, ["Seconds"], {name: [figure(s)] for name, s in seconds.items()}
        )
        if len(seconds) == 2:
            ours, theirs = seconds.values()
            self._run.summarise("Start vs sentence-transformers", max, [theirs / ours])

    def _speeds(self, suite: str, job: Embedding) -> None:
        count = len(job.texts)
        lengths = [len(each) for each in self._tokenizer.encode_batch_fast(job.texts)]
        operations, rows = _operations(self._model, lengths), {}
        for mode, lanes in self._modes():
            outcomes, ceiling = self._race(job, mode, lanes)
            work = f"{count} × {sum(lengths) / count:.0f} tokens, {MODES[mode]}"
            self._run.record(suite, outcomes, texts=count, work=work, ceiling=ceiling)
            seconds = {name: o.seconds for name, o in outcomes.items() if not o.failure}
            for name, own in seconds.items():
                speed = figure(1e3 * own if count == 1 else count / own)
                setting = "" if name.startswith("halftile") else outcomes[name].setting
                rows[name] = [speed, f"{operations / own / ceiling:.0%}", setting]
            ours = f"halftile-{mode}"
            self._run.status |= ours in outcomes and ours not in seconds
            rival = min(seconds.keys() & _PEERS, key=seconds.__getitem__, default="")
            for pair in (ours, rival), (f"accelerate-{mode}", f"sentence-transformers-{mode}"):
                if seconds.keys() >= set(pair):
                    title = f"{suite.capitalize()}: {' vs '.join(map(_LABELS.__getitem__, pair))}"
                    self._run.summarise(title, max, [seconds[pair[1]] / seconds[pair[0]]])
        self._run.print_by_contender(
            suite.capitalize(),
            f"{count} of {sum(lengths) / count:.0f} tokens on average. The ceiling is a loop of "
            "the mode's product instruction alone.",
            ["Milliseconds" if count == 1 else "Texts/s", "Of the ceiling", "Best setting"],
            rows,
        )

    def _race(self, job: Embedding, mode: str, lanes: list[Lane]) -> tuple[Outcomes, float]:
        rates = [ceilings.arithmetic(mode, 0.02)]
        outcomes = race(
            job, lanes, self._run.schedule, lambda _: rates.append(ceilings.arithmetic(mode, 0.02))
        )
        return outcomes, median(rates)

    def _modes(self) -> Iterator[tuple[str, list[Lane]]]:
        everyone = self._run.lanes(_LABELS, Embedding)
        for mode in MODES:
            if lanes := [lane for lane in everyone if lane.contender.name.endswith(mode)]:
                yield mode, lanes


def _operations(model: Architecture, lengths: list[int]) -> int:
    """In the products and in attention, two to a multiply-add."""
    total = 0
    for layer in model.layers:
        queries, keys = layer.heads * layer.head_size, layer.kv_heads * layer.head_size
        inner = layer.intermediate_size * (3 if layer.names.keys() & {"gate", "gate_up"} else 2)
        weights = model.hidden_size * (2 * queries + 2 * keys + inner)
        reach = 2 * layer.window - 1 if layer.window else max(lengths)
        total += sum(n * (weights + 2 * queries * min(n, reach)) for n in lengths)
    return 2 * total


def _in_float64(source: Source, some: tuple[str, ...]) -> Any:
    return sentence_transformer(source.checkpoint).double().encode(list(some), batch_size=8)


def _seconds_to_start(load: str, checkpoint: str) -> float:
    program = f"{load}; load({checkpoint!r}).encode('a query'); import time; print(time.time())"
    began = time.time()
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    if done.returncode:
        raise CommandError(f"a contender failed to start: {done.stderr.strip().splitlines()[-1:]}")
    return float(done.stdout.splitlines()[-1]) - began


def _unit_rows(vectors: Array) -> Array:
    rows = vectors.astype(np.float64)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))
