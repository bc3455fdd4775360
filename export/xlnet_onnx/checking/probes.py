"""Inputs on which a bundle is calibrated and checked."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from xlnet_ref.call.backend import Backend, every_row, plain_segment
from xlnet_ref.errors import XLNetError
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.masks import visible_in_order
from xlnet_ref.tasks.inputs import token_pairs
from xlnet_ref.tasks.windows import segment_of
from xlnet_ref.text import layout

Text = str | tuple[str, str]
WINDOW = 256
BATCH = 8
NEAR_END = 1000
LONG = 515  # past the graphs' table of position keys


def random_segment(spec: Backend, rng: np.random.Generator, batch: int, length: int) -> Segment:
    """Random tokens and segment ids. Row 1 is padded on the left, row 2 on the right."""
    length = min(length, spec.config.max_tokens or length)
    vocabulary = spec.token_count
    # From both ends of the vocabulary: tokens from all over would page in the whole embedding.
    token_BT = rng.integers(-NEAR_END, NEAR_END, (batch, length)) % vocabulary
    if spec.maybe_tokenizer and length > layout.MIN_LENGTH:
        room = layout.room(spec.maybe_tokenizer, length)
        token_BT = np.array(
            [layout.row(spec.maybe_tokenizer, row[:room]).ids for row in token_BT.tolist()]
        )
    real_BT = np.ones((batch, length), bool)
    real_BT[1:2, : length // 3] = real_BT[2:3, length - length // 4 :] = False
    segments = 3 if spec.config.segment_count is None else max(spec.config.segment_count, 1)
    return plain_segment(token_BT, real_BT, np.sort(rng.integers(0, segments, (batch, length))))


def ignores_segments(backend: Backend) -> bool:
    return backend.maybe_tokenizer is not None and not backend.maybe_tokenizer.manner.segment_ids


def random_batches(spec: Backend) -> list[Segment]:
    rng = np.random.default_rng(0)
    batches = [random_segment(spec, rng, *shape) for shape in [(1, 1), (8, 23), (1, LONG)]]
    if ignores_segments(spec):
        return [replace(x, segment_id_BT=np.zeros_like(x.segment_id_BT)) for x in batches]
    return batches


def recurrent_runs(spec: Backend, *, positions: bool) -> list[list[Segment]]:
    """Segments that follow one another: on a short memory, and a short one on a long memory.

    With `positions`, also two whose tokens lie between each other's, as in filling blanks.
    """
    rng = np.random.default_rng(1)
    short = [replace(random_segment(spec, rng, 3, n), keep=slice(1, 8)) for n in (9, 6)]
    long = replace(random_segment(spec, rng, 1, LONG), keep=slice(0, LONG))
    parts = np.split(rng.permuted(every_row(3, 0, 15), axis=1), [9], axis=1)
    scattered = [replace(x, position_BT=part) for x, part in zip(short, parts, strict=True)]
    return [
        *([scattered] if positions else []),
        [_in_random_order(spec, rng, segment) for segment in short],
        [long, _in_random_order(spec, rng, random_segment(spec, rng, 1, 5))],
    ]


def _in_random_order(spec: Backend, rng: np.random.Generator, segment: Segment) -> Segment:
    """Every token is a target, so the first in the order sees nothing."""
    if spec.config.kind.is_trained or not spec.has_query_stream:
        return segment
    batch, length = segment.token_BT.shape
    return replace(
        segment,
        order_BTT=visible_in_order(
            rng.permuted(every_row(batch, 0, length), axis=1), segment.real_BT
        ),
        target_BP=every_row(batch, 0, length),
        used_BP=segment.real_BT,
        read_BN=every_row(batch, 0, 2 * length),
    )


def english(spec: Backend, *, held_out: bool = False) -> list[Text]:
    """Paragraphs of Python's own manual, if the vocabulary spells them. They stand in for a user's
    texts, since a trained model's states on random tokens are unlike its usual ones.
    """
    from pydoc_data.topics import topics

    parts = (" ".join(part.split()) for page in topics.values() for part in page.split("\n\n"))
    prose = [p for p in parts if 200 < len(p) < 500 and p[0].isupper() and p.endswith(".")]
    chosen: list[Text] = [*(prose[6::12][:16] if held_out else prose[::12][:32])]
    ids = spec.tokenizer.ids(" ".join(prose[:8]))
    return chosen if ids.count(spec.tokenizer.roles.get("unk", -1)) < len(ids) / 20 else []


def checked_texts(texts: Iterable[Text]) -> Iterable[Text]:
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise XLNetError("texts must be a list of strings, or of (a, b) pairs.")
    return texts


def text_batches(spec: Backend, texts: Iterable[Text]) -> Iterator[Segment]:
    """The user's texts, in batches of similar length. A long text becomes several rows."""
    window = min(WINDOW, spec.config.max_tokens or WINDOW)
    pairs = token_pairs(spec.tokenizer, checked_texts(texts), None)
    rows = (row for pair in pairs for row in layout.windows(spec.tokenizer, *pair, window))
    while chunk := sorted(islice(rows, 32 * BATCH), key=len):
        for start in range(0, len(chunk), BATCH):
            yield segment_of(spec, chunk[start : start + BATCH])
