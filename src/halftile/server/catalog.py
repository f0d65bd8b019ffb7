"""The models that were loaded at the start. A request can only choose among them."""

import time
from collections.abc import Mapping
from typing import Any, TypeVar

from halftile.models import Embedder, LanguageModel, Reranker
from halftile.server.errors import ApiError

Model = LanguageModel | Embedder | Reranker
M = TypeVar("M", bound=Model)

_KINDS = {LanguageModel: "language model", Embedder: "embedder", Reranker: "reranker"}


class Catalog:
    def __init__(self, models: Mapping[str, Model]) -> None:
        for name, model in models.items():
            if isinstance(model, LanguageModel) and model.tokenizer is None:
                raise ValueError(f"{name} has no tokenizer.json, so it cannot be served")
        self._models, self._created = dict(models), int(time.time())

    def of_kind(self, kind: type[M]) -> dict[str, M]:
        return {name: model for name, model in self._models.items() if isinstance(model, kind)}

    def find(self, name: str | None, kind: type[M]) -> tuple[str, M]:
        """Return a model with its name. Without a name, there must be just one of this kind."""
        able = self.of_kind(kind)
        if name is None and len(able) == 1:
            name = next(iter(able))
        if name in able:
            return name, able[name]
        if name is not None:
            self._require(name)
        known = ", ".join(able) or "none"
        raise ApiError(400, f"model must name a served {_KINDS[kind]}: {known}", "model")

    def describe(self, name: str) -> dict[str, Any]:
        self._require(name)
        return {"id": name, "object": "model", "created": self._created, "owned_by": "halftile"}

    def describe_all(self) -> list[dict[str, Any]]:
        return [self.describe(name) for name in self._models]

    def _require(self, name: str) -> None:
        if name not in self._models:
            message = f"there is no model {name!r:.80}; this server has {', '.join(self._models)}"
            raise ApiError(404, message, "model", "model_not_found")
