"""Results as JSON, with the keys of transformers' pipelines, and as lines to read."""

import json
import re
from dataclasses import asdict
from typing import Any

from ..spec.arrays import Array
from ..tasks.answer import Answer
from ..tasks.choose import Choice
from ..tasks.classify import Classification
from ..tasks.fill import Filling
from ..tasks.score import Likelihood
from ..tasks.tag import Tagging

Shown = tuple[dict[str, Any], list[Any]]  # a result's JSON object, and the cells of its line
_BREAKS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def show(shown: Shown, as_json: bool) -> None:
    """Print one line, so that results line up with their inputs."""
    record, cells = shown
    print(json.dumps(record) if as_json else "\t".join(map(_cell, cells)))


def _cell(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else _BREAKS.sub(" ", str(value))


def classification(result: Classification) -> Shown:
    return dict(vars(result)), [result.label, result.score]


def labels(result: Classification) -> Shown:
    """Any number of labels may apply, and so none."""
    cells = [cell for name in result.labels for cell in (name, result.scores[name])]
    return dict(vars(result)), cells


def ranking(result: Classification) -> Shown:
    names = sorted(result.scores, key=result.scores.__getitem__, reverse=True)
    record = {
        "label": result.label,
        "score": result.score,
        "labels": names,
        "scores": [result.scores[name] for name in names],
    }
    return record, [cell for name in names for cell in (name, result.scores[name])]


def embedding(vectors: Array) -> Shown:
    values = vectors.tolist()
    rows = values if vectors.ndim == 2 else [values]
    return {"embedding": values}, [" ".join(f"{x:.7g}" for x in row) for row in rows]


def tagging(result: Tagging) -> Shown:
    entities = [
        {"entity_group": e.label, "score": e.score, "word": e.text, "start": e.start, "end": e.end}
        for e in result.entities
    ]
    cells = [f"{e.text} ({e.label} {e.start}:{e.end})" for e in result.entities]
    return {"entities": entities}, cells


def answer(result: Answer) -> Shown:
    others = result.candidates[1:] if result.answer else ()
    cells = [cell for each in (result, *others) for cell in (each.answer, each.score)]
    return asdict(result), cells


def choice(result: Choice) -> Shown:
    record = {"label": result.index, "answer": result.option, "score": result.score}
    return record | {"scores": result.scores}, [result.index, result.option, result.score]


def fillings(results: list[Filling]) -> Shown:
    records = [
        {"sequence": f.text, "score": f.score, "token": f.token_ids, "token_str": f.tokens}
        for f in results
    ]
    best = records[0] if records else {"sequence": "", "score": 1.0, "token": [], "token_str": []}
    return best | {"candidates": records}, [cell for f in results for cell in (f.text, f.score)]


def likelihood(result: Likelihood) -> Shown:
    cells = [f"{result.log_likelihood:.4f}", len(result.tokens), f"{result.perplexity:.2f}"]
    return dict(vars(result)), cells
