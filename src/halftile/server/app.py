"""The routes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from halftile.arrays import Array
from halftile.models import Embedder, LanguageModel, Reranker
from halftile.server import errors, vectors
from halftile.server.answers import answer
from halftile.server.batching import Batcher
from halftile.server.catalog import Catalog, Model
from halftile.server.chat import Chat
from halftile.server.completions import Completions
from halftile.server.guard import Guard
from halftile.server.limits import Limits
from halftile.server.metrics import Metrics
from halftile.server.schemas import ChatBody, CompletionBody, EmbeddingBody, RerankBody


def create_app(models: Mapping[str, Model], keys: Sequence[str], limits: Limits) -> FastAPI:
    catalog = Catalog(models)
    metrics = Metrics(catalog.of_kind(LanguageModel))
    batchers = _batchers(catalog, metrics)

    # FastAPI's pages of documentation load scripts from the web, and its telemetry quotes bodies.
    app = FastAPI(openapi_url=None, redirect_slashes=False, telemetry={"exclude": lambda _: True})
    app.add_middleware(Guard, keys, limits, metrics)
    for kind in (errors.ApiError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, errors.respond)

    @app.post("/v1/chat/completions")
    async def chat(body: ChatBody, request: Request) -> Response:
        name, model = catalog.find(body.model, LanguageModel)
        messages = [message.for_template() for message in body.messages]
        return await answer(name, model, [messages], body, Chat(model, body), request.state.visit)

    @app.post("/v1/completions")
    async def complete(body: CompletionBody, request: Request) -> Response:
        name, model = catalog.find(body.model, LanguageModel)
        endpoint = Completions(model, body)
        return await answer(name, model, body.prompts(), body, endpoint, request.state.visit)

    @app.post("/v1/embeddings")
    async def embed(body: EmbeddingBody) -> Response:
        name, model = catalog.find(body.model, Embedder)
        return await vectors.embed(name, model, batchers[name], body)

    @app.post("/v1/rerank")
    @app.post("/v2/rerank")  # where Cohere's newer clients look
    async def rerank(body: RerankBody) -> Response:
        name, _ = catalog.find(body.model, Reranker)
        return await vectors.rerank(name, batchers[name], body)

    @app.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        return {"object": "list", "data": catalog.describe_all()}

    @app.get("/v1/models/{name:path}")
    async def describe_model(name: str) -> dict[str, Any]:
        return catalog.describe(name)

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    async def report() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _batchers(catalog: Catalog, metrics: Metrics) -> dict[str, Batcher]:
    def batcher(name: str, model: Embedder | Reranker, compute: Callable[..., Array]) -> Batcher:
        def observe(texts: int) -> None:
            metrics.batches.labels(name).inc()
            metrics.texts.labels(name).inc(texts)

        return Batcher(compute, model.count_tokens, observe)

    embedders, rerankers = catalog.of_kind(Embedder), catalog.of_kind(Reranker)
    return {name: batcher(name, model, model.encode) for name, model in embedders.items()} | {
        name: batcher(name, model, model.predict) for name, model in rerankers.items()
    }
