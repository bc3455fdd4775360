"""Any number of texts of any length, in bounded memory, and back in their order.

Short texts go in batches with little padding. Long ones go window by window, and each window sees
a memory of those before it, if the model has one.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from itertools import islice
from typing import TypeVar

import numpy as np

from ..call.backend import Backend, Mems, memory_bound, plain_segment, size_checked
from ..checkpoint.config import ModelConfig
from ..errors import XLNetError, option_name
from ..spec.arrays import Array
from ..spec.backbone import Segment
from ..text import layout
from ..text.layout import RowFormat

Item = TypeVar("Item")
Key = TypeVar("Key")
Result = TypeVar("Result")

CHUNK_TOKENS = 32_768  # read ahead, to be sorted by length
# Results come a chunk at a time, so a progress bar asks for smaller ones.
CHUNK_SHARE = ContextVar("chunk_share", default=1.0)
_LONG = 512  # past this length a row counts for more, as attention grows with its square


def chunks(items: Iterable[Item], size: Callable[[Item], int], limit: int) -> Iterator[list[Item]]:
    """Consecutive items, until their sizes reach the limit."""
    chunk: list[Item] = []
    total = 0
    for item in items:
        chunk.append(item)
        total += max(size(item), 1)
        if total >= limit:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


def plan(lengths: list[int], window: int, tokens: int, most_padding: int) -> Iterator[list[int]]:
    """Batches of indices, the longest first. Whatever is longer than a window goes alone."""
    batch: list[int] = []
    width = padding = 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        padding += width - lengths[index]
        is_full = width > window or width * max(1, width / _LONG) * (len(batch) + 1) > tokens
        if batch and (is_full or padding > most_padding):
            yield batch
            batch = []
        if not batch:
            width, padding = lengths[index], 0
        batch.append(index)
    if batch:
        yield batch


def in_batches(
    items: Iterable[Item],
    length: Callable[[Item], int],
    window: int,
    run: Callable[[list[Item]], Iterable[Result]],
    backend: Backend,
    tokens: int | None = None,
) -> Iterator[Result]:
    """One result for each item. `run` gets items of about one length, or one long item.

    `tokens` is for work that takes many calls. Batches are filled to it, whatever the padding.
    """
    tokens, padding = tokens or backend.batch_tokens, tokens or backend.batch_padding
    limit = int(max(CHUNK_TOKENS, 8 * tokens) * CHUNK_SHARE.get())
    for chunk in chunks(items, length, limit):
        results: dict[int, Result] = {}
        for batch in plan([length(item) for item in chunk], window, tokens, padding):
            results.update(zip(batch, run([chunk[index] for index in batch]), strict=True))
        yield from (results.pop(index) for index in range(len(chunk)))


def in_groups(
    groups: Iterable[tuple[Key, list[Item]]], run: Callable[[Iterator[Item]], Iterator[Result]]
) -> Iterator[tuple[Key, list[Result]]]:
    """Run the items of all groups as one stream, and regroup the results. No group is empty."""
    waiting: deque[tuple[Key, int]] = deque()

    def items() -> Iterator[Item]:
        for key, group in groups:
            waiting.append((key, len(group)))
            yield from group

    results = run(items())
    for first in results:
        key, count = waiting.popleft()
        yield key, [first, *islice(results, count - 1)]


Document = list[layout.Row]  # the windows of one text
Read = Callable[[Segment, Mems | None], tuple[Iterable[Array], Mems]]  # an array for each row
Windows = list[tuple[int, Array]]  # each window's length, and what was read from it


def segment_of(backend: Backend, rows: list[layout.Row]) -> Segment:
    return _segment(backend.config, backend.row_format, rows)


def _segment(config: ModelConfig, tokenizer: RowFormat, rows: Sequence[layout.Row]) -> Segment:
    batch = layout.batch(tokenizer, rows)
    segment = plain_segment(batch.token_BT, batch.real_BT, batch.segment_id_BT)
    if config.has_memory:
        return segment
    # A BERT looks up segments and positions in tables, in which padding must take no row.
    segment = replace(segment, segment_id_BT=batch.segment_id_BT * batch.real_BT)
    if config.segment_count and (highest := segment.segment_id_BT.max()) >= config.segment_count:
        raise XLNetError(
            f"This model has no segment id {highest}, which its tokenizer gives to this input. "
            f"Load, convert or export it with {option_name('segment_ids', False)}."
        )
    return segment


def segments(
    config: ModelConfig, tokenizer: RowFormat, documents: Sequence[Document], window: int
) -> Iterator[Segment]:
    """The first windows of these documents, then the second, and so on, for tasks and training.

    `keep` says what the next one remembers: the text, but not the special tokens that close it.
    """
    kept = 0
    for number, rows in enumerate(zip(*documents, strict=True), 1):
        segment = _segment(config, tokenizer, rows)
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
        for segment in segments(backend.config, backend.row_format, batch, window):
            values, next_mems = read(size_checked(backend, segment, mems), mems)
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


def joined(tokenizer: RowFormat, windows: Windows) -> Array:
    """The windows' per-token values as one row's: no padding, and special tokens only once."""
    opening, closing = len(tokenizer.layout.before), len(tokenizer.layout.after)
    rows = [values[layout.columns(tokenizer, length, len(values))] for length, values in windows]
    texts = [values[opening : len(values) - closing] for values in rows]
    return np.concatenate([rows[0][:opening], *texts, rows[-1][len(rows[-1]) - closing :]])


def logits_reader(backend: Backend) -> Read:
    def read(segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        logits, next_mems = backend.predict(segment, mems)
        return logits[0], next_mems

    return read


def summary_logits(backend: Backend, documents: Iterable[Document], window: int) -> Iterator[Array]:
    """A classifier's logits for each document: the mean over its windows."""
    for windows in read_documents(backend, documents, window, logits_reader(backend)):
        yield weighted_mean(windows).astype(np.float64)
