"""How `finetune` and `pretrain` begin and end."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import XLNetError
from ..model import Model, load
from .loop import Record
from .options import PathName, pick
from .ranks import Ranks, joined
from .run_folder import Output, Progress


@dataclass(frozen=True)
class Trained:
    """What `finetune` and `pretrain` return."""

    model: Model
    log: list[Record] = field(repr=False)  # the entries of log.jsonl
    measures: Record  # what the command prints; empty if the callback stopped the run

    @classmethod
    def of(cls, folder: PathName, progress: Progress) -> "Trained":
        return cls(load(folder), progress.log, progress.result or {})


@contextmanager
def launched(given: Mapping[str, Any], data: Iterable[Any]) -> Iterator[tuple[Output, Ranks, int]]:
    """The checked output, the ranks, and the number of batches in a step."""
    output = pick(Output, given, folder=Path(given["out"]))
    with joined() as ranks:
        accumulate = given.get("accumulate", ranks.count)
        if accumulate < ranks.count:
            raise XLNetError(
                f"A step has {accumulate} batches, too few for {ranks.count} ranks. "
                f"Make --accumulate a multiple of {ranks.count}, or leave it out."
            )
        if ranks.leads:
            inputs = [*data, *map(given.get, ("source", "config", "tokenizer"))]
            output.check([path for path in inputs if isinstance(path, str | os.PathLike)])
        else:  # they join the run that the first rank has opened
            output = Output(output.folder, resume=True, quiet=True)
        yield output, ranks, accumulate
