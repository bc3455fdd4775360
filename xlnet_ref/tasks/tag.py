"""A tag for each word, grouped into entities with offsets into the text as it was given."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

import numpy as np

from ..call.backend import Backend
from ..errors import option_name, warn
from ..options import choice_option
from ..spec.arrays import Array
from ..spec.losses import log_softmax
from ..text import layout
from ..text.tokenizer.pieces import Token
from ..text.tokenizer.tokenizer import Span, Tokenizer
from ..text.words import first_tokens, join_words, split_words
from . import inputs, schemes
from .schemes import AGGREGATIONS, grouped, units
from .task import Record, Task, TaskOptions
from .windows import Document, in_groups, joined, logits_reader, read_documents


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
    text: str  # what offsets point into
    ids: list[int]
    words: list[tuple[Span, int | None]]  # each with the token that carries its tag
    aggregation: str | None
    tokens: list[Token]  # only an aggregation needs them

    def marked(self, label: str, score: float, start: int, end: int) -> Tag:
        return Tag(label=label, score=score, text=self.text[start:end], start=start, end=end)


@dataclass(frozen=True, kw_only=True)
class TagOptions(TaskOptions):
    aggregation: str | None = choice_option(
        None,
        "group tokens as transformers' pipeline does: simple tags each token, and is the default "
        "with like; the others tag a word by its first token, their average or its most "
        "confident token",
        AGGREGATIONS,
    )


class WordInput(inputs.TextInput):
    reads_words = True


def tag(backend: Backend, texts: Iterable[inputs.Text], options: TagOptions) -> Iterator[Tagging]:
    """Find the entities in texts, or in lists of words. A word has its first token's tag."""
    config, tokenizer = backend.config, backend.tokenizer
    aggregation = options.aggregation or tokenizer.conventions.aggregation
    size = inputs.window_for(config, tokenizer, options.window)
    cuts = tokenizer.conventions.cuts_long_texts and options.window is None
    limit = tokenizer.model_max_length if cuts else None

    def group(value: inputs.Text) -> tuple[_Sentence, list[Document]]:
        if inputs.is_list(value):
            sentence = _of_words(tokenizer, inputs.strings(value, "words"), aggregation, limit)
        else:
            sentence = _of_text(tokenizer, inputs.one_text(value), aggregation, limit)
        return sentence, [list(layout.windows(tokenizer, sentence.ids, None, size))]

    def run(documents: Iterable[Document]) -> Iterator[Array]:
        for windows in read_documents(backend, documents, size, logits_reader(backend)):
            yield joined(tokenizer, windows)[len(tokenizer.layout.before) :]

    for sentence, (logits_TC,) in in_groups(inputs.parsed(texts, group), run):
        yield _tagging(tokenizer, sentence, np.exp(log_softmax(logits_TC)), config.labels)


def _tokens(
    tokenizer: Tokenizer, text: str, aggregation: str | None, limit: int | None
) -> tuple[list[int], list[Span], list[Token]]:
    """The ids and spans of the tokens that are read, and for an aggregation the tokens too."""
    ids, spans = tokenizer.spans(text)
    part = slice(None)
    if limit and len(ids) > (room := layout.room(tokenizer, limit)):
        warn(
            f"As in transformers, only the {'last' if tokenizer.layout.cuts_left else 'first'} "
            f"{limit} tokens of a text are tagged. Give a {option_name('window')} to tag all of it."
        )
        part = layout.kept(tokenizer, len(ids), room)
    return ids[part], spans[part], tokenizer.located(text)[part] if aggregation else []


def _of_text(
    tokenizer: Tokenizer, text: str, aggregation: str | None, limit: int | None
) -> _Sentence:
    ids, token_spans, tokens = _tokens(tokenizer, text, aggregation, limit)
    spans = list(split_words(text))
    # Drop the words that the model never saw, and merge those that it saw as one token.
    merged: dict[int | None, Span] = {}
    for (start, end), token in zip(spans, first_tokens(token_spans, spans), strict=True):
        if token is not None:
            merged[token] = merged.get(token, (start, end))[0], end
    words = [(span, token) for token, span in merged.items()]
    return _Sentence(text, ids, words, aggregation, tokens)


def _of_words(
    tokenizer: Tokenizer, given: list[str], aggregation: str | None, limit: int | None
) -> _Sentence:
    """The model reads the words as in training. Offsets point into them joined by spaces."""
    read, read_spans = join_words(given, spaced=tokenizer.manner.as_transformers)
    text, spans = join_words(given, spaced=True)
    ids, token_spans, read_tokens = _tokens(tokenizer, read, aggregation, limit)
    words = list(zip(spans, first_tokens(token_spans, read_spans), strict=True))
    place = list(range(len(read) + 1))  # of each character that is read, in `text`
    for (start, end), span in zip(read_spans, spans, strict=True):
        place[start : end + 1] = range(span[0], span[1] + 1)
    tokens = [
        Token(id_, place[start], place[end - 1] + 1 if start < end else place[start], word)
        for id_, start, end, word in read_tokens
    ]
    return _Sentence(text, ids, words, aggregation, tokens)


def _tagging(
    tokenizer: Tokenizer, sentence: _Sentence, probability_TC: Array, labels: Sequence[str]
) -> Tagging:
    def most_likely(probability_C: Array, start: int, end: int) -> Tag:
        best = int(probability_C.argmax())
        return sentence.marked(labels[best], float(probability_C[best]), start, end)

    tokens, parts = sentence.tokens, []
    if sentence.aggregation:
        for unit in units(tokenizer, sentence.text, tokens, probability_TC, sentence.aggregation):
            probability_TC[unit.tokens] = unit.probability_C
            span = tokens[unit.tokens[0]].start, tokens[unit.tokens[-1]].end
            parts.append(most_likely(unit.probability_C, *span))
    words = []
    for token, group in groupby(sentence.words, lambda word: word[1]):
        spans = [span for span, _ in group]
        if token is None:
            words += [sentence.marked("O", 0.0, *span) for span in spans]
            continue
        shared = most_likely(probability_TC[token], 0, 0)
        spread = zip(schemes.spread(shared.label, len(spans), labels), spans, strict=True)
        words += [sentence.marked(label, shared.score, *span) for label, span in spread]
    if sentence.aggregation:
        found = grouped([part.label for part in parts])
    else:
        parts, found = words, _entities([word.label for word in words], labels)
    entities = [
        sentence.marked(kind, fmean(p.score for p in parts[a:b]), parts[a].start, parts[b - 1].end)
        for kind, a, b in found
    ]
    return Tagging(entities=tuple(entities), words=tuple(words))


def _entities(tags: list[str], labels: Sequence[str]) -> list[schemes.Entity]:
    if schemes.are_numbered(labels):
        warn(
            "This model's tags are only numbered, so each word is listed with its tag. To group "
            f"words into entities, pass {option_name('label_names')}, such as O,B-PER,I-PER."
        )
    if any(label.partition("-")[0] in ("B", "I") for label in labels) or schemes.is_known(labels):
        return schemes.entities(tags)
    return [(tag, n, n + 1) for n, tag in enumerate(tags) if tag != "O"]  # parts of speech, say


def _json(result: Tagging) -> Record:
    entities = [
        {"entity_group": e.label, "score": e.score, "word": e.text, "start": e.start, "end": e.end}
        for e in result.entities
    ]
    return {"entities": entities}


TASK = Task(
    name="tag",
    summary="Find entities, with character offsets.",
    example='"Ada lived in London."',
    heads=("token",),
    input=WordInput,
    options=TagOptions,
    run=tag,
    result=Tagging,
    json=_json,
    cells=lambda result, _: [f"{e.text} ({e.label} {e.start}:{e.end})" for e in result.entities],
)
