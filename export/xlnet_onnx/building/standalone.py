"""The files that make a checked model.onnx into a standalone folder."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_ref.call.backend import Backend
from xlnet_ref.checkpoint.config_file import config_json
from xlnet_ref.errors import warn
from xlnet_ref.tasks.inputs import longest_window, text_pair, window_for
from xlnet_ref.text.formatting import to_json
from xlnet_ref.text.tokenizer.loading import JSON, OUR_FORMAT
from xlnet_ref.text.tokenizer.tokenizer import Tokenizer

from ..checking.probes import Text, ignores_segments
from ..checking.standalone import INPUTS, SAMPLE_TEXTS, row_for, saved_length, tokenizer_fault
from ..graph.tokenizer.model import tokenizer_graph
from ..running.bundle import checksum
from ..running.devices import Device
from ..running.standalone import (
    CONFIG,
    EXAMPLES,
    KEY,
    MODEL,
    README,
    TOKENIZER,
    GraphFile,
    Standalone,
)
from .readme import readme


def used_inputs(spec: Backend) -> list[str]:
    has_segments = spec.config.segment_count not in (0, 1) and not ignores_segments(spec)
    return [*INPUTS[: 2 + has_segments]]


def longest_text(spec: Backend) -> int:
    """In tokens, with the special ones."""
    if (tokenizer := spec.maybe_tokenizer) is None:
        return longest_window(spec.config)
    return saved_length(spec, tokenizer) or window_for(spec.config, tokenizer, None)


def metadata(spec: Backend) -> dict[str, str]:
    """Each label has a key of its own too, so that a program needs no JSON parser."""
    config = spec.config
    labels = [*config.labels] if config.kind.has_classes else []
    found = {"architecture": config.architecture, "max_length": str(longest_text(spec))}
    found |= {"problem_type": config.problem} if config.kind.classifies else {}
    found |= {"inputs": json.dumps(used_inputs(spec)), "labels": json.dumps(labels)}
    return found | {f"label.{number}": label for number, label in enumerate(labels)}


def write_tokenizer_graph(
    tokenizer: Tokenizer, folder: Path, outputs: list[str], max_length: int | None
) -> None:
    """Only for a Unigram vocabulary whose rules the graph follows."""
    if (graph := tokenizer_graph(tokenizer, outputs, max_length)) is None:
        return
    (path := folder / TOKENIZER).write_bytes(graph.SerializeToString())
    if fault := tokenizer_fault(path, tokenizer, SAMPLE_TEXTS, max_length):
        path.unlink()
        warn(f"{fault} So it is left out: use {JSON}.")


def write_standalone(spec: Backend, folder: Path, record: Standalone) -> None:
    """Beside model.onnx, and tokenizer.onnx if there is one. `record` lacks only the hashes."""
    if tokenizer := spec.maybe_tokenizer:
        (folder / JSON).write_text(json.dumps(tokenizer.description, ensure_ascii=False), "utf-8")
    examples = _examples(spec, GraphFile(folder / MODEL, Device()))
    (folder / EXAMPLES).write_bytes("".join(to_json(x) + "\n" for x in examples).encode())
    files = [path.name for path in sorted(folder.iterdir())]
    text = readme(spec, record, files, examples[0], longest_text(spec))
    (folder / README).write_bytes(text.encode())
    record.sha256.update({name: checksum(folder / name, "sha256") for name in [*files, README]})
    config = {key: x for key, x in config_json(spec.config).items() if key != OUR_FORMAT}
    (folder / CONFIG).write_text(json.dumps(config | {KEY: asdict(record)}, indent=2) + "\n")


def _examples(spec: Backend, model: GraphFile) -> list[dict[str, Any]]:
    """Each array is without its batch axis."""
    tokenizer, longest, found = spec.maybe_tokenizer, longest_text(spec), []
    texts: list[Text] = SAMPLE_TEXTS if tokenizer else [""]
    for text in texts:
        first, second = text_pair(text)
        if tokenizer is None:
            ids = np.arange(min(8, longest))[None] % spec.config.vocab_size
            example, row = {}, dict(zip(INPUTS, [ids, ids * 0 + 1, ids * 0], strict=True))
        elif second and not tokenizer.layout.reads_pairs:
            continue
        else:
            example = {"text": first, "text_pair": second or ""}
            row = row_for(tokenizer, text, saved_length(spec, tokenizer))
        if 0 < row["input_ids"].size <= longest_window(spec.config):
            row = {name: row[name] for name in used_inputs(spec)}
            found.append(example | {name: x[0] for name, x in (row | model(row)).items()})
    return found
