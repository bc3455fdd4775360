"""A route for each task, with its options, and the JSON that its command prints."""

import inspect
from dataclasses import MISSING, fields
from typing import Any

from fastapi import APIRouter
from pydantic import Field, create_model
from starlette.responses import Response

from xlnet_ref.options import rule_of
from xlnet_ref.tasks import inputs
from xlnet_ref.tasks.seq2seq import SourceInput
from xlnet_ref.tasks.task import TASKS, Task

from .generation import Generated, GenerationRequest, generate
from .inputs import Call
from .messages import ChoiceBody, Pair, QuestionBody, Strict, Templated, like_inputs, listed
from .service import Service

# One input, by its kind. A new kind is read as the one that it derives from.
BODIES: dict[type, Any] = {
    inputs.TextInput: str,
    inputs.PairInput: str | Pair,
    inputs.QuestionInput: QuestionBody,
    inputs.ChoiceInput: ChoiceBody,
    SourceInput: str | Templated,
}
_OTHER_PROTOCOLS = "embed", "generate", "rerank"  # these answer as Hugging Face's servers do


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["tasks"])
    for task in TASKS.values():
        if task.name not in _OTHER_PROTOCOLS:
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


def _add_route(router: APIRouter, service: Service, task: Task[..., Any]) -> None:
    title, known = task.name.title().replace("_", ""), _parameters(task)
    options = create_model(f"{title}Options", __base__=Strict, **known)
    one = next(BODIES[kind] for kind in task.input.__mro__ if kind in BODIES)
    is_required = any(each.is_required() for each in options.model_fields.values())
    body = create_model(
        f"{title}Task",
        __base__=Strict,
        inputs=(one | list[one], ...),  # type: ignore[valid-type]
        parameters=(options, ... if is_required else options()),
    )

    async def route(request: Any) -> Response:
        call = Call.of(task.name, request.parameters.given(*known))
        results = await service.run(call, listed(request.inputs))
        return like_inputs(request.inputs, [task.json(result) for result in results])

    route.__annotations__["request"] = body
    router.post(
        f"/{task.name}",
        name=task.name,
        description=inspect.getdoc(task.run),
        response_model=dict[str, Any] | list[dict[str, Any]],
    )(route)


def _parameters(task: Task[..., Any]) -> dict[str, Any]:
    """Whatever has a flag. pydantic checks the plain types, and the options the rest."""
    found = {}
    for entry in fields(task.option_class):
        if (rule := rule_of(entry)).argument is not None:
            default = ... if entry.default is MISSING else entry.default
            kind = rule.kind if default is ... or rule.kind is Any else rule.kind | None
            found[entry.name] = kind, Field(default, description=rule.help)
    return found
