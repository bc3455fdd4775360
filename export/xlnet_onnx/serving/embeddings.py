"""The routes of text-embeddings-inference."""

import asyncio
from itertools import accumulate
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field
from starlette.responses import Response

from xlnet_ref.checkpoint.config import MULTI_LABEL, REGRESSION
from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.losses import sigmoid
from xlnet_ref.tasks.classify import Classification
from xlnet_ref.tasks.embed import named_prompt, own_length
from xlnet_ref.tasks.rerank import cuts_pairs
from xlnet_ref.text.tokenizer.settings import WINDOW
from xlnet_ref.text.tokenizer.tokenizer import Tokenizer
from xlnet_ref.version import __version__

from .inputs import Call
from .limits import RefusalError
from .messages import Strict, json_response, listed
from .service import Service

_NO_LIMIT = 2**31
OneOrTwo = Annotated[list[str], Field(min_length=1, max_length=2)]


class Truncation(Strict):
    truncate: bool | None = Field(
        default=None, description="true cuts a text at the model's length, and false reads it all"
    )
    truncation_direction: Literal["right", "Right", "left", "Left"] | None = None

    def cut(self, service: Service) -> dict[str, Any]:
        """If `truncate` is left out, the task does as it does in Python."""
        trained = service.backend.tokenizer.manner.max_length
        lengths = {
            True: trained or own_length(service.backend) or WINDOW,
            False: _NO_LIMIT,
            None: None,
        }
        side = self.truncation_direction and self.truncation_direction.lower()
        return {"max_length": lengths[self.truncate], "truncation_side": side}


class PredictRequest(Truncation):
    inputs: str | OneOrTwo | list[OneOrTwo] = Field(
        description="A text, a pair [a, b], or a batch such as [[text], [a, b]]"
    )
    raw_scores: bool | None = None


class EmbedParameters(Truncation):
    normalize: bool | None = None
    dimensions: int | None = Field(default=None, ge=1, description="Keep only the first so many")
    pooling: Literal["mean", "cls", "max"] | None = None
    layer: int | None = None
    prompt_name: str | None = None
    encoding_format: Literal["float"] | None = None


class EmbedRequest(EmbedParameters):
    inputs: str | list[str]


class RerankRequest(Truncation):
    query: str
    texts: list[str]
    raw_scores: bool | None = None
    return_text: bool | None = None


class Rank(BaseModel):
    index: int
    text: str | None = None
    score: float


class TokenizeRequest(Strict):
    inputs: str | list[str]
    add_special_tokens: bool | None = None
    prompt_name: str | None = None


class SimpleToken(BaseModel):
    id: int
    text: str
    special: bool
    start: int | None = Field(description="In bytes of UTF-8")
    stop: int | None


class Prediction(BaseModel):
    label: str
    score: float


def not_empty(inputs: Any) -> list[Any]:
    """text-embeddings-inference has a status of its own for an empty list."""
    if inputs == []:
        raise RefusalError(400, "The request has no input. Send at least one.", "empty")
    return listed(inputs)


def predictions(result: Classification) -> list[dict[str, Any]]:
    ranked = sorted(result.scores.items(), key=lambda item: -item[1])
    return [{"label": label, "score": score} for label, score in ranked]


async def vectors(
    service: Service, texts: list[str], options: EmbedParameters
) -> tuple[Array, int]:
    """And how many tokens were read."""
    keywords = options.given("pooling", "layer", "normalize", "prompt_name", "dimensions")
    queued_inputs = await service.prepare(Call.of("embed", keywords | options.cut(service)), texts)
    return np.stack(await service.results(queued_inputs)), sum(
        queued.tokens for queued in queued_inputs
    )


def _tokens(tokenizer: Tokenizer, text: str, adds_special: bool) -> list[dict[str, Any]]:
    def token(id_: int, start: int | None = None, end: int = 0) -> dict[str, Any]:
        if start is None:
            return {
                "id": id_,
                "text": tokenizer.piece(id_),
                "special": True,
                "start": None,
                "stop": None,
            }
        return {
            "id": id_,
            "text": text[start:end],
            "special": False,
            "start": at[start],
            "stop": at[end],
        }

    at = [0, *accumulate(len(letter.encode(errors="surrogatepass")) for letter in text)]
    own = [token(id_, start, end) for id_, start, end, _ in tokenizer.located(text)]
    places = tokenizer.layout
    return [*map(token, places.before), *own, *map(token, places.after)] if adds_special else own


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["text-embeddings-inference"])
    bundle, config, limits = service.backend.bundle, service.backend.config, service.limits
    is_reranker = (
        config.kind.classifies and len(config.labels) == 1 and config.problem_type != REGRESSION
    )

    @router.post("/predict", response_model=list[Prediction] | list[list[Prediction]])
    async def predict(request: PredictRequest) -> Response:
        """A classifier's labels, the most likely first."""
        not_empty(inputs := request.inputs)
        is_batch = isinstance(inputs, list) and all(isinstance(each, list) for each in inputs)
        rows: list[Any] = list(inputs) if is_batch else [listed(inputs)]
        problem = REGRESSION if request.raw_scores else MULTI_LABEL if is_reranker else None
        call = Call.of("classify", request.cut(service), problem)
        results = await service.run(call, [row[0] if len(row) == 1 else row for row in rows])
        found = [predictions(result) for result in results]
        return json_response(found if is_batch else found[0])

    @router.post("/embed", response_model=list[list[float]])
    async def embed(request: EmbedRequest) -> Response:
        """A vector for each text, of length 1 unless `normalize` is false."""
        request.normalize = request.normalize is not False
        return json_response(
            (await vectors(service, not_empty(request.inputs), request))[0].tolist()
        )

    @router.post("/rerank", response_model=list[Rank])
    async def rerank(request: RerankRequest) -> Response:
        """Each text's index and score for the query, the best first."""
        call = Call.of("rerank", request.cut(service) | {"raw_scores": True})
        texts = not_empty(request.texts)
        results = await service.run(call, [(request.query, [text]) for text in texts])
        logit_N = np.array([only.score for (only,) in results])
        # Clients' thresholds expect the sigmoid, whatever activation the folder has.
        scores = (logit_N if request.raw_scores else sigmoid(logit_N)).tolist()
        ranks = [
            {"index": n, **({"text": texts[n]} if request.return_text else {}), "score": scores[n]}
            for n in np.argsort(-logit_N, kind="stable").tolist()
        ]
        return json_response(ranks)

    @router.post("/tokenize", response_model=list[list[SimpleToken]])
    async def tokenize(request: TokenizeRequest) -> Response:
        """The tokens of each text."""
        tokenizer, modules = service.backend.tokenizer, service.backend.modules
        limits.require("max_texts", len(texts := not_empty(request.inputs)), "inputs")
        prompt = modules.prompt if modules else ""
        if request.prompt_name is not None:
            prompt = named_prompt(service.backend, request.prompt_name)

        def answer() -> Response:
            count = sum(len(tokenizer.ids(prompt + text)) for text in texts)
            limits.require("max_tokens", count, "tokens")
            adds_special = request.add_special_tokens is not False
            return json_response(
                [_tokens(tokenizer, prompt + text, adds_special) for text in texts]
            )

        return await asyncio.to_thread(answer)

    @router.get("/info")
    async def info() -> dict[str, Any]:
        """The model and the limits."""
        modules = service.backend.modules
        kind: dict[str, Any] = {
            "embedding": {"pooling": "+".join(modules.poolings if modules else ()) or "mean"}
        }
        if config.kind.has_classes:
            ids = {label: index for index, label in enumerate(config.labels)}
            kind = {"classifier": {"id2label": dict(enumerate(config.labels)), "label2id": ids}}
            kind = ({"reranker": kind["classifier"]} if is_reranker else {}) | kind
        cuts = bool(modules and modules.poolings)
        if is_reranker and service.backend.maybe_tokenizer:
            cuts = cuts_pairs(service.backend)
        trained = (
            service.backend.maybe_tokenizer and service.backend.maybe_tokenizer.manner.max_length
        )
        length = trained or (own_length(service.backend) if cuts else None)
        return {
            "model_id": service.name,
            "model_sha": bundle.manifest.fingerprint,
            "model_dtype": bundle.manifest.precision.replace("fp", "float"),
            "model_type": kind,
            "max_concurrent_requests": limits.max_requests,
            "max_input_length": length or limits.max_tokens,
            "max_batch_tokens": limits.max_batch_tokens,
            "max_batch_requests": None,
            "max_client_batch_size": limits.max_texts,
            "auto_truncate": bool(length),
            "version": __version__,
            "max_body_bytes": limits.max_body_bytes,
            "max_tokens": limits.max_tokens,
            "max_new_tokens": limits.max_new_tokens,
        }

    @router.head("/health", include_in_schema=False)
    @router.get("/health")
    async def health() -> dict[str, str]:
        """200 once the model is warm. 503 once it has failed, or its files have changed."""
        await asyncio.to_thread(service.require_health)
        return {"status": "ok"}

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(service.metrics.text(), media_type=CONTENT_TYPE_LATEST)

    return router
