"""What the routes' requests and responses share."""

from typing import Any

from pydantic import BaseModel, ConfigDict
from starlette.responses import Response

from xlnet_ref.text.formatting import to_json

from .limits import RefusalError


class Strict(BaseModel):
    """An unknown key is refused: ignoring it would answer another question."""

    model_config = ConfigDict(extra="forbid", protected_namespaces=())

    def given(self, *names: str, **renamed: str) -> dict[str, Any]:
        """The values that are not null. A keyword gives a field another name."""
        sources = {name: name for name in names} | renamed
        found = {name: getattr(self, source) for name, source in sources.items()}
        return {name: value for name, value in found.items() if value is not None}


class Pair(Strict):
    text: str
    text_pair: str | None = None


class Templated(Strict):
    text: str
    template: str | None = None


class QuestionBody(Strict):
    question: str
    context: str


class ChoiceBody(Strict):
    context: str = ""
    question: str
    options: list[str]


class Error(BaseModel):
    error: str
    error_type: str


def listed(inputs: Any) -> list[Any]:
    """One input or several, as the tasks take them."""
    return [_plain(each) for each in (inputs if isinstance(inputs, list) else [inputs])]


def _plain(value: Any) -> Any:
    if isinstance(value, Pair):
        return value.text if value.text_pair is None else (value.text, value.text_pair)
    return value.model_dump() if isinstance(value, BaseModel) else value


def json_response(value: Any) -> Response:
    return Response(to_json(value), media_type="application/json")


def like_inputs(inputs: Any, results: list[Any]) -> Response:
    """A list for a list, and one result for one input."""
    return json_response(results if isinstance(inputs, list) else results[0])


def error_record(refusal: RefusalError) -> dict[str, Any]:
    return {"error": str(refusal), "error_type": refusal.kind}


def openai_error(refusal: RefusalError) -> dict[str, Any]:
    return {"error": {"message": str(refusal), "type": refusal.kind, "code": refusal.status}}


def error_response(refusal: RefusalError, path: str) -> Response:
    record = (openai_error if path.startswith("/v1/") else error_record)(refusal)
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(refusal.status)
    return Response(to_json(record), refusal.status, headers, "application/json")


def invalid(errors: Any, *place: str) -> RefusalError:
    """pydantic's findings, as one message."""
    found = [
        f"{'.'.join(map(str, [*place, *each['loc']])):.120}: {each['msg']}" for each in errors[:4]
    ]
    return RefusalError(
        422,
        f"{'; '.join(found)}. Send JSON, with `Content-Type: application/json`, "
        "as /openapi.json describes.",
    )
