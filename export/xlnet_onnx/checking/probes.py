"""Inputs on which a bundle is calibrated and checked."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from xlnet_ref.call.backend import Backend, every_row, plain_segment
from xlnet_ref.errors import XLNetError
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.masks import visible_in_order

from ..graph.relative import REACH

Text = str | tuple[str, str]
WINDOW = 256
BATCH = 8
NEAR_END = 1000


def random_segment(spec: Backend, rng: np.random.Generator, batch: int, length: int) -> Segment:
    """Random tokens and segment ids. Row 1 is padded on the left, row 2 on the right."""
    vocabulary = len(spec.text) if spec.text else spec.config.vocab_size
    # From both ends of the vocabulary: tokens from all over would page in the whole embedding.
    token_BT = rng.integers(-NEAR_END, NEAR_END, (batch, length)) % vocabulary
    if spec.text and length > 2:
        token_BT[:, -2:] = spec.text.sep_id, spec.text.cls_id
    real_BT = np.ones((batch, length), bool)
    real_BT[1:2, : length // 3] = real_BT[2:3, length - length // 4 :] = False
    return plain_segment(token_BT, real_BT, np.sort(rng.integers(0, 3, (batch, length))))


def random_batches(spec: Backend) -> list[Segment]:
    """Small shapes, and one that is longer than the table of position keys."""
    rng = np.random.default_rng(0)
    return [random_segment(spec, rng, *shape) for shape in [(1, 1), (8, 23), (1, REACH + 3)]]


def recurrent_segments(spec: Backend) -> list[Segment]:
    """Two segments in a row. Every token is a target, so the first in the order sees nothing."""
    rng = np.random.default_rng(1)
    segments = []
    for length in (9, 6):
        segment = replace(random_segment(spec, rng, 3, length), keep=slice(1, 8))
        if spec.config.head in ("bare", "language") and spec.has_query_stream:
            rank_BT = rng.permuted(every_row(3, 0, length), axis=1)
            segment = replace(
                segment,
                order_BTT=visible_in_order(rank_BT, segment.real_BT),
                target_BP=every_row(3, 0, length),
                used_BP=segment.real_BT,
                read_BN=every_row(3, 0, 2 * length),
            )
        segments.append(segment)
    return segments


def checked_texts(texts: Iterable[Text]) -> Iterable[Text]:
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise XLNetError("texts must be a list of strings, or of (a, b) pairs.")
    return texts


def text_batches(spec: Backend, texts: Iterable[Text]) -> Iterator[Segment]:
    """The user's texts, in batches of similar length. A long text becomes several rows."""
    rows = (row for text in checked_texts(texts) for row in _rows(spec, text))
    while chunk := sorted(islice(rows, 32 * BATCH), key=len):
        for start in range(0, len(chunk), BATCH):
            batch = chunk[start : start + BATCH]
            length = len(batch[-1])
            token_BT = np.array([np.pad(row, (length - len(row), 0)) for row in batch])
            real_BT = np.array([np.arange(length) >= length - len(row) for row in batch])
            after_sep_BT = np.roll(token_BT == spec.tokenizer.sep_id, 1, axis=1)
            segment_id_BT = np.where(token_BT == spec.tokenizer.cls_id, 2, after_sep_BT.cumsum(1))
            yield plain_segment(token_BT, real_BT, segment_id_BT)


def _rows(spec: Backend, text: Text) -> Iterator[list[int]]:
    ids = spec.tokenizer.encode(*text) if isinstance(text, tuple) else spec.tokenizer.encode(text)
    body, closing = ids[:-2], ids[-2:]
    for start in range(0, max(len(body), 1), WINDOW):
        yield body[start : start + WINDOW] + closing
