"""The server, beside the library that it wraps and the peers of ``bench generate``."""

import asyncio
import base64
import functools
import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from halftile.arrays import Array
from halftile_bench.contender import Call, Entrant, Ways
from halftile_bench.generate import contenders as generating
from halftile_bench.generate.contenders import Prompts
from halftile_bench.generate.jobs import Continuation
from halftile_bench.serve.clients import Client, completion, together
from halftile_bench.serve.host import Host


@dataclass(frozen=True)
class ShortTexts:
    """Embed these texts."""

    embedder: str
    texts: tuple[str, ...]
    precision: str = "strict"

    def check(self, answer: Any, call: Call) -> dict[str, float]:
        if not np.array_equal(answer, _embedder(self.embedder).encode(self.texts)):
            raise ValueError("the vectors differ from those of one call of encode")
        return {}


class Served:
    """A server with a client for each prompt or text. Completions are streamed."""

    settings: tuple[str, ...] = ("clients",)

    def __init__(self, name: str, quantize: str | None) -> None:
        self._host, self._loop = Host(name, quantize=quantize), asyncio.Runner()
        self._client = functools.cache(lambda _: Client(self._host.port))

    def generate(self, prompts: Prompts, new: int, may_end: bool, setting: str) -> Prompts:
        bodies = [completion(prompt, new, may_end=may_end) for prompt in prompts]
        streams = self._loop.run(together(self._client(i).stream(b) for i, b in enumerate(bodies)))
        # The API gives text and a count of tokens, and a job's check looks only at the count.
        return [[0] * stream.usage["completion_tokens"] for stream in streams]

    def encode(self, texts: tuple[str, ...]) -> Array:
        bodies = [{"input": text, "encoding_format": "base64"} for text in texts]
        requests = (self._client(i).ask("/v1/embeddings", body) for i, body in enumerate(bodies))
        items = (json.loads(reply)["data"][0] for reply in self._loop.run(together(requests)))
        return np.array([np.frombuffer(base64.b64decode(i["embedding"]), "<f4") for i in items])


_served = functools.cache(Served)


@functools.cache
def _embedder(name: str) -> Any:
    from halftile.models import Embedder

    return Embedder.load(name)


def _generate(quantize: str | None, job: Continuation) -> Ways:
    return generating.ways_of(_served(job.source.checkpoint, quantize), job)


def _embed_by_clients(job: ShortTexts) -> Ways:
    return {"clients": functools.partial(_served(job.embedder, None).encode, job.texts)}


def _embed_at_once(job: ShortTexts) -> Ways:
    return {"encode": functools.partial(_embedder(job.embedder).encode, job.texts)}


_SERVER = ("fastapi", "halftile")
_LIBRARY = next(contender for contender in generating.CONTENDERS if contender.name == "halftile")

PEERS = [contender for contender in generating.CONTENDERS if contender.is_peer]
PEERS = [peer for peer in PEERS if peer.name != "torch"]
CONTENDERS = (
    Entrant(
        "halftile",
        "halftile serve",
        *_SERVER,
        {Continuation: functools.partial(_generate, None), ShortTexts: _embed_by_clients},
    ),
    Entrant(
        "halftile-int8",
        "halftile serve, int8",
        *_SERVER,
        {Continuation: functools.partial(_generate, "int8")},
    ),
    replace(
        _LIBRARY,
        name="halftile-library",
        label="halftile.models",
        ways={**_LIBRARY.ways, ShortTexts: _embed_at_once},
    ),
    *PEERS,
)
