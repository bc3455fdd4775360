"""Any number of inputs, in bounded memory, with little padding, and back in their order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from itertools import islice
from typing import TypeVar

from ..call.backend import Backend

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
) -> Iterator[Result]:
    """One result for each item. `run` gets items of about one length, or one long item."""
    tokens, padding = backend.batch_tokens, backend.batch_padding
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
