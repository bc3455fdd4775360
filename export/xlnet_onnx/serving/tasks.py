"""A route for each task, with its method's options, and the JSON that its command prints."""

import inspect
from types import NoneType
from typing import Any, get_args

from fastapi import APIRouter
from pydantic import create_model
from starlette.responses import Response

from xlnet_ref.tasks.methods import Tasks
from xlnet_ref.tasks.records import RECORDS

from .generation import Generated, GenerationRequest, generate
from .lanes import Call
from .messages import Options, Pair, Question, Strict, like_inputs, listed
from .service import Service

INPUTS: dict[str, Any] = {
    "classify": str | Pair,
    "zero_shot": str,
    "tag": str,
    "answer": Question,
    "choose": Options,
    "fill": str,
    "score": str,
}
_NOT_FOR_CALLERS = ("context", "spans", "progress")  # the first two belong to single inputs


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["tasks"])
    for task in INPUTS:
        _add_route(router, service, task)
    streams: dict[int | str, Any] = {200: {"content": {"text/event-stream": {}}}}

    @router.post("/generate", response_model=Generated | list[Generated], responses=streams)
    async def generate_text(request: GenerationRequest) -> Response:
        """Continue prompts: greedily, unless a sampling option is given."""
        return await generate(service, request, as_list=False)

    @router.post("/generate_stream", response_class=Response, responses=streams)
    async def generate_stream(request: GenerationRequest) -> Response:
        """Continue one prompt, with a server-sent event for each new part of the text."""
        request.stream = True
        return await generate(service, request, as_list=False)

    return router


def _add_route(router: APIRouter, service: Service, task: str) -> None:
    method, title = getattr(Tasks, task), task.title().replace("_", "")
    fields = _option_fields(method)
    options = create_model(f"{title}Options", __base__=Strict, **fields)
    body = create_model(
        f"{title}Task",
        __base__=Strict,
        inputs=(INPUTS[task] | list[INPUTS[task]], ...),  # type: ignore[valid-type]
        parameters=(options, ... if "labels" in fields else options()),
    )

    async def route(request: Any) -> Response:
        call = Call(task, request.parameters.given(*fields))
        results = await service.run(call, listed(request.inputs))
        return like_inputs(request.inputs, [RECORDS[task](result) for result in results])

    route.__annotations__["request"] = body
    router.post(
        f"/{task}",
        name=task,
        description=inspect.getdoc(method),
        response_model=dict[str, Any] | list[dict[str, Any]],
    )(route)


def _option_fields(method: Any) -> dict[str, Any]:
    """pydantic checks the plain types. The task checks the rest, and every range."""
    fields: dict[str, Any] = {}
    for name, each in list(inspect.signature(method).parameters.items())[2:]:
        kinds = get_args(each.annotation) or [each.annotation]
        is_plain = all(kind in (int, float, bool, NoneType) for kind in kinds)
        if name == "labels":
            fields[name] = list[str], ...
        elif name not in _NOT_FOR_CALLERS:
            fields[name] = each.annotation | None if is_plain else Any, each.default
    return fields
