"""Reading what a transformers pipeline gave, in the shapes in which people save it."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from xlnet_ref.checkpoint.model_files import opened
from xlnet_ref.errors import XLNetError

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
