"""Comparing a bundle with what a transformers pipeline gave, however people saved that."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_ref.call.backend import Backend
from xlnet_ref.conformance.compare import measure
from xlnet_ref.errors import XLNetError
from xlnet_ref.files.reading import opened
from xlnet_ref.tasks.answer import Answer
from xlnet_ref.tasks.classify import Classification
from xlnet_ref.tasks.fill import Filling
from xlnet_ref.tasks.tag import Tagging
from xlnet_ref.tasks.task import TASKS, tasks_of

Dump = str | os.PathLike[str] | Iterable[Any]
# Under which a result is saved beside its input.
WRAPPERS = (
    *("output", "outputs", "result", "results", "prediction", "predictions", "pred", "preds"),
    *("entities", "embedding", "embeddings", "vector", "features"),
)


def read_dump(dump: Dump, count: int) -> list[Any]:
    """One result for each of `count` inputs, from JSON lines, one JSON list, or Python objects."""
    is_file = isinstance(dump, str | os.PathLike)
    rows = _values(Path(dump)) if isinstance(dump, str | os.PathLike) else list(dump)
    if len(rows) == 1 != count and isinstance(rows[0], list):
        rows = rows[0]
    if len(rows) != count or not count:
        raise XLNetError(
            f"There are {count:,} inputs, and {len(rows):,} results in "
            f"{dump if is_file else 'expect'}. Give one for each input, in the same order."
        )
    return [_unwrapped(row) for row in rows]


def _values(path: Path) -> list[Any]:
    """JSON values one after another, whether each is on one line or indented."""
    with opened(path.expanduser()) as file:
        content = file.read()
    values, decoder, at = [], json.JSONDecoder(), 0
    try:
        text = content.decode(json.detect_encoding(content)).rstrip()
        while at < len(text):
            if text[at].isspace():
                at += 1
            else:
                value, at = decoder.raw_decode(text, at)
                values.append(value)
    except (ValueError, RecursionError) as error:
        raise XLNetError(
            f"{path} is not JSON Lines in UTF-8: {error}. "
            "Write each result with print(json.dumps(result, default=float))."
        ) from error
    return values


def _unwrapped(row: Any) -> Any:
    if isinstance(row, dict):
        row = next((row[key] for key in WRAPPERS if key in row), row)
    while isinstance(row, list) and len(row) == 1 and isinstance(row[0], list):  # a batch of one
        row = row[0]
    return row


TIE = 1e-5  # scores this near may come in either order
Row = Any  # one saved result


@dataclass(frozen=True)
class Difference:
    row: int  # counted from 1
    expected: str
    found: str


Mismatch = tuple[str, str] | None  # what was expected, and what was found


def differences(
    backend: Backend,
    inputs: list[Any],
    rows: list[Row],
    tolerance: float,
    options: Mapping[str, Any],
) -> Iterator[Difference]:
    """`options` are keywords of the task. The rows themselves show the others."""
    number = 1
    try:
        task, implied, compare = _task(backend, rows)
        kind = TASKS[task].option_class
        if unknown := options.keys() - {entry.name for entry in fields(kind)}:
            raise XLNetError(f"These rows are of {task}, which takes no {min(unknown)}. Omit it.")
        results = list(TASKS[task](backend, inputs, kind.of(**implied | dict(options))))
        for number, (row, result) in enumerate(zip(rows, results, strict=True), 1):
            if mismatch := compare(row, result, tolerance):
                yield Difference(number, *mismatch)
    except XLNetError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise XLNetError(
            f"Expected result {number} is {rows[number - 1]!r:.100}. Give what a pipeline returns "
            f"for a model with {backend.config.kind.description}: labels, entities, answers, "
            "one filled blank, or vectors."
        ) from error


def _task(backend: Backend, rows: list[Row]) -> tuple[str, dict[str, Any], Callable[..., Mismatch]]:
    first, task = rows[0], tasks_of(backend.config)[0].name
    if isinstance(first, np.ndarray) or (
        isinstance(first, list) and first and isinstance(first[0], float | list)
    ):
        per_token = np.ndim(np.asarray(first, float)) > 1
        return "embed", {"pooling": "none"} if per_token else {}, _vectors
    if isinstance(first, dict) and {"sequence", "labels", "scores"} <= first.keys():
        return "zero_shot", {"labels": sorted(first["labels"])}, _labels
    top_k = max(1, *(len(_listed(row)) for row in rows))
    if task == "answer":
        declines = any(each["answer"] == "" for row in rows for each in _listed(row))
        return task, {"top_k": top_k, "no_answer_threshold": 0.5 if declines else 1.0}, _answers
    if task == "fill":
        return task, {"top_k": top_k + 1}, _fillings  # one more, which may tie with the last
    if task == "tag":
        return task, {"aggregation": "simple"}, _entities
    if task == "classify":
        return task, {}, _labels
    raise LookupError(task)


def _listed(row: Row) -> list[Any]:
    return row if isinstance(row, list) else [row]


def _score(name: str, saved: Any, found: float, tolerance: float) -> Mismatch:
    """A score may be missing, or saved as text, or rounded to two decimals or more."""
    if saved is None:
        return None
    expected = float(saved)
    decimals = -int(Decimal(str(saved)).as_tuple().exponent)
    allowed = tolerance * max(1, abs(expected)) + 0.5 * 10.0 ** -max(decimals, 2)
    if abs(expected - found) <= allowed:
        return None
    return f"{name} {expected:.4f}", f"{name} {found:.4f}"


def _ranked(saved: Mapping[str, Any], found: Mapping[str, float], tolerance: float) -> Mismatch:
    """The same winner, ties apart, and the same score for all that were saved."""
    best = max(saved, key=lambda name: float(saved[name] or 0))
    ours = max(found, key=found.__getitem__)
    if best not in found or found[best] < found[ours] - TIE:
        return best, ours
    if missing := [name for name in saved if name not in found]:
        return f"{missing[0]} among the candidates", ", ".join(found)
    scores = (_score(name, score, found[name], tolerance) for name, score in saved.items())
    return next(filter(None, scores), None)


def _labels(row: Row, result: Classification, tolerance: float) -> Mismatch:
    if isinstance(row, str):
        saved = {row: None}
    elif isinstance(row, dict) and isinstance(row.get("scores"), list):
        saved = dict(zip(row["labels"], row["scores"], strict=True))
    else:
        saved = {str(each["label"]): each.get("score") for each in _listed(row)}
    return _ranked(saved, result.scores, tolerance)


def _fillings(row: Row, result: list[Filling], tolerance: float) -> Mismatch:
    """By token id, since pipelines spell a token in several ways."""
    found = {f"token {each.token_ids[0]}": each.score for each in result}
    saved = {f"token {int(np.squeeze(each['token']))}": each.get("score") for each in _listed(row)}
    return _ranked(saved, found, tolerance)


def _answers(row: Row, result: Answer, tolerance: float) -> Mismatch:
    best = _listed(row)[0]
    if best["answer"].strip() != result.answer.strip():
        return repr(best["answer"]), repr(result.answer)
    saved_score = best.get("score") if result.answer else None  # "no answer" is scored otherwise
    return _score(repr(result.answer), saved_score, result.score, tolerance)


def _entities(row: Row, result: Tagging, tolerance: float) -> Mismatch:
    """By label and place, since a pipeline spells `word` anew."""
    saved = _listed(row)
    if saved and "entity_group" not in saved[0]:
        saved = _grouped(saved)
    expected = [(each["entity_group"], int(each["start"]), int(each["end"])) for each in saved]
    found = [(each.label, each.start, each.end) for each in result.entities]
    if expected != found:
        return _spans(set(expected) - set(found)), _spans(set(found) - set(expected))
    scores = (
        _score(_spans({span}), old.get("score"), new.score, tolerance)
        for span, old, new in zip(found, saved, result.entities, strict=True)
    )
    return next(filter(None, scores), None)


def _grouped(tokens: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The entities of a pipeline that ran without an aggregation, as "simple" joins them."""
    groups: list[dict[str, Any]] = []
    for token in tokens:
        tag, index = token["entity"], int(token["index"])
        label = tag[2:] if tag.startswith(("B-", "I-")) else tag
        last = groups[-1] if groups and not tag.startswith("B-") else {}
        if (last.get("entity_group"), last.get("index")) == (label, index - 1):
            last |= {"end": token["end"], "index": index}
        else:
            groups.append(token | {"entity_group": label, "index": index, "score": None})
    return groups


def _spans(spans: set[tuple[str, int, int]]) -> str:
    ordered = sorted(spans, key=lambda span: span[1])
    return ", ".join(f"{label} {start}:{end}" for label, start, end in ordered) or "nothing there"


def _vectors(row: Row, result: Any, tolerance: float) -> Mismatch:
    departure = measure("", np.squeeze(np.asarray(row, float)), np.squeeze(result))
    if departure.error <= tolerance:
        return None
    found, _, expected = departure.detail.partition(", expected ")
    return expected, f"that {found}"
