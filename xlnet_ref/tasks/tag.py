"""A tag for each word, grouped into entities with offsets into the text as it was given."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from ..call.backend import Backend
from ..spec.arrays import Array
from ..spec.losses import log_softmax
from ..text import layout
from ..text.tokenizer import Span
from ..text.words import first_tokens, join_words, split_words
from . import inputs, metrics
from .batching import in_groups
from .recurrence import Document, joined, logits_reader, read_documents


@dataclass(frozen=True, kw_only=True)
class Tag:
    label: str
    score: float
    text: str
    start: int
    end: int


@dataclass(frozen=True, kw_only=True)
class Tagging:
    entities: tuple[Tag, ...]  # labelled by type, such as "PER"
    words: tuple[Tag, ...]  # every word with its own tag, such as "B-PER" or "O"


@dataclass(frozen=True)
class _Sentence:
    text: str
    words: list[tuple[Span, int | None]]  # each with the token that carries its tag


def tag(backend: Backend, texts: Iterable[inputs.Text], *, window: int) -> Iterator[Tagging]:
    tokenizer = backend.tokenizer
    inputs.require_head(backend.config, "tag", "token")
    inputs.check_lengths(window)

    def group(value: inputs.Text) -> tuple[_Sentence, list[Document]]:
        given = inputs.strings(value, "words") if inputs.is_list(value) else None
        text = inputs.text(value) if given is None else " ".join(given)
        spans = list(split_words(text)) if given is None else join_words(given, spaced=True)[1]
        ids, token_spans = tokenizer.spans(text)
        words = list(zip(spans, first_tokens(token_spans, spans), strict=True))
        sentence = _Sentence(text, _one_per_token(words) if given is None else words)
        return sentence, [list(layout.windows(tokenizer, ids, None, window))]

    def run(documents: Iterable[Document]) -> Iterator[Array]:
        return map(joined, read_documents(backend, documents, window, logits_reader(backend)))

    for sentence, (logits_TC,) in in_groups(map(group, inputs.each(texts)), run):
        yield _tagging(sentence, logits_TC, backend.config.labels)


def _one_per_token(words: list[tuple[Span, int | None]]) -> list[tuple[Span, int | None]]:
    """Drop what the model never saw, and merge the words that it saw as one token."""
    merged: dict[int | None, Span] = {}
    for (start, end), token in words:
        if token is not None:
            merged[token] = merged.get(token, (start, end))[0], end
    return [(span, token) for token, span in merged.items()]


def _tagging(sentence: _Sentence, logits_TC: Array, labels: Sequence[str]) -> Tagging:
    def marked(label: str, score: float, start: int, end: int) -> Tag:
        return Tag(label=label, score=score, text=sentence.text[start:end], start=start, end=end)

    best_T = logits_TC.argmax(axis=1).tolist()
    score_T = np.exp(log_softmax(logits_TC).max(axis=1)).tolist()
    words = [
        marked("O", 0.0, *span)
        if token is None
        else marked(labels[best_T[token]], score_T[token], *span)
        for span, token in sentence.words
    ]
    entities = [
        marked(kind, fmean(word.score for word in words[a:b]), words[a].start, words[b - 1].end)
        for kind, a, b in metrics.entities([word.label for word in words])
    ]
    return Tagging(entities=tuple(entities), words=tuple(words))
