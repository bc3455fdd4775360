"""The routes of text-embeddings-inference, and OpenAI's route for embeddings."""

import base64
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field
from starlette.responses import Response

from xlnet_ref.checkpoint.config import REGRESSION
from xlnet_ref.spec.arrays import Array
from xlnet_ref.tasks.classify import Classification
from xlnet_ref.tasks.inputs import WINDOW
from xlnet_ref.version import __version__

from .limits import RefusalError
from .messages import Strict, json_response, listed
from .scheduler import Call
from .service import Service

OneOrTwo = Annotated[list[str], Field(min_length=1, max_length=2)]


class Truncation(Strict):
    truncate: bool | None = Field(
        default=None, description="Cut at one window, and do not read it all"
    )
    truncation_direction: Literal["right", "Right"] | None = None

    def cut(self, service: Service) -> dict[str, Any]:
        backend = service.backend
        window = (backend.modules and backend.modules.max_length) or backend.config.max_positions
        return {"max_length": window or WINDOW} if self.truncate else {}


class PredictRequest(Truncation):
    inputs: str | OneOrTwo | list[OneOrTwo] = Field(
        description="A text, a pair [a, b], or a batch such as [[text], [a, b]]"
    )
    raw_scores: bool | None = None


class EmbedOptions(Truncation):
    normalize: bool | None = None
    dimensions: int | None = Field(default=None, ge=1, description="Keep only the first so many")
    pooling: Literal["mean", "cls", "max"] | None = None
    layer: int | None = None
    prompt_name: None = None
    encoding_format: Literal["float"] | None = None


class EmbedRequest(EmbedOptions):
    inputs: str | list[str]


class OpenAIRequest(Strict):
    input: str | list[str] = Field(description="Text only: token ids belong to one vocabulary")
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(default=None, ge=1)
    user: str | None = None


class Prediction(BaseModel):
    label: str
    score: float


class OpenAIEmbedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class OpenAIResponse(BaseModel):
    object: Literal["list"]
    data: list[OpenAIEmbedding]
    model: str
    usage: dict[str, int]


def predictions(result: Classification) -> list[dict[str, Any]]:
    ranked = sorted(result.scores.items(), key=lambda item: -item[1])
    return [{"label": label, "score": score} for label, score in ranked]


async def vectors(service: Service, texts: list[str], options: EmbedOptions) -> tuple[Array, int]:
    """And how many tokens were read."""
    keywords = options.given("pooling", "layer", "normalize") | options.cut(service)
    jobs = await service.prepare(Call.of("embed", keywords), texts)
    vector_ND = np.stack(await service.results(jobs))
    if options.dimensions:
        if options.dimensions > (width := vector_ND.shape[1]):
            raise RefusalError(422, f"dimensions is over this model's {width}. Leave it out.")
        vector_ND = vector_ND[:, : options.dimensions]
        if options.normalize:
            vector_ND = vector_ND / np.linalg.norm(vector_ND, axis=1, keepdims=True).clip(1e-12)
    return vector_ND, sum(job.tokens for job in jobs)


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["text-embeddings-inference and OpenAI"])
    bundle, config, limits = service.backend.bundle, service.backend.config, service.limits
    name = bundle.folder.name if bundle.source == str(bundle.folder) else bundle.source

    @router.post("/predict", response_model=list[Prediction] | list[list[Prediction]])
    async def predict(request: PredictRequest) -> Response:
        """A classifier's labels, the likeliest first."""
        inputs = request.inputs
        is_batch = isinstance(inputs, list) and all(isinstance(each, list) for each in inputs)
        rows: list[Any] = list(inputs) if is_batch else [listed(inputs)]
        call = Call.of("classify", request.cut(service), REGRESSION if request.raw_scores else None)
        results = await service.run(call, [row[0] if len(row) == 1 else row for row in rows])
        found = [predictions(result) for result in results]
        return json_response(found if is_batch else found[0])

    @router.post("/embed", response_model=list[list[float]])
    async def embed(request: EmbedRequest) -> Response:
        """A vector for each text, of length 1 unless `normalize` is false."""
        request.normalize = request.normalize is not False
        return json_response((await vectors(service, listed(request.inputs), request))[0].tolist())

    @router.post("/v1/embeddings", response_model=OpenAIResponse)
    async def embeddings(request: OpenAIRequest) -> Response:
        """A vector of length 1 for each text. `model` may be any name."""
        options = EmbedOptions.model_validate({"normalize": True} | request.given("dimensions"))
        vector_ND, tokens = await vectors(service, listed(request.input), options)
        rows = vector_ND.tolist()
        if request.encoding_format == "base64":
            rows = [base64.b64encode(row.tobytes()).decode() for row in vector_ND.astype("<f4")]
        data = [{"object": "embedding", "index": n, "embedding": row} for n, row in enumerate(rows)]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return json_response({"object": "list", "data": data, "model": name, "usage": usage})

    @router.get("/info")
    async def info() -> dict[str, Any]:
        """The model and the limits."""
        modules = service.backend.modules
        kind: dict[str, Any] = {
            "embedding": {"pooling": "+".join(modules.poolings) if modules else "mean"}
        }
        if config.kind.has_classes:
            ids = {label: index for index, label in enumerate(config.labels)}
            kind = {"classifier": {"id2label": dict(enumerate(config.labels)), "label2id": ids}}
        return {
            "model_id": name,
            "model_sha": bundle.manifest.fingerprint,
            "model_dtype": bundle.manifest.precision.replace("fp", "float"),
            "model_type": kind,
            "max_concurrent_requests": limits.max_requests,
            "max_input_length": limits.max_tokens,
            "max_batch_tokens": limits.max_batch_tokens,
            "max_batch_requests": None,
            "max_client_batch_size": limits.max_texts,
            "auto_truncate": False,
            "version": __version__,
            "max_body_bytes": limits.max_body_bytes,
            "max_new_tokens": limits.max_new_tokens,
        }

    @router.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the bundle has been checked and the model is warm."""
        return {"status": "ok"}

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router
