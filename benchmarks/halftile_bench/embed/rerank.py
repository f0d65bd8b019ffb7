"""``halftile bench rerank``: `Reranker` beside sentence-transformers, ONNX Runtime and OpenVINO."""

import argparse
from pathlib import Path

import numpy as np

from halftile_bench.embed import add_options, contenders, texts
from halftile_bench.embed.speeds import Speeds, in_float64
from halftile_bench.embed.texts import Embedding, Item
from halftile_bench.footprint import in_fresh_process
from halftile_bench.worker import WorkerError

SUITES = ("accuracy", "passages")
MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"

_PASSAGE_TOKENS = (40, 120)  # as most of MS MARCO's have


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the ``bench rerank`` command."""
    parser.description = "Time halftile.models.Reranker and its peers on 100 passages for a query."
    parser.set_defaults(run=lambda args: Suites.main("rerank", args, SUITES))
    add_options(parser, MS_MARCO, SUITES)


class Suites(Speeds):
    def _calibration(self) -> tuple[Item, ...]:
        return self._pairs(self._corpus[::-1], 4 if self._quick else 64)

    def passages(self) -> None:
        pairs = self._pairs(self._corpus, 4 if self._quick else 100)
        self._speeds("passages", Embedding(self._source, pairs, (4, 16)))

    def accuracy(self) -> None:
        job = Embedding(self._source, self._pairs(self._corpus, 4 if self._quick else 40), (8,))
        first = Embedding(self._source, job.texts[:1], (1,))
        path = Path(self._source.cache, f"float64-{len(job.texts)}.npy")
        if not path.exists():
            np.save(path, in_fresh_process(in_float64, self._source, job.texts))
        errors = {}
        for lane in (lane for _, lanes in self._modes() for lane in lanes):
            name = lane.contender.name
            try:
                scores = lane.worker_for(first).call(contenders.vectors, name, job)
            except WorkerError as error:
                self._run.note(f"{lane.contender.label} {error.kind}: {error}")
                continue
            errors[name] = float(np.abs(scores - np.load(path)).max())
        self._run.record("accuracy", errors=errors)
        self._run.print_by_contender(
            "Accuracy",
            f"The largest difference from float64 among the scores of {len(job.texts)} pairs.",
            ["Error"],
            {name: [f"{error:.1e}"] for name, error in errors.items()},
        )

    def _pairs(self, corpus: list[str], count: int) -> tuple[Item, ...]:
        passages = texts.passages(corpus, self._tokenizer, count, *_PASSAGE_TOKENS)
        return tuple((texts.QUERY, passage) for passage in passages)
