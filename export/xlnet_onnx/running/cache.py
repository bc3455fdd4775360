"""The KV cache and the position keys, which the engine keeps on its device between calls.

Both are float32 for int8 too: in float16 they save memory, but a step for many prompts is slower.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any
from weakref import WeakSet

import numpy as np

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.arrays import Ints
from xlnet_ref.spec.relative import sinusoids

from .devices import Device
from .forks import ProcessLock
from .program import DeviceArray
from .sessions import Sessions

SPARE = 32  # slots, so that a decoder grows its cache only now and then


def memory_names(config: ModelConfig) -> list[str]:
    return [f"{x}{depth}" for depth in range(config.n_layer) for x in ("key", "value")]


def rounded_up(count: int, step: int) -> int:
    return count + -count % step


class Cache:
    """Slots for keys and values, in any order. Memories that grew from one another share one.

    A slot is written only while no living memory holds it, so a memory never changes.
    """

    def __init__(self, feeds: dict[str, DeviceArray], batch: int, slots: int) -> None:
        self._feeds, self.batch, self.slots = feeds, batch, slots
        self.lock = ProcessLock()
        self._holders: WeakSet[Held] = WeakSet()

    def hold(self, slot_M: Ints) -> "Held":
        self._holders.add(held := Held(self, slot_M))
        return held

    @property
    def feeds(self) -> dict[str, DeviceArray]:
        """Each is [B, H, slots, E]. They grow one by one, so the cache is never held twice."""
        for name, old in self._feeds.items():
            if more := self.slots - old.shape[2]:
                new_BHCE = np.pad(old, [(0, 0), (0, 0), (0, more), (0, 0)])
                self._feeds[name] = DeviceArray.of(old.device, new_BHCE)
        return self._feeds

    @property
    def as_outputs(self) -> dict[str, DeviceArray]:
        return {name.replace("memory", "next"): array for name, array in self.feeds.items()}

    def free_slots(self) -> Ints:
        is_free_C = np.ones(self.slots, bool)
        for held in self._holders:
            is_free_C[held.slot_M] = False
        return np.flatnonzero(is_free_C)


@dataclass(frozen=True, eq=False)
class Held:
    """The slot of each key of one memory."""

    cache: Cache
    slot_M: Ints


@dataclass(frozen=True)
class Caches:
    config: ModelConfig
    sessions: Sessions
    dtype: np.dtype[Any]
    multiple: int  # of a cache's slots
    for_gpu: bool

    @contextmanager
    def room(
        self, old: Held | None, batch: int, new: int, *, keeps: bool
    ) -> Iterator[tuple[Cache, Ints]]:
        """A cache, and its slots for `old` and then `new` keys."""
        length = new + (len(old.slot_M) if old else 0)
        if old is None:
            yield self._empty(batch, new, keeps), np.arange(length)
            return
        with (cache := old.cache).lock:
            slots, free = cache.slots, cache.free_slots()
            if (lacking := new - len(free)) > 0:
                slots = rounded_up(slots + lacking + SPARE * keeps, self.multiple)
            # Attention reads every slot, so a cache that is mostly empty is left behind.
            # So is a full one on a GPU, which would have to grow by way of the host.
            if slots <= 2 * (length + SPARE) and not (lacking > 0 and self.for_gpu):
                added, cache.slots = np.arange(cache.slots, slots), slots
                yield cache, np.concatenate([old.slot_M, free, added])[:length]
                return
        row_B1, slot_1M = np.arange(batch)[:, None], old.slot_M[None]
        yield self._moved(old, row_B1, slot_1M, new + SPARE * keeps), np.arange(length)

    def taken(self, old: Held, row_N1: Ints, key_NM: Ints) -> Held:
        cache = self._moved(old, row_N1, old.slot_M[key_NM], SPARE // 2)
        return cache.hold(np.arange(key_NM.shape[1]))

    def _moved(self, old: Held, row_N1: Ints, slot_NM: Ints, free: int) -> Cache:
        heads, length = self.config.n_head, slot_NM.shape[1]
        slots = rounded_up(length + free, self.multiple)
        # Free slots are hidden, and only need to hold something finite.
        slot_N1C = slot_NM[:, None, np.arange(slots) % length]
        head_NH1 = (row_N1 * heads + np.arange(heads))[..., None]
        cache = self._new(len(row_N1), slots, 2 * self.config.n_layer, DeviceArray.empty)
        with old.cache.lock:
            sources = (head_NH1 * old.cache.slots + slot_N1C).astype(np.int64)
            self.sessions.run("move", old.cache.feeds | {"sources": sources}, cache.as_outputs)
        return cache

    def _empty(self, batch: int, new: int, keeps: bool) -> Cache:
        slots = rounded_up(new + SPARE * keeps, self.multiple)
        count = 2 * self.config.n_layer if keeps else 2  # otherwise the layers take turns
        return self._new(batch, slots, count, self._zeros)

    def _new(self, batch: int, slots: int, count: int, make: Callable[..., DeviceArray]) -> Cache:
        shape = batch, self.config.n_head, slots, self.config.d_head
        arrays = cycle([make(self.sessions.device, shape, self.dtype) for _ in range(count)])
        return Cache({f"memory.{x}": next(arrays) for x in memory_names(self.config)}, batch, slots)

    def _zeros(self, device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        if not (device.is_gpu and "zeros" in self.sessions.graphs):
            return DeviceArray.of(device, np.zeros(shape, dtype))
        zeros = DeviceArray.empty(device, shape, dtype)
        self.sessions.run("zeros", {"shape": np.array(shape, np.int64)}, {"zeros": zeros})
        return zeros


@dataclass(frozen=True)
class Table:
    """Each layer's position keys, for the offsets from `highest` down to `lowest`."""

    feeds: dict[str, DeviceArray]
    highest: int
    lowest: int

    def covers(self, highest: int, lowest: int) -> bool:
        return self.lowest <= lowest and highest <= self.highest


class Positions:
    """Position keys depend on no text, so they are computed when an offset is first needed."""

    def __init__(self, config: ModelConfig, sessions: Sessions, dtype: np.dtype[Any]) -> None:
        self._config, self._sessions, self._dtype = config, sessions, dtype
        self._table = Table({}, -1, 1)
        self._lock = ProcessLock()

    def covering(self, highest: int, lowest: int) -> Table:
        # A short text does not wait while the table grows for a long one.
        if (table := self._table).covers(highest, lowest):
            return table
        with self._lock:
            if not (old := self._table).covers(highest, lowest):
                reaches = max(highest, old.highest, 1), max(-lowest, -old.lowest, 1)
                behind, ahead = (rounded_up(n, 32 if n < 128 else 128) for n in reaches)
                self._table = Table(self._keys(np.arange(behind, -ahead - 1, -1)), behind, -ahead)
            return self._table

    def _keys(self, offset_R: Ints) -> dict[str, DeviceArray]:
        config, sessions = self._config, self._sessions
        if config.clamp_len > 0:
            offset_R = offset_R.clip(-config.clamp_len, config.clamp_len)
        encoding_RD = sinusoids(offset_R, config.d_model, np.dtype(np.float32))
        shape = config.n_head, len(offset_R), config.d_head
        keys = {
            f"position.key{depth}": DeviceArray.empty(sessions.device, shape, self._dtype)
            for depth in range(config.n_layer)
        }
        sessions.run("positions", {"sinusoids": encoding_RD.T}, keys)
        return keys
