"""Filling blanks jointly: a beam search in which each blank sees the choices to its left."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..call.backend import Backend
from ..errors import XLNetError
from ..spec.arrays import Array, Ints
from ..spec.backbone import Segment
from ..spec.masks import CONTEXT, visible_in_order
from ..text import layout
from ..text.tokenizer import SPACE, Tokenizer
from . import inputs
from .batching import BATCH_TOKENS
from .language import asking_for, is_causal, log_probabilities
from .recurrence import checked, segment_of

MASK = "<mask>"
MIN_BEAMS, MAX_BEAMS = 5, 1000


@dataclass(frozen=True, kw_only=True)
class Filling:
    text: str  # with its blanks filled
    score: float  # the joint probability of the tokens
    tokens: tuple[str, ...]
    token_ids: tuple[int, ...]


def fill(
    backend: Backend, texts: Iterable[str], *, top_k: int, window: int
) -> Iterator[list[Filling]]:
    tokenizer = backend.tokenizer
    inputs.require_head(backend.config, "fill", "language")
    if is_causal(backend.config):
        raise XLNetError(
            "This model reads only from left to right, so it cannot see what follows a blank. "
            "Use generate, or a model pretrained with the plm or mlm objective."
        )
    if backend.config.objective != "mlm":
        backend.require_query_stream()
    inputs.check_lengths(window)
    inputs.whole("top_k", top_k, 1, MAX_BEAMS)
    for text in map(inputs.text, inputs.each(texts)):
        parts = text.split(MASK)
        if len(parts) == 1 and text.strip():
            raise XLNetError(f"{text!r:.60} has no blank. Write {MASK} for each token to fill.")
        ids = tokenizer.ids(parts[0])
        blanks = []
        for part in parts[1:]:
            blanks.append(len(ids))
            ids += [tokenizer.mask_id, *_continuing(tokenizer, part)]
        if len(ids) + layout.CLOSING > window:
            raise XLNetError(
                f"{text!r:.40} has {len(ids) + layout.CLOSING:,} tokens, but fill reads one "
                f"window of {window:,}. Shorten the text, or use a larger window."
            )
        found = _search(backend, ids, blanks, max(top_k, MIN_BEAMS)) if blanks else []
        yield [_filling(tokenizer, parts, chosen, score) for chosen, score in found[:top_k]]


def _continuing(tokenizer: Tokenizer, text: str) -> list[int]:
    """The tokens of text that follows a blank, without the space put before a text's start."""
    ids, spans = tokenizer.spans(")" + text)  # a bracket merges with next to nothing
    lead = next((n + 1 for n, (_, end) in enumerate(spans) if end == 1), None)
    return tokenizer.ids(text) if lead is None else ids[lead:]


def _search(
    backend: Backend, ids: list[int], blanks: list[int], beams: int
) -> list[tuple[list[int], float]]:
    """The best choices for all blanks, with their log-probabilities."""
    tokenizer = backend.tokenizer
    token_BT, score_B = np.array([ids]), np.zeros(1)
    for blank in blanks:
        # A lone space only begins a word, which the next blank would have to spell.
        barred = tokenizer.special_ids | (set() if blank + 1 in blanks else tokenizer.space_ids)
        word_W = np.delete(np.arange(len(tokenizer)), list(barred))
        h_BD = _states(backend, token_BT, blanks, blank)
        found: list[tuple[float, int, int]] = []
        for rows, log_p_NV in log_probabilities(backend, h_BD):
            total_NW = score_B[rows, None] + log_p_NV[:, word_W]
            count = min(beams, total_NW.size)
            for flat in np.argpartition(-total_NW.ravel(), count - 1)[:count].tolist():
                beam, word = divmod(flat, len(word_W))
                found.append((-total_NW[beam, word], rows.start + beam, word_W[word]))
        costs, parents, words = zip(*sorted(found)[:beams], strict=True)
        token_BT, score_B = token_BT[list(parents)], -np.array(costs)
        token_BT[:, blank] = words
    return list(zip(token_BT[:, blanks].tolist(), score_B.tolist(), strict=True))


def _states(backend: Backend, token_BT: Ints, blanks: list[int], blank: int) -> Array:
    step = max(1, BATCH_TOKENS // token_BT.shape[1])
    batches = (token_BT[start : start + step] for start in range(0, len(token_BT), step))
    segments = (checked(backend, _segment(backend, some, blanks, blank), None) for some in batches)
    return np.concatenate([backend.encode(segment, None)[0][:, 0] for segment in segments])


def _segment(backend: Backend, token_BT: Ints, blanks: list[int], blank: int) -> Segment:
    if backend.config.objective == "mlm":  # it learned to read <mask> on the content stream
        rows = [layout.row(backend.tokenizer, ids) for ids in token_BT.tolist()]
        return replace(segment_of(backend, rows), read_BN=np.full((len(rows), 1), blank))
    rank_1T = np.full((1, token_BT.shape[1]), CONTEXT)
    rank_1T[0, blanks] = range(len(blanks))
    return asking_for(token_BT, visible_in_order(rank_1T, rank_1T != CONTEXT)[0], blank)


def _filling(tokenizer: Tokenizer, parts: list[str], chosen: list[int], score: float) -> Filling:
    pieces = [tokenizer.piece(id_) for id_ in chosen]
    tokens = tuple(piece.replace(SPACE, " ").strip() for piece in pieces)
    text = parts[0]
    for id_, piece, token, part in zip(chosen, pieces, tokens, parts[1:], strict=True):
        # A token brings its own space, or joins the word before it. An added token is a word.
        if not piece.startswith(SPACE) and tokenizer.ids(piece) != [id_]:
            text = text.rstrip(" ")
        elif text[-1:].strip():
            text += " "
        text += token + part
    return Filling(text=text, score=math.exp(score), tokens=tokens, token_ids=tuple(chosen))
