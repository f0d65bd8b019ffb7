"""The bodies of requests. No field that could change an answer is passed over in silence."""

import json
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from halftile.models.errors import require_unicode
from halftile.server import limits
from halftile.server.errors import ApiError, unsupported

T = TypeVar("T")


def _unicode(text: str) -> str:
    require_unicode(text, "the text")
    return text


Items = Annotated[
    list[T], Field(fail_fast=True)
]  # so that a million bad items cost no more than one
Text = Annotated[str, AfterValidator(_unicode)]
Count = Annotated[int, Field(ge=0)]
Alternatives = Annotated[int, Field(ge=0, le=limits.ALTERNATIVES)]
StopString = Annotated[str, Field(max_length=limits.STOP_LENGTH)]


class Fields(BaseModel):
    """A JSON object. A field that is null counts as absent, and an unknown one is refused."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    ignored: ClassVar[set[str]] = set()
    """Fields that have no bearing on the answer."""
    neutral: ClassVar[dict[str, Any]] = {}
    """Fields that are not implemented, each with the value at which it changes nothing."""

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        given = {k: v for k, v in fields.items() if v is not None and k not in cls.ignored}
        known = {field.alias or name for name, field in cls.model_fields.items()}
        for name, value in given.items():
            if name not in known and name not in cls.neutral:
                raise unsupported(name)
            if name not in known and value != cls.neutral[name]:
                raise unsupported(name, f", except as {json.dumps(cls.neutral[name])}")
        return given


class Body(Fields):
    ignored = {"user"}

    model: str | None = None


class StreamOptions(Fields):
    ignored = {"include_obfuscation"}

    include_usage: bool = False


class JsonSchema(Fields):
    ignored = {"name", "description", "strict"}  # a schema is always enforced

    definition: dict[str, Any] = Field(alias="schema")


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    def constraint(self) -> dict[str, Any] | None:
        if (self.type == "json_schema") != (self.json_schema is not None):
            message = 'response_format needs a json_schema when, and only when, that is its "type"'
            raise ApiError(400, message, "response_format")
        if self.json_schema:
            return self.json_schema.definition
        return {"type": "object"} if self.type == "json_object" else None


class GenerationBody(Body):
    """What the two kinds of completion share. The last six fields are not OpenAI's."""

    n: int = Field(1, ge=1, le=limits.ANSWERS)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    seed: int | None = None
    stop: StopString | Annotated[Items[StopString], Field(max_length=limits.STOP_STRINGS)] = []
    temperature: float | None = None
    top_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: Annotated[dict[str, float], Field(max_length=limits.BIASED_TOKENS)] = {}
    response_format: ResponseFormat = ResponseFormat(type="text")
    top_k: Count | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    min_tokens: Count | None = None
    choices: Items[Text] | None = None
    regex: Text | None = None

    def options(self) -> dict[str, Any]:
        """The options of `LanguageModel.generate` that this request sets, but for the seed."""
        same = {"temperature", "top_p", "top_k", "min_p", "stop", "choices", "regex"}
        same |= {"presence_penalty", "frequency_penalty", "repetition_penalty"}
        options = {name: getattr(self, name) for name in same}
        options["min_new_tokens"] = self.min_tokens
        options["schema"] = self.response_format.constraint()
        try:
            options["logit_bias"] = {int(k): bias for k, bias in self.logit_bias.items()} or None
        except ValueError:
            raise ApiError(
                400, "logit_bias must have token numbers as keys", "logit_bias"
            ) from None
        return {name: value for name, value in options.items() if value is not None}


class CompletionBody(GenerationBody):
    neutral = {"best_of": 1, "suffix": ""}

    prompt: str | Items[str] | Items[int] | Items[Items[int]]
    max_tokens: Count = 16
    logprobs: Alternatives | None = None
    echo: bool = False

    def prompts(self) -> list[Any]:
        is_one = isinstance(self.prompt, str) or not self.prompt or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else list(self.prompt)

    def options(self) -> dict[str, Any]:
        return super().options() | {
            "max_new_tokens": self.max_tokens,
            "logprobs": self.logprobs,
            "prompt_logprobs": self.echo and self.logprobs is not None,
        }


class TextPart(Fields):
    ignored = {"cache_control"}

    type: Literal["text"]
    text: str


class CalledFunction(Fields):
    ignored = {"parsed_arguments"}

    name: str
    arguments: dict[str, Any]

    @field_validator("arguments", mode="before")
    @classmethod
    def _parse(cls, text: Any) -> Any:
        """OpenAI's API has JSON text where chat templates expect an object."""
        return json.loads(text or "{}") if isinstance(text, str) else text


class PastToolCall(Fields):
    ignored = {"index"}

    id: str | None = None
    type: Literal["function"] = "function"
    function: CalledFunction


class Message(Fields):
    ignored = {"annotations", "parsed"}  # a client's additions to our own answer

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Items[TextPart] | None = None
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: Items[PastToolCall] | None = None
    tool_call_id: str | None = None

    def for_template(self) -> dict[str, Any]:
        message = self.model_dump(exclude_none=True)
        if not self.tool_calls:  # Some templates look only at whether the key is there.
            message.pop("tool_calls", None)
        return message | ({"role": "system"} if self.role == "developer" else {})


class ChatBody(GenerationBody):
    ignored = {
        *("user", "metadata", "safety_identifier", "service_tier", "store", "prediction"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    }
    neutral = {"modalities": ["text"], "verbosity": "medium"}

    messages: Annotated[Items[Message], Field(min_length=1)]
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    tools: Items[dict[str, Any]] = []
    tool_choice: Literal["none", "auto", "required"] | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] | None = None

    def options(self) -> dict[str, Any]:
        if self.top_logprobs and not self.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true", "top_logprobs")
        functions = (tool.get("function") for tool in self.tools)
        is_strict = any(isinstance(f, dict) and f.get("strict") for f in functions)
        if is_strict and self.tool_choice == "auto":
            raise unsupported("tools.function.strict", ", unless tool_choice requires a call")
        lengths = {self.max_tokens, self.max_completion_tokens} - {None}
        if len(lengths) > 1:
            raise ApiError(400, "max_tokens and max_completion_tokens differ", "max_tokens")
        return super().options() | {
            "max_new_tokens": lengths.pop() if lengths else None,
            "logprobs": self.top_logprobs if self.logprobs else None,
            "tools": self.tools or None,
            "tool_choice": self.tool_choice,
            "template_options": self.chat_template_kwargs,
        }


class EmbeddingBody(Body):
    input: Annotated[Items[Text], Field(min_length=1, max_length=limits.TEXTS)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1)] | None = None

    @field_validator("input", mode="before")
    @classmethod
    def _texts(cls, texts: Any) -> Any:
        if isinstance(texts, list) and texts and isinstance(texts[0], int | list):
            message = (
                "input must be text: token arrays come from another model's tokenizer. With "
                "LangChain, pass check_embedding_ctx_length=False"
            )
            raise ApiError(400, message, "input")
        return [texts] if isinstance(texts, str) else texts


class Document(Fields):
    text: Text

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, document: Any) -> Any:
        return {"text": document} if isinstance(document, str) else document


class RerankBody(Body):
    neutral = {"rank_fields": ["text"]}

    query: Text
    documents: Annotated[Items[Document], Field(max_length=limits.TEXTS)]
    top_n: Annotated[int, Field(ge=1)] | None = None
    return_documents: bool = False
