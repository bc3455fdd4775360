"""The last layer's states: one vector for each text, or one for each token."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..call.backend import Backend, Mems
from ..errors import XLNetError
from ..spec.arrays import Array
from ..spec.backbone import Segment
from ..text import layout
from . import inputs
from .recurrence import joined, read_documents, weighted_mean

POOLINGS = ("mean", "cls", "none")


def embed(
    backend: Backend,
    texts: Iterable[inputs.Text],
    *,
    pooling: str,
    window: int,
    max_length: int | None,
) -> Iterator[Array]:
    tokenizer = backend.tokenizer
    inputs.check_lengths(window, max_length)
    if pooling not in POOLINGS:
        raise XLNetError(f'pooling is {pooling!r:.40}. Use "mean", "cls", or "none" for tokens.')
    pairs = inputs.token_pairs(tokenizer, texts, max_length)
    if pooling == "none":  # no token is repeated, so the rows line up with `tokenizer.encode`
        rows = (layout.row(tokenizer, *pair) for pair in pairs)
        streams = (list(layout.stream_windows(tokenizer, row, window)) for row in rows)
        yield from map(joined, read_documents(backend, streams, window, backend.encode))
        return

    def pooled(segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        if pooling == "cls":
            h_B1D, mems = backend.encode(replace(segment, read_BN=segment.read_BN[:, -1:]), mems)
            return h_B1D[:, 0], mems
        h_BTD, mems = backend.encode(segment, mems)
        return np.mean(h_BTD, axis=1, where=segment.real_BT[:, :, None]), mems

    documents = (list(layout.windows(tokenizer, *pair, window)) for pair in pairs)
    yield from map(weighted_mean, read_documents(backend, documents, window, pooled))
