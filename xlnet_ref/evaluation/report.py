"""What `evaluate` shows beyond its metrics: each class, the confusion matrix and the mistakes."""

import csv
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint.config import REGRESSION, ModelConfig
from ..errors import XLNetError, import_extra, option_name
from ..files.atomic import check_file, guarded_file
from ..options import bool_option, typed_option
from ..tasks.task import Record
from ..text.formatting import as_spreadsheet_text, line, to_json
from ..text.readers.bad_rows import BadRowOptions

MAX_DRAWN = 100  # classes
_DELIMITERS = {".csv": ",", ".tsv": "\t", ".jsonl": ""}
_VERDICT = ["label", "predicted", "score"]  # the last columns of a file of mistakes


def _file(help: str) -> Any:
    return typed_option(None, help, str | os.PathLike, "a path", metavar="FILE")


@dataclass(frozen=True, kw_only=True)
class ReportOptions(BadRowOptions):
    title = "the report"

    per_class: bool = bool_option(False, "add each class's metrics, and the confusion matrix")
    confusion: str | os.PathLike[str] | None = _file("draw that matrix as a .png or .svg")
    errors: str | os.PathLike[str] | None = _file(
        "write the mistakes, the most confident first, as .csv, .tsv or .jsonl"
    )

    def check_report(self, config: ModelConfig, data: list[Any]) -> None:
        """Refuse now what could not be written at the end."""
        kind = config.kind
        applies = {
            "per_class": kind.has_classes,
            "confusion": kind.has_classes
            and not (kind.classifies and config.problem == REGRESSION),
            "errors": not kind.predicts_tokens or config.seq2seq,
        }
        for name in applies.keys() & self.given():
            if not applies[name]:
                raise XLNetError(f"{option_name(name)} does not apply to this task. Leave it out.")
        if self.confusion:
            import_extra("matplotlib", "plot", "Drawing a picture")
            from ..files.pictures import check_picture

            check_picture(Path(self.confusion))
            if len(config.labels) > MAX_DRAWN:
                raise XLNetError(
                    f"Over {MAX_DRAWN} classes cannot be drawn. Use {option_name('per_class')}."
                )
        if self.errors:
            if (path := Path(self.errors)).suffix.lower() not in _DELIMITERS:
                raise XLNetError(
                    f"Cannot tell the format of {path}. End it in .csv, .tsv or .jsonl."
                )
            files = [each for each in data if isinstance(each, str | os.PathLike)]
            check_file(path, inputs=files, is_own=_holds_mistakes)


def write_mistakes(path: Path, mistakes: list[Record]) -> None:
    rows = sorted(mistakes, key=lambda row: -row["score"])
    delimiter = _DELIMITERS[path.suffix.lower()]
    # The byte-order mark tells Excel that the file is UTF-8.
    is_ascii = not delimiter or all(str(row).isascii() for row in rows)
    with (
        guarded_file(path, is_own=_holds_mistakes) as temporary,
        temporary.open("w", encoding="utf-8" if is_ascii else "utf-8-sig", newline="") as file,
    ):
        if not delimiter:
            file.writelines(to_json(row) + "\n" for row in rows)
            return
        columns = max(rows, key=len, default=["line", "text", *_VERDICT])
        writer = csv.DictWriter(file, [*columns], delimiter=delimiter)
        writer.writeheader()
        writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return json.dumps(value, ensure_ascii=False)
    return as_spreadsheet_text(value) if isinstance(value, str) else value


def _holds_mistakes(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first = file.readline(2**25).rstrip()
    try:
        names = [*json.loads(first)] if first[:1] == "{" else re.split("[,\t]", first)
    except ValueError:
        return False
    return not path.stat().st_size or (names[:1] in (["line"], ["id"]) and names[-3:] == _VERDICT)


def _matrix(metrics: Record) -> tuple[list[str], list[str], Any]:
    """The names of the rows and of the columns, and the counts."""
    names, count_RC = [*metrics["per_class"]], np.array(metrics["confusion"])
    if count_RC.ndim == 3:
        columns = ["rightly left out", "wrongly given", "missed", "rightly given"]
        return names, columns, count_RC.reshape(-1, 4)
    names += ["O"] * (len(count_RC) - len(names))
    return names, names, count_RC


def tables(metrics: Record) -> Iterator[str]:
    """Lines with tabs, padded so that they line up."""
    if per_class := metrics.get("per_class"):
        rows = [[name, *own.values()] for name, own in per_class.items()]
        yield from _table([["class", *next(iter(per_class.values()))], *rows])
    if "confusion" in metrics:
        names, columns, count_RC = _matrix(metrics)
        rows = [[name, *counts] for name, counts in zip(names, count_RC.tolist(), strict=True)]
        yield from _table([["true \\ predicted" if columns is names else "class", *columns], *rows])


def _table(rows: list[list[Any]]) -> Iterator[str]:
    cells = [[f"{x:.4f}" if isinstance(x, float) else line([x]) for x in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    yield ""
    for name, *rest in cells:
        yield "\t".join([name.ljust(first), *map(str.rjust, rest, widths)])


def draw_confusion(path: Path, metrics: Record) -> None:
    """A cell's colour is its share of its row, so that a rare class shows as well as any."""
    from ..files.pictures import INK, picture

    names, columns, count_RC = _matrix(metrics)
    share_RC = count_RC / count_RC.sum(axis=1, keepdims=True).clip(1)
    cell = 0.7 if len(names) <= 12 else 0.45
    with picture(path) as figure:
        axes = figure.add_axes((0, 0, cell * len(columns), cell * len(names)))
        axes.imshow(share_RC, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(count_RC):
            if count or len(names) <= 12:
                colour = "white" if share_RC[row, column] > 0.55 else INK
                axes.text(column, row, str(count), ha="center", va="center", c=colour, size=10)
        slanted: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(len(columns)), [name[:40] for name in columns], **slanted)
        rows = [
            name[:40]
            + (f"  (F1 {own['f1']:.2f})" if (own := metrics["per_class"].get(name)) else "")
            for name in names
        ]
        axes.set_yticks(range(len(names)), rows)
        if columns is names:
            axes.set(xlabel="predicted", ylabel="true")
