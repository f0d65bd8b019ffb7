"""The course of a run of ``halftile bench serve``."""

import argparse
import asyncio
from collections.abc import Callable, Coroutine, Iterable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from halftile.extras import import_extra
from halftile.io.errors import reporting_models
from halftile.io.tables import figure, print_heading, print_paragraph, print_table
from halftile.models import LanguageModel
from halftile_bench.contender import Job
from halftile_bench.footprint import megabytes
from halftile_bench.generate.jobs import CHATS, Continuation, Source
from halftile_bench.race import Schedule, race
from halftile_bench.run import Run
from halftile_bench.serve import SUITES, latencies, soak
from halftile_bench.serve.contenders import CONTENDERS, PEERS, ShortTexts
from halftile_bench.serve.host import Host

_FULL = Schedule(rounds=9, turn=0.3, budget=60, behind=10, patience=60)
_QUICK = Schedule(rounds=2, turn=0.02, budget=2, behind=10, patience=5)

_LIBRARY = "halftile-library"
_LABELS = {contender.name: contender.label for contender in CONTENDERS}
_SOAK_SEQUENCES = 6  # that the soak's cache has room for, which is fewer than its clients


@dataclass(frozen=True)
class Sizes:
    new: int
    long_prompt: int
    prefix: int
    requests: int


def main(args: argparse.Namespace) -> int:
    """Run the benchmark, and return the exit status."""
    import_extra("fastapi", "server", "this benchmark")
    run = Run("serve", args, CONTENDERS, _QUICK if args.quick else _FULL)
    run.facts["model"] = args.name
    sizes = Sizes(8, 300, 300, 40) if args.quick else Sizes(64, 4000, 2000, 2000)
    sizes = replace(sizes, new=args.new_tokens or sizes.new)
    with ExitStack() as resources:
        converted = args.converted or resources.enter_context(TemporaryDirectory())
        Path(converted).mkdir(parents=True, exist_ok=True)
        source = Source(args.name, converted, args.optimum_cli)
        with reporting_models():
            suites = Suites(run, source, args.embedder, sizes, resources)
        with run:
            print_paragraph(f"Model: {args.name}")
            run.call_suites(suites, SUITES)
    return run.status


class Suites:
    def __init__(
        self, run: Run, source: Source, embedder: str, sizes: Sizes, resources: ExitStack
    ) -> None:
        self._run, self._source, self._embedder = run, source, embedder
        self._sizes, self._resources = sizes, resources
        self._model = LanguageModel.load(source.checkpoint)
        self._chats = [self._chat(text) for text in CHATS]

    def sixteen(self) -> None:
        new, prompts = self._sizes.new, tuple(tuple(self._random(16, seed)) for seed in range(16))
        peers = [peer.name for peer in PEERS]
        speeds = self._race(
            "sixteen",
            f"Tokens a second in all, for {new} greedy tokens after each of 16 new prompts of 16. "
            "The server streams to a client for each, and the others get them as one batch.",
            [Continuation(self._source, prompts, new, fresh=True)],
            ["halftile-int8", _LIBRARY, *peers],
        )
        exact = [name for name in peers if name.endswith("16")]
        self._compare("Sixteen clients", speeds, "halftile", [_LIBRARY], exact, peers)
        self._compare("Sixteen clients", speeds, "halftile-int8", peers)

    def one(self) -> None:
        new = self._sizes.new
        speeds = self._race(
            "one",
            f"Tokens a second for greedy answers of {new} to {len(CHATS)} chat prompts, one at a "
            "time and already read.",
            [Continuation(self._source, (tuple(chat),), new) for chat in self._chats],
            [_LIBRARY],
        )
        self._compare("One client", speeds, "halftile", [_LIBRARY])

    def pause(self) -> None:
        long = self._random(self._sizes.long_prompt)
        self._ratio(
            "pause",
            f"A stream's longest pause while another client's {len(long):,} tokens are read, and "
            "its time for a token when it is alone.",
            ("Longest pause", "usual token"),
            lambda: latencies.pause(self._host.port, self._chats[2], long, self._sizes.new),
        )

    def prefix(self) -> None:
        shared = self._random(self._sizes.prefix)
        endings = [self._random(16, seed) for seed in (1, 2)]
        self._ratio(
            "prefix",
            f"The time to the first token, for two prompts that share {len(shared):,} tokens and "
            "end in 16 of their own.",
            ("Second request", "first request"),
            lambda: latencies.prefix(self._host.port, shared, endings),
        )

    def schema(self) -> None:
        prompt = self._chat(latencies.SCHEMA_PROMPT)
        self._ratio(
            "schema",
            f"The time of a token, in {self._sizes.new} that answer a request for JSON. The two "
            "answers differ, and so does what speculation gains on them.",
            ("With a schema", "without"),
            lambda: latencies.schema(self._host.port, prompt, self._sizes.new),
        )

    def embed(self) -> None:
        words = " ".join(CHATS).split()
        texts = tuple(" ".join(words[2 * i : 2 * i + 12]) for i in range(64))
        speeds = self._race(
            "embed",
            f"Texts a second with {self._embedder}: 64 clients that each send one text of twelve "
            "words, and one `encode` of them all.",
            [ShortTexts(self._embedder, texts)],
            [_LIBRARY],
        )
        self._compare("64 clients that embed", speeds, "halftile", [_LIBRARY])

    def soak(self) -> None:
        self._model.generate("a", max_new_tokens=1)
        budget = _SOAK_SEQUENCES * self._model.scheduler.stats().kv_bytes
        with closing(Host(self._source.checkpoint, self._embedder, kv_cache=budget)) as host:
            counts = asyncio.run(soak.soak(host.port, self._sizes.requests))
        self._run.record("soak", kv_cache=budget, **asdict(counts))
        print_heading("Soak")
        print_paragraph(
            f"{self._sizes.requests:,} mixed requests from {soak.CLIENTS} clients, with a KV cache "
            f"of {megabytes(budget)} MB. Each answer is compared with the one that it gets alone."
        )
        numbers = (counts.compared, counts.differing, counts.refused, counts.abandoned)
        print_table(
            ["Compared", "Differing", "Bad requests", "Disconnects", "MB after each fifth"],
            [[*(f"{n:,}" for n in numbers), "; ".join(map(megabytes, counts.resident_bytes))]],
        )
        self._run.summarise("Answers that differ under load", max, [counts.differing], "{:.0f}")
        if counts.differing:
            self._run.status = 1

    def _race(
        self, suite: str, caption: str, jobs: list[Job], names: list[str]
    ) -> dict[str, float]:
        """Print and return each contender's tokens or texts a second, over all the jobs."""
        lanes = self._run.lanes(names, type(jobs[0]))
        lanes = [lane for lane in lanes if lane.contender.name in ("halftile", *names)]
        seconds = dict.fromkeys((lane.contender.name for lane in lanes), 0.0)
        for job in jobs:
            outcomes = race(job, lanes, self._run.schedule)
            self._run.record(suite, outcomes, work=f"{suite}, {_size(job)} tokens or texts")
            for name, outcome in outcomes.items():
                seconds[name] += np.inf if outcome.failure else outcome.seconds
        speeds = {name: sum(map(_size, jobs)) / s for name, s in seconds.items() if s < np.inf}
        rows = {name: [figure(speed)] for name, speed in speeds.items()}
        self._run.print_by_contender(suite.capitalize(), caption, ["A second"], rows)
        return speeds

    def _compare(
        self, work: str, speeds: dict[str, float], ours: str, *groups: Iterable[str]
    ) -> None:
        """Summarise one of our forms against the best of each group."""
        able = ([name for name in group if name in speeds] for group in groups)
        for rival in dict.fromkeys(max(names, key=speeds.__getitem__) for names in able if names):
            if ours in speeds:
                title = f"{work}: {_LABELS[ours]} vs {_LABELS[rival]}"
                self._run.summarise(title, max, [speeds[ours] / speeds[rival]])

    def _ratio(
        self,
        suite: str,
        caption: str,
        titles: tuple[str, str],
        measure: Callable[[], Coroutine[Any, Any, tuple[float, float]]],
    ) -> None:
        """Print the medians of two times that are measured in turns, and their ratio."""
        turns = [asyncio.run(measure()) for _ in range(min(self._run.schedule.rounds, 3))]
        first, second = map(median, zip(*turns, strict=True))
        self._run.record(suite, turns=turns, titles=titles)
        print_heading(suite.capitalize())
        print_paragraph(caption)
        cells = [figure(1e3 * first), figure(1e3 * second)]
        print_table([f"{title.capitalize()}, ms" for title in titles], [cells])
        ratio = first / second if second else None
        self._run.summarise(
            f"{suite.capitalize()}: {titles[0].lower()} over {titles[1]}", max, [ratio], "{:.3g}×"
        )

    @cached_property
    def _host(self) -> Host:
        host = Host(self._source.checkpoint)
        self._resources.callback(host.close)
        return host

    def _chat(self, text: str) -> list[int]:
        return self._model.tokenize([{"role": "user", "content": text}])

    def _random(self, count: int, seed: int = 0) -> list[int]:
        rng = np.random.default_rng(seed)
        return list(rng.integers(3, self._model.tokenizer.get_vocab_size(), count).tolist())


def _size(job: Any) -> int:
    return len(job.texts) if isinstance(job, ShortTexts) else int(job.new) * len(job.prompts)
