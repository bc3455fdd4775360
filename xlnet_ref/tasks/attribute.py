"""Which words drove a label, by integrated gradients (Sundararajan et al. 2017).

The embeddings move in a straight line from those of padding to the text's own. A token's score is
its whole move times the logit's mean gradient on the way, so the scores sum to the logit's change.
It needs the spec's backward, so an engine cannot do it.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..call.backend import Mems, size_checked, summary_rows_only
from ..call.numpy_backend import NumpyBackend
from ..errors import OptionError, XLNetError
from ..options import int_option, option
from ..spec import model as spec
from ..spec.arrays import Array, Ints
from ..spec.backbone import Segment
from ..spec.config import Run
from ..text import layout
from ..text.tokenizer.tokenizer import Tokenizer
from ..text.words import split_words
from . import inputs
from .task import TaskOptions
from .windows import segments, summary_logits

POINTS = (16, 32, 64, 128, 256)  # on the line, by default: the first that is enough
TOLERANCE = 0.02  # of the logit's change, or of 0.1 if that is more
TOKENS_AT_ONCE = 1024


@dataclass(frozen=True, kw_only=True)
class Attribution:
    words: tuple[str, ...]  # of a pair, those of both texts
    scores: tuple[float, ...]  # each word's part of `change`: above 0 speaks for the label
    label: str
    change: float  # the label's logit for the text, less that for padding in its place
    delta: float  # the sum of the scores, less `change`


@dataclass(frozen=True, kw_only=True)
class AttributeOptions(TaskOptions):
    label: str | int | None = option(
        None, "a name or a number (default: the one that is predicted)"
    )
    steps: int | None = int_option(
        None, "points on the line (default: 16 to 256, as needed)", 1, 4096
    )


def attribute(
    backend: NumpyBackend, texts: Iterable[inputs.Text], options: AttributeOptions
) -> Iterator[Attribution]:
    config, tokenizer = backend.config, backend.tokenizer
    if not config.kind.classifies:
        raise XLNetError(
            f"attribute explains a classifier, but this model has {config.kind.description}. "
            "Run `xlnet-ref finetune classify` first."
        )
    window = inputs.window_for(config, tokenizer, options.window)
    asked = None if options.label is None else _index(config.labels, options.label)
    for first, second in inputs.parsed(texts, inputs.text_pair):
        ids = inputs.token_pair(tokenizer, first, second, None)
        document = list(layout.windows(tokenizer, *ids, window))
        # The same windows again, with -2 - w for each token of word w.
        words: list[str] = []
        marks = _marks(tokenizer, first, words)
        more = None if ids[1] is None else _marks(tokenizer, second or "", words)
        word_WT = [-2 - np.array(row.ids) for row in layout.windows(tokenizer, marks, more, window)]
        label = asked
        if label is None:
            label = int(next(summary_logits(backend, [document], window)).argmax())
        score_N = np.zeros(len(words))
        change = _add_scores(score_N, backend, document, word_WT, window, label, options.steps)
        yield Attribution(
            words=tuple(words),
            scores=tuple(score_N.tolist()),
            label=config.labels[label],
            change=change,
            delta=float(score_N.sum()) - change,
        )


def _marks(tokenizer: Tokenizer, text: str, words: list[str]) -> list[int]:
    """Adds the text's words. A token goes to the one that it starts in, or else the next."""
    spans, before = list(split_words(text)), len(words)
    words += [text[start:end] for start, end in spans]
    ends = [end for _, end in spans[:-1]]
    starts = (start for start, _ in tokenizer.spans(text)[1])
    return [-2 - before - bisect_right(ends, start) if spans else -1 for start in starts]


def _index(labels: tuple[str, ...], label: object) -> int:
    known = {str(n): n for n in range(len(labels))} | {name: n for n, name in enumerate(labels)}
    if str(label) not in known:
        raise OptionError("label", label, f"one of {', '.join(labels):.200}")
    return known[str(label)]


def _add_scores(
    score_N: Array,
    backend: NumpyBackend,
    document: list[layout.Row],
    word_WT: list[Ints],
    window: int,
    label: int,
    steps: int | None,
) -> float:
    """Gives the logit's change. Windows count by their length, as in `classify`.

    No gradient flows into the memory, so what a word does through it shows only in `delta`.
    """
    config, tokenizer = backend.config, backend.tokenizer
    embedding_VD = backend.parameters.backbone.embedding_VD
    change = 0.0
    memory = blank_memory = None
    for segment, word_T in zip(
        segments(config, tokenizer, [document], window), word_WT, strict=True
    ):
        segment = size_checked(backend, summary_rows_only(config, segment), memory)
        text_TD = embedding_VD[segment.token_BT[0]]
        blank_TD = np.where((word_T >= 0)[:, None], embedding_VD[tokenizer.pad_id], text_TD)
        (logits_1C,), next_memory = backend.predict(segment, memory)
        blank = replace(segment, embedded_BTD=blank_TD[None])
        (blank_1C,), next_blank_memory = backend.predict(blank, blank_memory)
        (start_1C,) = backend.predict(blank, memory)[0] if memory else (blank_1C,)
        expected = float((logits_1C - start_1C)[0, label])
        for count in [steps] if steps else POINTS:
            score_T = _integral(backend, segment, memory, blank_TD, text_TD, label, count)
            if abs(score_T.sum() - expected) <= TOLERANCE * max(abs(expected), 0.1):
                break
        share = len(word_T) / sum(map(len, word_WT))
        np.add.at(score_N, word_T[word_T >= 0], share * score_T[word_T >= 0])
        change += share * float((logits_1C - blank_1C)[0, label])
        if config.has_memory:
            memory, blank_memory = next_memory, next_blank_memory
    return change


def _integral(
    backend: NumpyBackend,
    segment: Segment,
    memory: Mems | None,
    start_TD: Array,
    end_TD: Array,
    label: int,
    count: int,
) -> Array:
    """By Gauss-Legendre quadrature, with each point as one row of a batch."""
    node_P, weight_P = np.polynomial.legendre.leggauss(count)
    move_TD, size = end_TD - start_TD, max(TOKENS_AT_ONCE // len(end_TD), 1)
    gradient_TD = np.zeros(move_TD.shape)
    for first in range(0, count, size):
        along_B = (1 + node_P[first : first + size]) / 2
        weight_B = weight_P[first : first + size] / 2
        row_B = np.zeros(len(along_B), int)
        rows: Any = {
            name: x[row_B] for name, x in vars(segment).items() if isinstance(x, np.ndarray)
        }
        rows["embedded_BTD"] = (start_TD + along_B[:, None, None] * move_TD).astype(move_TD.dtype)
        memories = backend.take(memory, row_B) if memory else None
        (logits_BC,), _, backward = spec.forward(
            backend.parameters,
            backend.config,
            replace(segment, **rows),
            memories,
            None,
            Run(differentiable=True),
        )
        dlogits_BC = np.zeros_like(logits_BC)
        dlogits_BC[:, label] = weight_B
        gradient_TD += backward(dlogits_BC)[1].sum(axis=0)
    score_T: Array = (gradient_TD * move_TD).sum(axis=1)
    return score_T
