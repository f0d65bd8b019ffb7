"""The answers of /v1/embeddings and /v1/rerank."""

import asyncio
import base64
import uuid
from typing import Any

import numpy as np
from fastapi import Response
from pydantic_core import to_json

from halftile.arrays import Array
from halftile.models import Embedder
from halftile.server.batching import Batcher
from halftile.server.errors import ApiError
from halftile.server.schemas import EmbeddingBody, RerankBody

_FEW = 16  # vectors, which take less time to write than to hand to a thread


async def embed(name: str, model: Embedder, batcher: Batcher, body: EmbeddingBody) -> Response:
    options: dict[str, Any] = {}
    if body.dimensions not in (None, model.dimension):
        if body.dimensions > model.dimension:
            raise ApiError(400, f"dimensions must be at most {model.dimension}", "dimensions")
        options = {"truncate_dim": body.dimensions, "normalize": True}  # as OpenAI does
    vectors, tokens = await batcher.run(body.input, **options)
    write = _base64 if body.encoding_format == "base64" else _floats

    def respond() -> Response:
        data = [
            {"object": "embedding", "index": index, "embedding": write(vector)}
            for index, vector in enumerate(vectors)
        ]
        return _json({"object": "list", "model": name, "data": data, "usage": _usage(tokens)})

    return respond() if len(vectors) <= _FEW else await asyncio.to_thread(respond)


async def rerank(name: str, batcher: Batcher, body: RerankBody) -> Response:
    pairs = [(body.query, document.text) for document in body.documents]
    scores, tokens = await batcher.run(pairs) if pairs else (np.empty(0), 0)
    if scores.ndim != 1:
        message = f"{name} gives {scores.shape[1]} scores for a pair, and ranking needs one"
        raise ApiError(400, message, "model")
    results = [
        {"index": index, "relevance_score": float(scores[index])}
        | ({"document": {"text": pairs[index][1]}} if body.return_documents else {})
        for index in np.argsort(-scores, kind="stable")[: body.top_n].tolist()
    ]
    head = {"id": f"rerank-{uuid.uuid4().hex}", "object": "list", "model": name}
    return _json(head | {"results": results, "usage": _usage(tokens)})


def _floats(vector: Array) -> Any:
    return vector.tolist()


def _base64(vector: Array) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def _usage(tokens: int) -> dict[str, int]:
    return {"prompt_tokens": tokens, "total_tokens": tokens}


def _json(content: dict[str, Any]) -> Response:
    """pydantic writes floats several times as fast as the standard library."""
    return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")
