"""Answers as the question-answering pipeline of transformers 4.57 finds them.

It widens each of a window's best spans to whole words, and adds up the scores of equal answers.
Its rules are right only where the question comes first. In XLNet it bars the context's first
token, and allows the question's. The point here is to give its answers, so we do the same.
"""

from collections.abc import Sequence

import numpy as np

from ..spec.arrays import Ints, Mask
from ..text.layout import AnswerWindow
from ..text.tokenizer.pieces import Token
from ..text.tokenizer.tokenizer import Span, Tokenizer
from .spans import Findings

WINDOW, OVERLAP, MAX_ANSWER_LENGTH = 384, 128, 15


def rules(tokenizer: Tokenizer, part: AnswerWindow) -> tuple[Mask, Ints]:
    allowed_T = np.logical_or(part.allowed, np.equal(part.row.ids, tokenizer.roles.get("cls", -1)))
    allowed_T |= not tokenizer.layout.question_first
    return allowed_T, 1 + np.flatnonzero(allowed_T[1:])


def answers(
    tokenizer: Tokenizer,
    question: str,
    context: str,
    parts: Sequence[AnswerWindow],
    findings: Sequence[Findings],
) -> list[tuple[float, Span]]:
    """Spans that differ only in their place or letter case are one, at the first place found."""
    places, asked, whole = tokenizer.layout, tokenizer.located(question), tokenizer.located(context)
    before, between, after = (
        [None] * len(ids) for ids in (places.before, places.between, places.after)
    )
    totals: dict[str, tuple[float, Span]] = {}
    for part, found in zip(parts, findings, strict=True):
        own = whole[part.skipped : part.skipped + len(part.spans)]
        a, b = (asked, own) if places.question_first else (own, asked)
        row = [*before, *a, *between, *b, *after]
        for score, first, last in found.spans:
            start, end = _widened(row[first], row[last], own)
            total, place = totals.get(text := context[start:end].lower(), (-np.inf, (start, end)))
            totals[text] = float(np.logaddexp(total, score)), place
    return list(totals.values())


def _widened(first: Token | None, last: Token | None, window: Sequence[Token]) -> Span:
    """From one token's word to the other's, as far as the window holds them."""
    if first and last:
        starts = [token.start for token in window if token.word == first.word]
        ends = [token.end for token in window if token.word == last.word]
        if starts and ends:
            return starts[0], ends[-1]
    return first.start if first else 0, last.end if last else 0
