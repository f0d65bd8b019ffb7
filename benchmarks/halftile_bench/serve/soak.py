"""Many requests of all kinds on a cache that is too small, each compared with its answer alone."""

import json
import random
import re
from collections.abc import Iterator
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from typing import Any

from halftile_bench.generate.jobs import CHATS
from halftile_bench.serve.clients import Client, Json, together

CLIENTS, STAGES = 16, 5
_REPEATS = 25  # how often each request comes, on average
_WORDS = " ".join(CHATS).split()


@dataclass
class Soak:
    """The counts of a run, and the server's resident bytes after each stage, where Linux tells."""

    compared: int = 0
    differing: int = 0
    refused: int = 0
    abandoned: int = 0
    preemptions: int = 0
    resident_bytes: list[float | None] = field(default_factory=list)


async def soak(port: int, count: int) -> Soak:
    rng, counts = random.Random(0), Soak()
    requests = [_request(rng, kind) for kind in range(max(count // _REPEATS, 8))]
    with closing(Client(port)) as client:
        alone = [await _answer(client, *request) for request in requests]

        async def work(draws: Iterator[int]) -> None:
            with closing(Client(port)) as own:
                for draw in draws:
                    if draw % 10 == 0:
                        await _abandon(own, draw)
                        counts.abandoned += 1
                        continue
                    which = draw // 10 % len(requests)
                    counts.differing += alone[which] != await _answer(own, *requests[which])
                    counts.compared += 1
                    counts.refused += own.status != 200

        for _ in range(STAGES):
            draws = iter([rng.randrange(10**9) for _ in range(count // STAGES)])
            await together(work(draws) for _ in range(CLIENTS))
            metrics = (await client.ask("/metrics")).decode()
            counts.resident_bytes.append(_metric(metrics, "process_resident_memory_bytes"))
            counts.preemptions = int(_metric(metrics, "halftile_preemptions_total") or 0)
    return counts


def _request(rng: random.Random, kind: int) -> tuple[str, Json]:
    """Answers come with their log-probabilities, where a changed bit shows at once."""
    text = " ".join(rng.choices(_WORDS, k=rng.randint(2, 8)))
    shared = {"max_tokens": rng.randint(1, 6), "seed": kind, "temperature": rng.choice([0, 0.8])}
    chat = {"messages": [{"role": "user", "content": text}], "logprobs": True, **shared}
    completion = {"prompt": text, "logprobs": 2, **shared}
    faults: list[Json] = [{"regex": "("}, {"prompt": [-1]}]
    kinds: list[tuple[str, Json]] = [
        ("/v1/completions", completion),
        ("/v1/completions", completion | {"echo": True}),
        ("/v1/completions", completion | {"n": 2}),
        ("/v1/completions", completion | {"response_format": {"type": "json_object"}}),
        ("/v1/completions", completion | {"logprobs": None}),
        ("/v1/completions", completion | rng.choice(faults)),
        ("/v1/chat/completions", chat),
        ("/v1/embeddings", {"input": text}),
    ]
    return kinds[kind % len(kinds)]


async def _answer(client: Client, path: str, body: Json) -> list[Any]:
    reply = json.loads(await client.ask(path, body))
    return [client.status, *map(reply.get, ("choices", "data", "error"))]


async def _abandon(client: Client, draw: int) -> None:
    body = {"prompt": f"{draw}", "max_tokens": 500, "min_tokens": 500, "stream": True}
    async with aclosing(client.pieces("/v1/completions", body)) as pieces:
        await anext(pieces)


def _metric(metrics: str, name: str) -> float | None:
    found = re.search(rf"^{name}(?:{{.*}})? (\S+)$", metrics, re.MULTILINE)
    return float(found[1]) if found else None
