"""Hugging Face's inference API: `inputs` and `parameters` in, a pipeline's result out."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, ClassVar, Literal

from fastapi import APIRouter
from pydantic import ConfigDict, Field, ValidationError, field_validator
from starlette.responses import Response

from xlnet_ref.call.checks import MAX_WINDOW
from xlnet_ref.checkpoint.config import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from xlnet_ref.decoding.blanks import MASK
from xlnet_ref.tasks import choose, fill, tag
from xlnet_ref.tasks.answer import Candidate
from xlnet_ref.tasks.seq2seq import MAX_TARGET
from xlnet_ref.tasks.task import tasks_of
from xlnet_ref.text.tokenizer.settings import MIN_WINDOW

from .embeddings import EmbedParameters, EmbedRequest, predictions, vectors
from .generation import BEAMS, BeamParameters, GenerationRequest, generate
from .inputs import Call
from .limits import RefusalError
from .messages import (
    ChoiceBody,
    Pair,
    QuestionBody,
    Strict,
    invalid,
    json_response,
    like_inputs,
    listed,
)
from .service import Service

_FUNCTIONS = {"softmax": SINGLE_LABEL, "sigmoid": MULTI_LABEL, "none": REGRESSION}
Positive = Annotated[int, Field(ge=1)]


class TextClassification(Strict):
    """For each text, its labels and scores, the most likely first."""

    class ClassificationParameters(Strict):
        top_k: Positive | None = None
        function_to_apply: Literal["softmax", "sigmoid", "none"] | None = None
        truncation: bool | None = None
        max_length: int | None = None

    inputs: str | Pair | list[str | Pair]
    parameters: ClassificationParameters = ClassificationParameters()

    async def answer(self, service: Service) -> Response:
        given = self.parameters
        options = EmbedParameters(truncate=given.truncation).cut(service) | given.given(
            "max_length"
        )
        call = Call.of("classify", options, _FUNCTIONS.get(given.function_to_apply or ""))
        results = await service.run(call, listed(self.inputs))
        return json_response([predictions(result)[: given.top_k] for result in results])


class ZeroShotClassification(Strict):
    """The candidate labels and their scores, the most likely first."""

    class ZeroShotParameters(Strict):
        candidate_labels: list[str]
        hypothesis_template: str | None = None
        multi_label: bool | None = None

        @field_validator("candidate_labels", mode="before")
        @classmethod
        def _split(cls, labels: Any) -> Any:
            return [x.strip() for x in labels.split(",")] if isinstance(labels, str) else labels

    inputs: str | list[str]
    parameters: ZeroShotParameters

    async def answer(self, service: Service) -> Response:
        options = self.parameters.given(
            "multi_label", labels="candidate_labels", template="hypothesis_template"
        )
        results = await service.run(Call.of("zero_shot", options), listed(self.inputs))
        return like_inputs(self.inputs, [predictions(result) for result in results])


class TokenClassification(Strict):
    """The entities: `entity_group`, `score`, `word`, `start` and `end`."""

    class TaggingParameters(Strict):
        aggregation_strategy: Literal["simple", "first", "average", "max"] | None = None
        ignore_labels: tuple[str, ...] = ("O",)

    inputs: str | list[str]
    parameters: TaggingParameters = TaggingParameters()

    async def answer(self, service: Service) -> Response:
        ignored = self.parameters.ignore_labels
        if "O" not in ignored:
            raise RefusalError(422, 'Only entities are listed. Add "O" to ignore_labels.')
        call = Call.of("tag", self.parameters.given(aggregation="aggregation_strategy"))
        found = [
            [each for each in tag.TASK.json(x)["entities"] if each["entity_group"] not in ignored]
            for x in await service.run(call, listed(self.inputs))
        ]
        return like_inputs(self.inputs, found)


class QuestionAnswering(Strict):
    """`answer`, `score`, `start` and `end`; a list of them if `top_k` is over 1."""

    class AnswerParameters(Strict):
        top_k: Positive = 1
        max_answer_len: Positive | None = None
        max_seq_len: int | None = Field(default=None, ge=MIN_WINDOW, le=MAX_WINDOW)
        handle_impossible_answer: bool | None = None

    inputs: QuestionBody | list[QuestionBody]
    parameters: AnswerParameters = AnswerParameters()

    async def answer(self, service: Service) -> Response:
        given = self.parameters
        options = given.given("top_k", max_answer_length="max_answer_len", window="max_seq_len")
        options["no_answer_threshold"] = 0.5 if given.handle_impossible_answer else 1.0
        found = []
        for result in await service.run(Call.of("answer", options), listed(self.inputs)):
            spans: list[Candidate] = [result, *result.candidates[bool(result.answer) :]]
            best = [
                {"answer": x.answer, "score": x.score, "start": x.start, "end": x.end}
                for x in spans[: given.top_k]
            ]
            found.append(best[0] if given.top_k == 1 else best)
        return like_inputs(self.inputs, found)


class FillMask(Strict):
    """The most likely fillings: `sequence`, `score`, `token` and `token_str`."""

    class FillParameters(Strict):
        top_k: Positive | None = None
        targets: list[str] | None = None

    inputs: str | list[str]
    parameters: FillParameters = FillParameters()

    async def answer(self, service: Service) -> Response:
        options = {"top_k": self.parameters.top_k, "candidates": self.parameters.targets}
        results = await service.run(Call.of("fill", options), listed(self.inputs))
        found = [fill.TASK.json(result)["candidates"] for result in results]
        for candidate in (each for candidates in found for each in candidates):
            if len(candidate["token"]) == 1:
                candidate |= {key: candidate[key][0] for key in ("token", "token_str")}
        return like_inputs(self.inputs, found)


class TextGeneration(GenerationRequest):
    """A list with each prompt's `generated_text`, or with `stream` server-sent events."""

    async def answer(self, service: Service) -> Response:
        return await generate(service, self, as_list=True)


class Search(BeamParameters):
    max_new_tokens: int | None = None
    max_length: int | None = Field(
        default=None, ge=1, le=MAX_TARGET, description="Of the target, as in the pipelines"
    )
    do_sample: Literal[False] | None = None

    def keywords(self) -> dict[str, Any]:
        return self.given(max_new_tokens="max_length") | self.given(*BEAMS, "max_new_tokens")


class TextToText(Strict):
    """A list with each source's target, under the names that all three pipelines give it."""

    class TextToTextParameters(Search):
        generate_parameters: Search | None = None
        truncation: bool | Literal["do_not_truncate", "longest_first", "only_first"] | None = None
        clean_up_tokenization_spaces: bool | None = None  # our text has no such spaces

    keys: ClassVar[tuple[str, ...]] = ("generated_text", "translation_text", "summary_text")
    inputs: str | list[str]
    parameters: TextToTextParameters | None = None

    async def answer(self, service: Service) -> Response:
        given, how = self.parameters or self.TextToTextParameters(), service.backend.config.seq2seq
        options = given.keywords() | (given.generate_parameters or Search()).keywords()
        if how and given.truncation not in (None, False, "do_not_truncate"):
            options["max_length"] = how.window
        results = await service.run(Call.of("seq2seq", options), listed(self.inputs))
        return json_response([dict.fromkeys(self.keys, result.text) for result in results])


class Translation(TextToText):
    """A list with each source's `translation_text`."""

    keys = ("translation_text",)


class Summarization(TextToText):
    """A list with each source's `summary_text`."""

    keys = ("summary_text",)


class Text2TextGeneration(TextToText):
    """A list with each source's `generated_text`."""

    keys = ("generated_text",)


class FeatureExtraction(EmbedRequest):
    """A list with a vector for each text."""

    parameters: EmbedParameters | None = Field(None, description="Or give them beside `inputs`")

    async def answer(self, service: Service) -> Response:
        inner = self.parameters.model_dump(exclude_none=True) if self.parameters else {}
        vector_ND, _ = await vectors(service, listed(self.inputs), self.model_copy(update=inner))
        return json_response(vector_ND.tolist())


class SentenceSimilarity(Strict):
    """Each sentence's cosine with the source sentence."""

    class Sentences(Strict):
        source_sentence: str
        sentences: list[str]

    inputs: Sentences
    parameters: Strict = Strict()

    async def answer(self, service: Service) -> Response:
        texts = [self.inputs.source_sentence, *self.inputs.sentences]
        vector_ND, _ = await vectors(service, texts, EmbedParameters(normalize=True))
        return json_response((vector_ND[1:] @ vector_ND[0]).tolist())


class MultipleChoice(Strict):
    """The chosen option's number as `label`, its text as `answer`, and the scores."""

    inputs: ChoiceBody | list[ChoiceBody]
    parameters: Strict = Strict()

    async def answer(self, service: Service) -> Response:
        results = await service.run(Call.of("choose", {}), listed(self.inputs))
        return like_inputs(self.inputs, [choose.TASK.json(result) for result in results])


PIPELINES: dict[str, Any] = {
    "text-classification": TextClassification,
    "zero-shot-classification": ZeroShotClassification,
    "token-classification": TokenClassification,
    "question-answering": QuestionAnswering,
    "fill-mask": FillMask,
    "text-generation": TextGeneration,
    "translation": Translation,
    "summarization": Summarization,
    "text2text-generation": Text2TextGeneration,
    "feature-extraction": FeatureExtraction,
    "sentence-similarity": SentenceSimilarity,
    "multiple-choice": MultipleChoice,
}
_BY_TASK = {
    "classify": TextClassification,
    "tag": TokenClassification,
    "answer": QuestionAnswering,
    "choose": MultipleChoice,
    "seq2seq": TextToText,
    "fill": FillMask,
    "embed": FeatureExtraction,
}


class AnyRequest(Strict):
    """The body of the /pipeline route that goes with the bundle's task."""

    model_config = ConfigDict(extra="allow")
    inputs: Any
    parameters: dict[str, Any] | None = None
    options: dict[str, Any] | None = Field(None, description="For the hosted API; ignored")


def _pipeline(service: Service, request: AnyRequest) -> Any:
    config, inputs = service.backend.config, request.inputs
    if "candidate_labels" in (request.parameters or {}):
        return ZeroShotClassification
    if isinstance(inputs, dict) and "source_sentence" in inputs:
        return SentenceSimilarity
    found = next(_BY_TASK[task.name] for task in tasks_of(config) if task.name in _BY_TASK)
    tokenizer = service.backend.tokenizer
    own = tokenizer.piece(tokenizer.roles["mask"]) if "mask" in tokenizer.roles else MASK
    has_blank = any(mask in str(inputs) for mask in (MASK, own))
    return TextGeneration if found is FillMask and config.has_memory and not has_blank else found


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Hugging Face inference API"])

    @router.post("/", response_model=Any)
    async def infer(request: AnyRequest) -> Response:
        """The bundle's task. A language model fills `<mask>`, and otherwise generates."""
        values = request.model_dump(exclude={"options"}, exclude_none=True)
        try:
            parsed = _pipeline(service, request).model_validate(values)
        except ValidationError as error:
            raise invalid(error.errors(), "body") from None
        response: Response = await parsed.answer(service)
        return response

    for name, body in PIPELINES.items():
        router.post(f"/pipeline/{name}", name=name, response_model=Any)(_route(service, body))
    return router


def _route(service: Service, body: Any) -> Callable[..., Awaitable[Any]]:
    async def route(request: Any) -> Any:
        return await request.answer(service)

    route.__annotations__["request"], route.__doc__ = body, body.__doc__
    return route
