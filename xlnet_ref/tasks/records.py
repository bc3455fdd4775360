"""Each task's result as a JSON object, with the keys of transformers' pipelines."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ..spec.arrays import Array
from ..text.tokenizer import Tokenizer
from .answer import Answer
from .choose import Choice
from .classify import Classification
from .fill import Filling
from .generate import Generation
from .score import Likelihood
from .tag import Tagging

Record = dict[str, Any]


def to_json(value: Any, *, indent: int | None = None) -> str:
    """JSON that any parser reads. It has no Infinity or NaN, so those become null."""
    try:
        return json.dumps(value, indent=indent, allow_nan=False, default=_plain)
    except ValueError:
        return json.dumps(_finite(value), indent=indent, default=_plain)


def _plain(value: Any) -> Any:
    """An array as a list, and a date or a decimal as its text."""
    return _finite(value.tolist()) if hasattr(value, "tolist") else str(value)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def classification(result: Classification) -> Record:
    return dict(vars(result))


def ranking(result: Classification) -> Record:
    names = sorted(result.scores, key=result.scores.__getitem__, reverse=True)
    return {
        "label": result.label,
        "score": result.score,
        "labels": names,
        "scores": [result.scores[name] for name in names],
    }


def embedding(vectors: Array) -> Record:
    return {"embedding": vectors.tolist()}


def tagging(result: Tagging) -> Record:
    entities = [
        {"entity_group": e.label, "score": e.score, "word": e.text, "start": e.start, "end": e.end}
        for e in result.entities
    ]
    return {"entities": entities}


def answer(result: Answer) -> Record:
    return asdict(result)


def choice(result: Choice) -> Record:
    record = {"label": result.index, "answer": result.option, "score": result.score}
    return record | {"scores": result.scores}


def fillings(results: list[Filling]) -> Record:
    records = [
        {"sequence": f.text, "score": f.score, "token": f.token_ids, "token_str": f.tokens}
        for f in results
    ]
    best = records[0] if records else {"sequence": "", "score": 1.0, "token": [], "token_str": []}
    return best | {"candidates": records}


def likelihood(result: Likelihood) -> Record:
    return dict(vars(result))


def generation(result: Generation, prompt: str, tokenizer: Tokenizer) -> Record:
    ids = (id_ for id_ in result.token_ids if id_ not in tokenizer.special_ids)
    spaced = tokenizer.surface(next(ids, tokenizer.pad_id)).startswith(" ")
    gap = " " if spaced and prompt[-1:].strip() else ""
    return {"generated_text": prompt + gap + result.text} | vars(result)


# By the name of the task's method. `generation` is not here, because it needs the prompt too.
RECORDS: dict[str, Callable[[Any], Record]] = {
    "classify": classification,
    "zero_shot": ranking,
    "embed": embedding,
    "tag": tagging,
    "answer": answer,
    "choose": choice,
    "fill": fillings,
    "score": likelihood,
}
