"""Dynamic batching, which shares the model fairly among requests.

Requests wait in one queue, and get one batch each in turn. Each goes in the lane for its size. A
lane runs one pass of the model at a time, for a few batches in turn, and the lanes run side by
side. So no request waits for a pass of a much larger one. Before each pass, a lane gives way to
the lanes of smaller requests, but for at most half of its time, so no request starves either.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from xlnet_ref.call.backend import Backend, Mems
from xlnet_ref.errors import BackendError, XLNetError
from xlnet_ref.spec.answers import Passage
from xlnet_ref.spec.arrays import Array, Ints, Mask
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.model import Logits

from .inputs import QueuedInput, run_batch
from .limits import RefusalError
from .metrics import Metrics

# For each lane: the most tokens that its requests read, and its batches under way at once.
LANES = {256: 1, 1024: 4, 4096: 4, 32_768: 4, math.inf: 4}
MOST_PROMPTS = 32
MAX_WAIT = 1.0  # seconds for which a lane gives way before one pass


class _Lane:
    def __init__(self, size: float, width: int) -> None:
        self.size, self.may_wait = size, MAX_WAIT
        # Both take their work in order of arrival, which a lock or a semaphore would not.
        self.batches = ThreadPoolExecutor(width)
        self.passes = ThreadPoolExecutor(1) if width > 1 else None


@dataclass(eq=False)
class _Request:
    waiting: list[QueuedInput]
    lane: _Lane
    is_running: bool = False  # it is in one batch at a time, so it cannot fill its lane


class Scheduler:
    def __init__(self, backend: Backend, batch_tokens: int, metrics: Metrics) -> None:
        self._backend, self._batch_tokens, self._metrics = backend, batch_tokens, metrics
        self._lanes = [_Lane(size, width) for size, width in LANES.items()]
        self._queue: list[_Request] = []  # the first is served next
        self._changed = threading.Condition()

    def submit(self, inputs: list[QueuedInput], size: int) -> None:
        lane = next(lane for lane in self._lanes if size <= lane.size)
        with self._changed:
            self._queue.append(_Request(inputs, lane))
            self._metrics.waiting.inc(len(inputs))
        lane.batches.submit(self._run_next_batch, lane)

    def _run_next_batch(self, lane: _Lane) -> None:
        # A batch is chosen only when it can start, so it has whatever came in meanwhile.
        batch, requests = self._in_turn(lane, partial(self._take_batch, lane))
        if batch:
            self._metrics.batch_size.observe(len(batch))
            self._metrics.batch_tokens.observe(sum(each.tokens for each in batch))
            self._attempt(lane, batch)
        with self._changed:
            for request in requests:
                request.is_running = False
            self._remove(lambda each: each.result.cancelled())
            unfinished = sum(bool(request.waiting) for request in requests)
        with suppress(RuntimeError):  # the process is ending
            for _ in range(unfinished):
                lane.batches.submit(self._run_next_batch, lane)

    def _in_turn(self, lane: _Lane, work: Callable[[], Any]) -> Any:
        def after_smaller_requests() -> Any:
            deadline = time.monotonic() + lane.may_wait
            with self._changed:
                self._changed.wait_for(
                    lambda: all(x.lane.size >= lane.size for x in self._queue), lane.may_wait
                )
            began = time.monotonic()
            try:
                return work()
            finally:  # what it has not used, and as much again as it has worked
                lane.may_wait = min(max(deadline - began, 0) + time.monotonic() - began, MAX_WAIT)

        return lane.passes.submit(after_smaller_requests).result() if lane.passes else work()

    def _take_batch(self, lane: _Lane) -> tuple[list[QueuedInput], list[_Request]]:
        """The next request's first input, and others of about its length."""
        with self._changed:
            self._remove(lambda each: each.result.cancelled())
            if not (ready := [x for x in self._queue if x.lane is lane and not x.is_running]):
                return [], []
            call = ready[0].waiting[0].call
            alike = [each for request in ready for each in request.waiting if each.call == call]
            # Half a bulk job's padding, as the remaining inputs go in the next batch.
            batch = batch_around_first(alike, self._batch_tokens, self._backend.batch_padding // 2)
            taken = [request for request in ready if not {*batch}.isdisjoint(request.waiting)]
            for request in taken:
                request.is_running = True
            self._queue.remove(ready[0])
            self._queue.append(ready[0])
            self._remove({*batch}.__contains__)
            return batch, taken

    def _remove(self, goes: Callable[[QueuedInput], bool]) -> None:
        for request in self._queue:
            request.waiting = [each for each in request.waiting if not goes(each)]
        self._queue = [request for request in self._queue if request.waiting or request.is_running]
        self._metrics.waiting.set(sum(len(request.waiting) for request in self._queue))
        self._changed.notify_all()

    def _attempt(self, lane: _Lane, batch: list[QueuedInput]) -> None:
        def if_wanted(work: Callable[[], Any]) -> Any:
            if all(each.result.cancelled() for each in batch):
                raise ConnectionAbortedError
            return work()

        backend = _Scheduled(self._backend, lambda x: self._in_turn(lane, partial(if_wanted, x)))
        try:
            run_batch(backend, batch)
        except Exception as error:
            # A bad input must fail alone. A stream cannot begin again, so those are checked before.
            is_refusal = isinstance(error, XLNetError | RefusalError)
            can_retry = is_refusal and type(error) is not BackendError and len(batch) > 1
            for each in batch:
                if can_retry and not each.stream and not each.result.done():
                    self._attempt(lane, [each])
                else:
                    each.finish(error)


class _Scheduled(Backend):
    """A backend whose passes go through `in_turn`, which may delay or stop them."""

    def __init__(self, inner: Backend, in_turn: Callable[[Callable[[], Any]], Any]) -> None:
        self._inner, self._in_turn = inner, in_turn
        self.config = inner.config
        self.maybe_tokenizer = inner.maybe_tokenizer
        self.modules = inner.modules
        self.identity, self.has_query_stream = inner.identity, inner.has_query_stream
        self.batch_tokens, self.batch_padding = inner.batch_tokens, inner.batch_padding
        self.keeps_positions = inner.keeps_positions

    @property
    def fingerprint(self) -> Any:
        return self._inner.fingerprint

    def encode(self, segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        h_BND, next_mems = self._in_turn(lambda: self._inner.encode(segment, mems))
        return h_BND, next_mems

    def head(self, h_BND: Array, real_BN: Mask, passage: Passage | None) -> Logits:
        return tuple(self._in_turn(lambda: self._inner.head(h_BND, real_BN, passage)))

    def take_states(self, states: tuple[Any, ...], row_N1: Ints, key_NM: Ints) -> tuple[Any, ...]:
        return tuple(self._in_turn(lambda: self._inner.take_states(states, row_N1, key_NM)))

    def best_tokens(self, h_ND: Array, allowed_V: Mask, count: int) -> tuple[Array, Ints]:
        log_p_NK, token_NK = self._in_turn(lambda: self._inner.best_tokens(h_ND, allowed_V, count))
        return log_p_NK, token_NK

    def first_layers(self, count: int) -> Backend:
        return _Scheduled(self._inner.first_layers(count), self._in_turn)


def batch_around_first(
    inputs: list[QueuedInput], budget: int, most_padding: int
) -> list[QueuedInput]:
    """The first input and those nearest to its length, within the budget and the padding."""
    batch, width, tokens = inputs[:1], inputs[0].tokens, inputs[0].tokens
    generates = inputs[0].call.generates  # padding costs little beside the steps to come
    for each in sorted(inputs[1:], key=lambda each: abs(each.tokens - inputs[0].tokens)):
        padded = max(width, each.tokens) * (len(batch) + 1)
        padding = padded - tokens - each.tokens
        fits = len(batch) < MOST_PROMPTS if generates else padding <= most_padding
        if padded <= budget and fits:
            batch.append(each)
            width, tokens = max(width, each.tokens), tokens + each.tokens
    return batch
