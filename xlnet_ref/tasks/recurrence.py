"""Reading texts of any length: short ones in batches, long ones window by window with memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..call.backend import Backend, Mems, plain_segment
from ..call.limits import check_size
from ..checkpoint.config import ModelConfig
from ..spec.arrays import Array
from ..spec.backbone import Segment
from ..text import layout
from .batching import in_batches

Document = list[layout.Row]  # the windows of one text
Read = Callable[[Segment, Mems | None], tuple[Iterable[Array], Mems]]  # an array for each row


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
    return segment


def segment_of(backend: Backend, rows: list[layout.Row]) -> Segment:
    batch = layout.batch(backend.tokenizer, rows)
    return plain_segment(batch.token_BT, batch.real_BT, batch.segment_id_BT)


def read_documents(
    backend: Backend, documents: Iterable[Document], window: int, read: Read
) -> Iterator[list[tuple[int, Array]]]:
    """For each document, the length of each of its windows and what `read` gave for it."""
    bound = memory_bound(backend.config, window)

    def run(batch: list[Document]) -> list[list[tuple[int, Array]]]:
        found: list[list[tuple[int, Array]]] = [[] for _ in batch]
        mems = None
        # A document with several windows is alone in its batch, so memory never holds padding.
        for number, rows in enumerate(zip(*batch, strict=True), 1):
            segment = segment_of(backend, list(rows))
            if number < len(batch[0]):
                segment = keeping(segment, mems, len(rows[0]) - layout.CLOSING, bound)
            values, mems = read(checked(backend, segment, mems), mems)
            for windows, row, value in zip(found, rows, values, strict=True):
                windows.append((len(row), value))
        return found

    return in_batches(documents, lambda document: sum(map(len, document)), window, run)


def weighted_mean(windows: list[tuple[int, Array]]) -> Array:
    if len(windows) == 1:
        return windows[0][1]
    lengths, values = zip(*windows, strict=True)
    mean: Array = np.average(values, axis=0, weights=lengths).astype(values[0].dtype)
    return mean


def joined(windows: list[tuple[int, Array]]) -> Array:
    """The windows' per-token values as one text's, without padding, and closed only once."""
    parts = [values[-length : -layout.CLOSING] for length, values in windows]
    return np.concatenate([*parts, windows[-1][1][-layout.CLOSING :]])


def logits_reader(backend: Backend) -> Read:
    def read(segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        logits, next_mems = backend.predict(segment, mems)
        return logits[0], next_mems

    return read


def summary_logits(backend: Backend, documents: Iterable[Document], window: int) -> Iterator[Array]:
    """A classifier's logits for each document: the mean over its windows."""
    for windows in read_documents(backend, documents, window, logits_reader(backend)):
        yield weighted_mean(windows).astype(np.float64)
