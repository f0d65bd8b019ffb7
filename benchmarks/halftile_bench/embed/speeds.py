"""What ``halftile bench embed`` and ``rerank`` share: a race among the libraries in each mode."""

import abc
import argparse
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from halftile.io.errors import CommandError
from halftile.io.tables import figure, print_paragraph
from halftile.models import CheckpointError
from halftile.models.checkpoint import Checkpoint
from halftile.models.checkpoint.tokenizer import load_tokenizer
from halftile.models.families import read_architecture
from halftile.models.families.architecture import Architecture
from halftile_bench import ceilings
from halftile_bench.embed import texts
from halftile_bench.embed.contenders import CONTENDERS, MODES
from halftile_bench.embed.exports import results, sentence_transformer
from halftile_bench.embed.texts import Embedding, Item, Source
from halftile_bench.outcome import Outcomes
from halftile_bench.race import Lane, Schedule, race
from halftile_bench.run import Run

_FULL = Schedule(rounds=11, turn=0.1, budget=7, behind=1.4, patience=20)
_QUICK = Schedule(rounds=3, turn=0.02, budget=1, behind=1.4, patience=5)

_LABELS = {contender.name: contender.label for contender in CONTENDERS}
_PEERS = {contender.name for contender in CONTENDERS if contender.is_peer}


class Speeds(abc.ABC):
    """A subclass has a method for each suite."""

    def __init__(self, run: Run, name: str, cache: str, wordnet: Path, quick: bool) -> None:
        self._run, self._quick = run, quick
        self._corpus = texts.definitions(wordnet)
        checkpoint = Checkpoint(name)
        self._tokenizer = load_tokenizer(checkpoint)
        self._model = read_architecture(checkpoint.config)
        self._source = Source(name, cache, self._calibration())

    @classmethod
    def main(cls, benchmark: str, args: argparse.Namespace, suites: tuple[str, ...]) -> int:
        run = Run(benchmark, args, CONTENDERS, _QUICK if args.quick else _FULL)
        run.facts["model"] = args.name
        with TemporaryDirectory(prefix="halftile-") as folder:
            Path(args.cache or folder).mkdir(parents=True, exist_ok=True)
            try:
                own = cls(run, args.name, args.cache or folder, args.wordnet, args.quick)
            except CheckpointError as error:
                raise CommandError(str(error)) from error
            with run:
                print_paragraph(f"Model: {args.name}")
                run.call_suites(own, suites)
        return run.status

    @abc.abstractmethod
    def _calibration(self) -> tuple[Item, ...]:
        """What OpenVINO fits its eight bits to."""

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


def in_float64(source: Source, items: tuple[Item, ...]) -> Any:
    return results(source, sentence_transformer(source).double(), items, batch_size=8)
