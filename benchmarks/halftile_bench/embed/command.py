"""The course of a run of ``halftile bench embed``."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import halftile as ht
from halftile.arrays import Array
from halftile.io.errors import CommandError
from halftile.io.tables import figure, print_heading, print_paragraph, print_table
from halftile_bench import footprint
from halftile_bench.embed import SUITES, contenders, texts
from halftile_bench.embed.speeds import Speeds, in_float64
from halftile_bench.embed.texts import Embedding, Item
from halftile_bench.footprint import in_fresh_process
from halftile_bench.worker import WorkerError

_NEIGHBOURS = 10
_STARTS = {
    "halftile": "from halftile.models import Embedder; load = Embedder.load",
    "sentence-transformers": "from sentence_transformers import SentenceTransformer as load",
}


def main(args: argparse.Namespace) -> int:
    """Run the benchmark, and return the exit status."""
    return Suites.main("embed", args, SUITES)


class Suites(Speeds):
    def _calibration(self) -> tuple[Item, ...]:
        short = texts.sample(self._corpus, 8 if self._quick else 124, seed=1)
        return short + texts.passages(self._corpus[::-1], self._tokenizer, 4)

    @property
    def _small(self) -> bool:
        return self._model.hidden_size < 512

    def accuracy(self) -> None:
        count, checked = (40, 8) if self._quick else (1000, 200) if self._small else (300, 50)
        long = texts.passages(
            self._corpus, self._tokenizer, 8 if self._small and not self._quick else 2
        )
        job = Embedding(self._source, long + texts.sample(self._corpus, count), (8,))
        short = Embedding(self._source, (texts.QUERY,), (1,))
        path = Path(self._source.cache, f"float64-{checked}.npy")
        if not path.exists():
            np.save(path, in_fresh_process(in_float64, self._source, job.texts[:checked]))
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

    def longest(self) -> None:
        rows = []
        for share in (4,) if self._quick else (4, 2, 1):
            name = self._source.checkpoint
            tokens, seconds, peak = in_fresh_process(_one_text, name, self._corpus, share)
            self._run.record("longest", tokens=tokens, seconds=seconds, peak=peak)
            rows.append([f"{tokens:,}", figure(seconds), footprint.megabytes(peak)])
        print_heading("Longest")
        print_paragraph("halftile on one text of up to the model's limit, in a fresh process.")
        print_table(["Tokens", "Seconds", "Peak MB"], rows)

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


def _one_text(checkpoint: str, words: list[str], share: int) -> tuple[int, float, int | None]:
    """The tokens, seconds and peak bytes of a text that has a share of the most tokens."""
    from halftile.models import Embedder

    model = Embedder.load(checkpoint)
    whole = ". ".join(words[: model.max_tokens])
    text = whole[: model.tokenizer.encode(whole).offsets[model.max_tokens // share][0]]
    _, seconds, peak = footprint.measure(lambda: model.encode(text))
    return int(model.count_tokens([text])[0]), seconds, peak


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
