"""Checking tokenizer.onnx against the engine's tokenizer, and verifying a standalone folder."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_ref.call.backend import Backend
from xlnet_ref.checkpoint.contents import Checkpoint
from xlnet_ref.checkpoint.load import load_checkpoint
from xlnet_ref.conformance.compare import measure
from xlnet_ref.model import Model
from xlnet_ref.tasks.inputs import longest_window, text_pair, token_pair, window_for
from xlnet_ref.text import layout
from xlnet_ref.text.tokenizer.saving import AWKWARD_TEXTS
from xlnet_ref.text.tokenizer.tokenizer import Tokenizer

from ..running.bundle import checksum
from ..running.devices import Device
from ..running.standalone import EXAMPLES, MODEL, README, TOKENIZER, Arrays, GraphFile, Standalone
from .probes import Text, checked_texts
from .report import Report, source_sha256

INPUTS = "input_ids", "attention_mask", "token_type_ids"
SAMPLE_TEXTS: list[Text] = [
    "A stirring, funny film.",
    ("Where is New York?", "New York is a city in the United States."),
    "",
    *AWKWARD_TEXTS,
    "Tiếng Việt, Tie\u0302\u0301ng Vie\u0323\u0302t; สวัสดี;\r\n\u1112\u1161\u11ab",
]


def saved_length(model: Backend | Checkpoint, tokenizer: Tokenizer) -> int | None:
    """Where the model's texts are cut, if its folder says so."""
    length = tokenizer.manner.max_length
    if model.modules:
        length = length or model.modules.max_length or tokenizer.model_max_length
        length = length or model.config.max_tokens
    return length and min(length, longest_window(model.config))


def row_for(tokenizer: Tokenizer, text: Text, max_length: int | None) -> Arrays:
    """The engine's. To tokenizer.onnx, an empty second text is none."""
    first, second = text_pair(text)
    ids = token_pair(tokenizer, first, second or None, max_length)
    row = layout.row(tokenizer, *ids) if tokenizer.layout.ids(*ids) else layout.Row([], [])
    arrays = np.array([[row.ids], [[1] * len(row)], [row.segments]], np.int64)
    return dict(zip(INPUTS, arrays, strict=True))


def tokenizer_fault(
    path: Path, tokenizer: Tokenizer, texts: Iterable[Text], max_length: int | None
) -> str | None:
    graph = GraphFile(path, Device(threads=1))
    added = " ".join(f"a{tokenizer.piece(id_)}" for id_ in sorted(tokenizer.added_ids)[-50:])
    for text in [added, *texts]:
        found, expected = graph.encode(*text_pair(text)), row_for(tokenizer, text, max_length)
        if not all(np.array_equal(value, expected[name]) for name, value in found.items()):
            return f"{TOKENIZER} gives other ids than the engine for {text!r:.80}."
    return None


def verify_standalone(
    folder: Path,
    record: Standalone,
    against: str | os.PathLike[str] | None,
    revision: str | None,
    texts: Iterable[Text] | None,
    tolerance: float,
    device: Device,
) -> Report:
    def is_whole(name: str) -> bool:
        return (folder / name).is_file() and checksum(folder / name, "sha256") == record.sha256[
            name
        ]

    if changed := [name for name in record.sha256 if name != README and not is_whole(name)]:
        return Report(
            [f"{name} is missing or has changed since the export." for name in changed], tolerance
        )
    examples = [
        json.loads(line) for line in (folder / EXAMPLES).read_text("utf-8").split("\n") if line
    ]
    model, problems = GraphFile(folder / MODEL, device), list[str]()
    rows = [{name: np.array([x[name]], np.int64) for name in INPUTS if name in x} for x in examples]
    if TOKENIZER in record.sha256:
        graph = GraphFile(folder / TOKENIZER, Device(threads=1))
        found = (graph.encode(example["text"], example["text_pair"]) for example in examples)
        if any(
            not np.array_equal(x[name], row[name])
            for x, row in zip(found, rows, strict=True)
            for name in row
        ):
            problems.append(f"{TOKENIZER} does not give the ids in {EXAMPLES}.")
    error = max(
        measure(name, np.array([example[name]]), value).error
        for example, row in zip(examples, rows, strict=True)
        for name, value in model(row).items()
    )
    if not error <= tolerance:
        problems.append(f"{MODEL} differs from {EXAMPLES} by {error:.1e}, over {tolerance:.1e}.")
    if against is None:
        return Report(problems, tolerance)
    source = load_checkpoint(against, revision=revision, **record.loaded_with)
    if source_sha256(source.tensors) != record.source_sha256:
        return Report(
            [*problems, f"It was exported from other weights than those in {against}."], tolerance
        )
    own = [] if texts is None else list(checked_texts(texts))
    if source.tokenizer and TOKENIZER in record.sha256:
        most = saved_length(source, source.tokenizer)
        problems += filter(
            None,
            [tokenizer_fault(folder / TOKENIZER, source.tokenizer, [*SAMPLE_TEXTS, *own], most)],
        )
    error = max(_errors(source, model, [*rows, *_rows(source, own, [*rows[0]])]))
    if not error <= tolerance:
        problems.append(f"{MODEL} differs from the spec by {error:.1e}, over {tolerance:.1e}.")
    return Report(problems, tolerance, error=error, errors={MODEL: error}, text_rows=len(own))


def _rows(source: Checkpoint, texts: list[Text], names: list[str]) -> Iterator[Arrays]:
    for text in texts:
        tokenizer = Model(source).tokenizer
        row = row_for(
            tokenizer,
            text,
            saved_length(source, tokenizer) or window_for(source.config, tokenizer, None),
        )
        yield {name: row[name] for name in names}


def _errors(source: Checkpoint, graph: GraphFile, rows: list[Arrays]) -> Iterator[float]:
    spec: Any = Model(replace(source, config=source.config.for_tasks()))
    for row in rows:
        found = graph(row)
        # The beam head's ends compare only if they follow the same start.
        start = (
            {"start_positions": found["start_logits"].argmax(1)} if "cls_logits" in found else {}
        )
        expected = spec(**row, **start)
        yield from (measure(name, getattr(expected, name), x).error for name, x in found.items())
