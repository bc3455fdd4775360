"""Reading texts of any length: short ones in batches, long ones window by window.

Each window sees a memory of those before it, if the model has one.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..call.backend import Backend, Mems, plain_segment
from ..call.checks import check_size
from ..checkpoint.config import ModelConfig
from ..errors import XLNetError, spelled
from ..spec.arrays import Array
from ..spec.backbone import Segment
from ..text import layout
from ..text.tokenizer import Tokenizer
from .batching import in_batches

Document = list[layout.Row]  # the windows of one text
Read = Callable[[Segment, Mems | None], tuple[Iterable[Array], Mems]]  # an array for each row
Windows = list[tuple[int, Array]]  # each window's length, and what was read from it


def memory_bound(config: ModelConfig, window: int) -> int:
    return config.mem_len or window


def remembered(mems: Mems | None) -> int:
    return mems.length if mems else 0


def keeping(segment: Segment, mems: Mems | None, count: int, bound: int) -> Segment:
    """Add the segment's first `count` tokens to the memory, and keep the last `bound` of that."""
    stop = remembered(mems) + count
    return replace(segment, keep=slice(max(0, stop - bound), stop))


def checked(backend: Backend, segment: Segment, mems: Mems | None) -> Segment:
    batch, length = segment.token_BT.shape
    check_size(backend.config, batch, length, segment.target_BP.shape[1], remembered(mems))
    if backend.config.segment_count == 1 and segment.segment_id_BT.any():
        raise XLNetError(
            "This model has no segment id for a second text. Load or export it with "
            f"{spelled('segment_ids', False)}."
        )
    return segment


def segment_of(backend: Backend, rows: list[layout.Row]) -> Segment:
    return _segment(backend.tokenizer, rows)


def _segment(tokenizer: Tokenizer, rows: Sequence[layout.Row]) -> Segment:
    batch = layout.batch(tokenizer, rows)
    return plain_segment(batch.token_BT, batch.real_BT, batch.segment_id_BT)


def segments(
    config: ModelConfig, tokenizer: Tokenizer, documents: Sequence[Document], window: int
) -> Iterator[Segment]:
    """The first windows of these documents, then the second, and so on, for tasks and training.

    `keep` says what the next one remembers: the text, but not the special tokens that close it.
    """
    kept = 0
    for number, rows in enumerate(zip(*documents, strict=True), 1):
        segment = _segment(tokenizer, rows)
        if config.has_memory and number < len(documents[0]):
            stop = kept + segment.token_BT.shape[1] - len(tokenizer.layout.after)
            kept = min(stop, memory_bound(config, window))
            segment = replace(segment, keep=slice(stop - kept, stop))
        yield segment


def read_documents(
    backend: Backend, documents: Iterable[Document], window: int, read: Read
) -> Iterator[Windows]:
    # A document with several windows is alone in its batch, so memory never holds padding.
    def run(batch: list[Document]) -> list[Windows]:
        found, mems = [], None
        for segment in segments(backend.config, backend.tokenizer, batch, window):
            values, next_mems = read(checked(backend, segment, mems), mems)
            mems = next_mems if backend.config.has_memory else None
            found.append(values)
        return [
            list(zip(map(len, document), values, strict=True))
            for document, *values in zip(batch, *found, strict=True)
        ]

    return in_batches(documents, lambda document: sum(map(len, document)), window, run, backend)


def weighted_mean(windows: Windows) -> Array:
    if len(windows) == 1:
        return windows[0][1]
    lengths, values = zip(*windows, strict=True)
    mean: Array = np.average(values, axis=0, weights=lengths).astype(values[0].dtype)
    return mean


def joined(tokenizer: Tokenizer, windows: Windows) -> Array:
    """The windows' per-token values as one row's: no padding, and special tokens only once."""
    opening, closing = len(tokenizer.layout.before), len(tokenizer.layout.after)
    rows = [values[layout.columns(tokenizer, length, len(values))] for length, values in windows]
    texts = [values[opening:-closing] for values in rows]
    return np.concatenate([rows[0][:opening], *texts, rows[-1][-closing:]])


def logits_reader(backend: Backend) -> Read:
    def read(segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        logits, next_mems = backend.predict(segment, mems)
        return logits[0], next_mems

    return read


def summary_logits(backend: Backend, documents: Iterable[Document], window: int) -> Iterator[Array]:
    """A classifier's logits for each document: the mean over its windows."""
    for windows in read_documents(backend, documents, window, logits_reader(backend)):
        yield weighted_mean(windows).astype(np.float64)
