"""What the engine keeps between calls, on its device: projected keys and values, position keys."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.arrays import Ints
from xlnet_ref.spec.relative import sinusoids

from .sessions import Sessions

SPARE = 32  # slots, so that a decoder moves its cache only now and then


def memory_names(config: ModelConfig) -> list[str]:
    return [f"{x}{depth}" for depth in range(config.n_layer) for x in ("key", "value")]


def rounded_up(count: int, step: int) -> int:
    return count + -count % step


@dataclass
class Cache:
    """Slots for keys and values. A slot below `filled` never changes, so memories can share it."""

    feeds: dict[str, Any]  # each [B, H, slots, E]
    batch: int
    slots: int
    filled: int
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class Span:
    """The slots that hold one memory."""

    cache: Cache
    start: int
    stop: int


@dataclass(frozen=True)
class Caches:
    config: ModelConfig
    sessions: Sessions
    dtype: np.dtype[Any]
    multiple: int  # of a cache's slots

    @contextmanager
    def room(self, old: Span | None, batch: int, new: int, spare: int | None) -> Iterator[Span]:
        """`old` in a cache with `new` free slots after it. `spare` is None if nothing is kept."""
        if old is None:
            yield self._empty(batch, new, spare)
            return
        with old.cache.lock:
            if old.stop == old.cache.filled and old.stop + new <= old.cache.slots:
                yield old
                return
        yield self._moved(old, np.arange(batch), new + (spare or 0))

    def taken(self, old: Span, row_N: Ints) -> Span:
        is_same = np.array_equal(row_N, np.arange(old.cache.batch))
        return old if is_same else self._moved(old, row_N, SPARE // 4)

    def _moved(self, old: Span, row_N: Ints, free: int) -> Span:
        heads, length = self.config.n_head, old.stop - old.start
        slots = rounded_up(length + free, self.multiple)
        # Free slots are hidden, and only need to hold something finite.
        slot_C = np.minimum(old.start + np.arange(slots), old.stop - 1)
        head_NH1 = (row_N[:, None] * heads + np.arange(heads))[..., None]
        sources = (head_NH1 * old.cache.slots + slot_C).astype(np.int64)
        outputs = self.sessions.run("move", old.cache.feeds | {"sources": sources})
        feeds = {f"memory.{x}": outputs[f"next.{x}"] for x in memory_names(self.config)}
        return Span(Cache(feeds, len(row_N), slots, length), 0, length)

    def _empty(self, batch: int, new: int, spare: int | None) -> Span:
        names = memory_names(self.config)
        slots = rounded_up(new + (spare or 0), self.multiple)
        count = 2 if spare is None else len(names)  # layers can take turns if nothing is kept
        zeros = np.zeros((count, batch, self.config.n_head, slots, self.config.d_head), self.dtype)
        buffers = [self.sessions.on_device(zeros_BHCE) for zeros_BHCE in zeros]
        feeds = {f"memory.{name}": buffers[n % count] for n, name in enumerate(names)}
        return Span(Cache(feeds, batch, slots, 0), 0, 0)


@dataclass(frozen=True)
class Table:
    """Each layer's position keys, for the offsets from `highest` down to `lowest`."""

    feeds: dict[str, Any]
    highest: int
    lowest: int


class Positions:
    """Position keys depend on no text, so they are computed when an offset is first needed."""

    def __init__(self, config: ModelConfig, sessions: Sessions) -> None:
        self._config, self._sessions = config, sessions
        self._table = Table({}, -1, 1)
        self._lock = threading.Lock()

    def covering(self, highest: int, lowest: int) -> Table:
        with self._lock:
            old = self._table
            if highest > old.highest or lowest < old.lowest:
                reaches = max(highest, old.highest, 1), max(-lowest, -old.lowest, 1)
                del old
                self._table = Table({}, -1, 1)  # frees it before the next is made
                behind, ahead = (rounded_up(n, 32 if n < 128 else 128) for n in reaches)
                self._table = Table(self._keys(np.arange(behind, -ahead - 1, -1)), behind, -ahead)
            return self._table

    def _keys(self, offset_R: Ints) -> dict[str, Any]:
        if (clamp := self._config.clamp_len) > 0:
            offset_R = offset_R.clip(-clamp, clamp)
        encoding_RD = sinusoids(offset_R, self._config.d_model, np.dtype(np.float32))
        keys = self._sessions.run("positions", {"sinusoids": encoding_RD.T})
        self._sessions.close("positions")  # its weights are not needed again for a while
        return keys
