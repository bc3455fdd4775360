"""OpenAI's routes for embeddings, completions and the list of models."""

import base64
import time
import uuid
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field, field_validator
from starlette.responses import Response

from xlnet_ref.tasks.generate import Generation

from .embeddings import EmbedParameters, not_empty, vectors
from .generation import GenerationParameters, prepare, streamed
from .limits import RefusalError
from .messages import Strict, json_response, listed, openai_error
from .service import Service

Zero = Annotated[float, Field(ge=0, le=0)]


class EmbeddingRequest(Strict):
    input: str | list[str] = Field(description="Text only: token ids belong to one vocabulary")
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(default=None, ge=1)
    user: str | None = None

    @field_validator("input", mode="before")
    @classmethod
    def _no_ids(cls, given: Any) -> Any:
        if isinstance(given, list) and given and isinstance(given[0], int | list):
            raise ValueError(
                "token ids are refused, as they may be another tokenizer's. Send text: in "
                "LangChain, give OpenAIEmbeddings check_embedding_ctx_length=False"
            )
        return given


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class Embeddings(BaseModel):
    object: Literal["list"]
    data: list[Embedding]
    model: str
    usage: dict[str, int]


class CompletionRequest(Strict):
    class StreamOptions(Strict):
        include_usage: bool | None = None

    prompt: str | list[str]
    model: str | None = None
    max_tokens: int | None = Field(default=None, ge=0, description="16 if it is left out")
    temperature: float | None = Field(default=None, description="1 if it is left out")
    top_p: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    echo: bool | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    user: str | None = None
    # Clients send these at their defaults.
    n: Literal[1] | None = None
    best_of: Literal[1] | None = None
    frequency_penalty: Zero | None = None
    presence_penalty: Zero | None = None
    logit_bias: Annotated[dict[str, float], Field(max_length=0)] | None = None
    logprobs: None = None
    suffix: None = None


def routes(service: Service) -> APIRouter:
    router, started = APIRouter(prefix="/v1", tags=["OpenAI"]), int(time.time())

    @router.get("/models")
    async def models() -> dict[str, Any]:
        """The one model. The other routes take any name for it."""
        model = {
            "id": service.name,
            "object": "model",
            "created": started,
            "owned_by": "xlnet-onnx",
        }
        return {"object": "list", "data": [model]}

    @router.post("/embeddings", response_model=Embeddings)
    async def embeddings(request: EmbeddingRequest) -> Response:
        """A vector of length 1 for each text."""
        options = EmbedParameters.model_validate({"normalize": True} | request.given("dimensions"))
        vector_ND, tokens = await vectors(service, not_empty(request.input), options)
        rows = vector_ND.tolist()
        if request.encoding_format == "base64":
            rows = [base64.b64encode(row.tobytes()).decode() for row in vector_ND.astype("<f4")]
        data = [{"object": "embedding", "index": n, "embedding": row} for n, row in enumerate(rows)]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return json_response(
            {"object": "list", "data": data, "model": service.name, "usage": usage}
        )

    @router.post("/completions", response_model=dict[str, Any])
    async def completions(request: CompletionRequest) -> Response:
        """Continue prompts. It samples, unless the temperature is 0."""
        return await _complete(service, request)

    return router


async def _complete(service: Service, request: CompletionRequest) -> Response:
    if request.echo and request.stream:
        raise RefusalError(422, "A stream holds only the new text. Leave out echo.")
    parameters = GenerationParameters(
        do_sample=True,
        max_new_tokens=16 if request.max_tokens is None else request.max_tokens,
        stop=listed(request.stop) if request.stop else None,
        **request.given("temperature", "top_p", "seed"),
    )
    queued_inputs = await prepare(service, request.prompt, parameters, request.stream)
    head = {"id": f"cmpl-{uuid.uuid4().hex}", "object": "text_completion"}
    common = head | {"created": int(time.time()), "model": service.name}

    def usage(results: list[Generation]) -> dict[str, int]:
        read = sum(len(service.backend.tokenizer.ids(queued.value)) for queued in queued_inputs)
        written = sum(len(result.token_ids) for result in results)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    def events(part: str | Generation) -> Iterator[Any]:
        if isinstance(part, str):
            yield common | {"choices": [_choice(0, part, None)]}
            return
        yield common | {"choices": [_choice(0, "", part)]}
        if request.stream_options and request.stream_options.include_usage:
            yield common | {"choices": [], "usage": usage([part])}
        yield "[DONE]"

    if request.stream:
        return streamed(service, queued_inputs[0], events, openai_error)
    results = await service.results(queued_inputs)
    choices = [
        _choice(n, x.generated_text if request.echo else x.text, x) for n, x in enumerate(results)
    ]
    return json_response(common | {"choices": choices, "usage": usage(results)})


def _choice(index: int, text: str, result: Generation | None) -> dict[str, Any]:
    reason = result and ("stop" if result.stopped else "length")
    return {"text": text, "index": index, "logprobs": None, "finish_reason": reason}
