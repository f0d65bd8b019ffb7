"""Failures, in the shape that OpenAI's clients read."""

import json
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

log = logging.getLogger("halftile.server")

_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class ApiError(Exception):
    """A request that gets no answer. `param` is the field at fault."""

    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def body(self) -> dict[str, Any]:
        usual = "invalid_request_error" if self.status < 500 else "server_error"
        kind = _TYPES.get(self.status, usual)
        fields = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": fields}

    def response(self) -> Response:
        # As ASCII, since the message may quote a lone surrogate, which UTF-8 cannot hold.
        text = json.dumps(self.body())
        return Response(text, self.status, _HEADERS.get(self.status), "application/json")


def unsupported(field: str, remedy: str = "") -> ApiError:
    field = field[:60]
    return ApiError(400, f"{field} is not implemented{remedy}", field, "unsupported_parameter")


@contextmanager
def reporting_models() -> Iterator[None]:
    """Pass on what `halftile.models` has to say about a request."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ApiError(400, str(error)) from error
    except MemoryError as error:
        raise ApiError(503, str(error) or "the server is out of memory") from error


def as_api_error(error: Exception) -> ApiError:
    """Describe any failure for the client. One that was not foreseen is logged."""
    match error:
        case ApiError():
            return error
        case RequestValidationError():
            return _invalid_body(error)
        case HTTPException():
            return ApiError(error.status_code, error.detail)
    # Without the error's message, which may quote a prompt.
    log.error("%s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return ApiError(500, f"the server failed with {type(error).__name__}")


async def respond(_: Request, error: Exception) -> Response:
    return as_api_error(error).response()


def _invalid_body(error: RequestValidationError) -> ApiError:
    # A field of several forms fails once for each, and the deepest failure is of the form meant.
    fault = max(error.errors(), key=lambda fault: len(fault["loc"]))
    if fault["type"] == "json_invalid":
        return ApiError(400, f"the body is not JSON: {fault['ctx']['error']}")
    # pydantic puts the name of that form among the names of the fields.
    steps = [str(step) for step in fault["loc"][1:]]
    path = ".".join(s for s in steps if s.isdecimal() or (s.isidentifier() and s.islower()))
    if not path:
        return ApiError(400, "the body must be a JSON object, sent as application/json")
    path = path.removesuffix(".str")
    return ApiError(400, f"{path}: {fault['msg']}", path)
