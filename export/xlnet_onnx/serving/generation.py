"""Generation, whole or as server-sent events, in the shapes of text-generation-inference."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any, Literal

from pydantic import BaseModel
from starlette.responses import Response, StreamingResponse

from xlnet_ref.options import check_int
from xlnet_ref.tasks.generate import Generation
from xlnet_ref.tasks.generate_options import GenerateOptions, end_of_text, with_saved
from xlnet_ref.text.formatting import to_json

from .inputs import Call, QueuedInput
from .limits import RefusalError
from .messages import Strict, error_record, like_inputs, listed
from .middleware import refusal_for
from .service import Service


class BeamParameters(Strict):
    num_beams: int | None = None
    length_penalty: float | None = None
    no_repeat_ngram_size: int | None = None


_SAMPLING = ("temperature", "top_k", "top_p", "seed")
BEAMS = tuple(BeamParameters.model_fields)
_OPTIONS = (
    *_SAMPLING,
    *BEAMS,
    "repetition_penalty",
    "min_new_tokens",
    "bad_words",
    "stop",
    "priming",
    "reread",
    "window",
    "ignore_generation_config",
)


class GenerationParameters(BeamParameters):
    max_new_tokens: int | None = None
    do_sample: bool | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    repetition_penalty: float | None = None
    min_new_tokens: int | None = None
    bad_words: list[str] | None = None
    stop: list[str] | None = None
    priming: str | None = None
    reread: int | None = None
    window: int | None = None
    ignore_generation_config: bool | None = None
    return_full_text: bool | None = None
    details: bool | None = None
    # Clients send these as false by default.
    decoder_input_details: Literal[False] | None = None
    watermark: Literal[False] | None = None


class GenerationRequest(Strict):
    inputs: str | list[str]
    parameters: GenerationParameters | None = None
    stream: bool | None = None


class Generated(BaseModel):
    generated_text: str
    details: dict[str, Any] | None = None


async def prepare(
    service: Service,
    prompts: str | list[str],
    parameters: GenerationParameters,
    stream: bool | None,
) -> list[QueuedInput]:
    options = parameters.given(*_OPTIONS)
    if parameters.do_sample:
        options.setdefault("temperature", 1.0)
    elif parameters.do_sample is False:
        options = {name: x for name, x in options.items() if name not in _SAMPLING}
        options["temperature"] = 0.0
    if "stop" in options:  # to a client, stop strings come on top of the end of text
        options["stop"] = [*options["stop"], *end_of_text(service.backend)]
    if stream and isinstance(prompts, list):
        raise RefusalError(422, "A stream continues one prompt. Give that as a string.")
    usual = with_saved(
        service.backend, GenerateOptions.of(**options | parameters.given("max_new_tokens"))
    )
    if (most := parameters.max_new_tokens) is None:
        most = min(usual.max_new_tokens, service.limits.max_new_tokens)
    # With beams the best text depends on the limit, so a batch has one. Others leave it in turn.
    options["max_new_tokens"] = most if usual.num_beams > 1 else service.limits.max_new_tokens
    call = replace(Call.of("generate", options), new_tokens=check_int("max_new_tokens", most, 0))
    return await service.prepare(call, listed(prompts))


async def generate(service: Service, request: GenerationRequest, *, as_list: bool) -> Response:
    parameters = request.parameters or GenerationParameters()
    queued_inputs = await prepare(service, request.inputs, parameters, request.stream)
    if request.stream:
        numbers = count(1)

        def events(part: str | Generation) -> Iterator[Any]:
            if isinstance(part, str):
                yield {"index": next(numbers), "token": _token(part), "generated_text": None}
            else:
                last = {"index": next(numbers), "token": _token("", special=True)}
                yield last | _record(service, part, parameters)

        return streamed(service, queued_inputs[0], events, error_record)
    found = [
        _record(service, result, parameters) for result in await service.results(queued_inputs)
    ]
    return like_inputs([] if as_list else request.inputs, found)


def _record(
    service: Service, result: Generation, parameters: GenerationParameters
) -> dict[str, Any]:
    tokenizer = service.backend.tokenizer
    record: dict[str, Any] = {
        "generated_text": result.generated_text if parameters.return_full_text else result.text
    }
    if parameters.details:
        at_end_token = result.stopped and result.token_ids[-1] in tokenizer.special_ids
        stop = "eos_token" if at_end_token else "stop_sequence"
        record["details"] = {
            "finish_reason": stop if result.stopped else "length",
            "generated_tokens": len(result.token_ids),
            "seed": parameters.seed,
            "prefill": [],
            "tokens": [
                _token(tokenizer.surface(id_), id_, special=id_ in tokenizer.special_ids)
                for id_ in result.token_ids
            ],
        }
    return record


def _token(text: str, id_: int | None = None, *, special: bool = False) -> dict[str, Any]:
    return {"id": id_, "text": text, "logprob": None, "special": special}


def streamed(
    service: Service,
    queued: QueuedInput,
    events: Callable[[str | Generation], Iterator[Any]],
    failure: Callable[[RefusalError], Any],
) -> Response:
    """`events` is given each new part of the text, and then the whole result."""

    async def lines() -> AsyncIterator[str]:
        parts: asyncio.Queue[str | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        queued.stream = lambda text: loop.call_soon_threadsafe(parts.put_nowait, text)
        running = asyncio.ensure_future(service.results([queued]))
        running.add_done_callback(lambda _: parts.put_nowait(None))
        try:
            while (text := await parts.get()) is not None:
                yield "".join(map(_line, events(text)))
            yield "".join(map(_line, events(running.result()[0])))
        except Exception as error:  # the status has been sent
            yield _line(failure(refusal_for(error)))
        finally:
            running.cancel()

    return StreamingResponse(lines(), 200, {"Cache-Control": "no-cache"}, "text/event-stream")


def _line(event: Any) -> str:
    return f"data: {event if isinstance(event, str) else to_json(event)}\n\n"
