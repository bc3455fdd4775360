"""How each task is evaluated: which reader, which metrics, and what counts as a mistake."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from ..checkpoint.config import MULTI_LABEL, REGRESSION
from ..errors import XLNetError, option_name, warn
from ..tasks import schemes
from ..tasks.answer import answer
from ..tasks.choose import choose
from ..tasks.classify import classify, in_order, text_logits
from ..tasks.score import perplexity, score
from ..tasks.seq2seq import seq2seq
from ..tasks.tag import Tag, Tagging, tag
from ..tasks.task import Record
from ..text import readers
from . import metrics
from .examples import Evaluation, Metrics, no_effect
from .text_metrics import text_metrics


def _evaluate_classify(given: Evaluation) -> Metrics:
    problem = given.backend.config.problem
    if problem != MULTI_LABEL and "threshold" in given.options.given():
        raise no_effect("threshold", "classify")
    return _regression(given) if problem == REGRESSION else _labelling(given)


def _where(example: readers.Labelled | readers.Scored) -> Record:
    texts = [example.text] if isinstance(example.text, str) else example.text
    return {"line": example.line, **dict(zip(("text", "text_pair"), texts, strict=False))}


def _labelling(given: Evaluation) -> Metrics:
    find, config = given.label_finder(), given.backend.config
    several = config.problem == MULTI_LABEL

    def split(example: readers.Labelled) -> tuple[list[str], Any]:
        if len(example.labels) != 1 and not several:
            raise given.problem(
                example.line, f"{len(example.labels)} labels, but the model gives one. Keep one."
            )
        return [find(label, example.line) for label in example.labels], example.text

    pairs: list[tuple[Any, Any]] = []
    for (example, want), got in given.paired(
        given.examples(partial(readers.read_labelled, classes=config.labels), split), classify
    ):
        pairs.append((want, got.labels) if several else (want[0], got.label))
        if several and (wrong := {*want} ^ {*got.labels}):
            most_confident = max(abs((name in want) - got.scores[name]) for name in wrong)
            given.mistake(_where(example), *pairs[-1], most_confident)
        elif not several and want[0] != got.label:
            given.mistake(_where(example), *pairs[-1], got.score)
    scores = given.computed(metrics.multi_label if several else metrics.classification, pairs)
    by_class = metrics.by_label if several else metrics.by_class
    return scores | (by_class(config.labels, pairs) if given.per_class else {})


def _regression(given: Evaluation) -> Metrics:
    """With several targets, each metric is the mean of theirs."""
    labels = given.backend.config.labels

    def split(example: readers.Scored) -> tuple[list[float], Any]:
        try:
            return in_order(example, labels), example.text
        except XLNetError as error:
            raise given.problem(example.line, str(error)) from None

    examples = given.examples(partial(readers.read_scored, targets=labels), split)
    pairs = []
    for (example, want), got_C in given.paired(examples, text_logits):
        pairs.append((want, got := got_C.tolist()))
        shown = (want, got) if labels[1:] else (want[0], got[0])
        given.mistake(_where(example), shown[0], shown[1], float(np.abs(got_C - want).max()))
    each = {
        name: given.computed(metrics.regression, ((want[n], got[n]) for want, got in pairs))
        for n, name in enumerate(labels)
    }
    means = {key: fmean(own[key] for own in each.values()) for key in each[labels[0]]}
    return means | {"count": len(pairs)} | ({"per_class": each} if given.per_class else {})


def _evaluate_tag(given: Evaluation) -> Metrics:
    find, labels = given.label_finder(), given.backend.config.labels

    def split(example: readers.Tagged) -> tuple[list[str], Any]:
        return [find(label, example.line) for label in example.tags], example.words

    read = list(given.paired(given.examples(readers.read_tagged, split), tag))
    if not read:
        raise given.empty()
    gold_tags = [label for (_, want), _ in read for label in want]
    found_tags = [word.label for _, got in read for word in got.words]
    has_entities = schemes.is_known(gold_tags)
    if not has_entities and not schemes.are_numbered(gold_tags):  # for those, `tag` has warned
        odd = next(label for label in gold_tags if not schemes.is_known([label]))
        warn(f"There is no entity F1, because {odd!r:.40} is not IOB, IOBES, BILOU or BMES.")
    pairs = []
    for (example, want), got in read:
        text = " ".join(example.words)
        for gold, found in (_entity_pairs if has_entities else _word_pairs)(want, got):
            pairs.append((gold, found.label))
            if gold != found.label:
                where = {"line": example.line, "text": text, "words": text[found.start : found.end]}
                given.mistake(where, gold, found.label, found.score)
    scores: Metrics = metrics.accuracy(gold_tags, found_tags) | {"count": len(read)}
    if not has_entities:
        return scores | (metrics.by_class(labels, pairs) if given.per_class else {})
    expected, proposed = ([{pair[side]} - {"O"} for pair in pairs] for side in (0, 1))
    scores = metrics.entity_scores(expected, proposed) | scores
    types = sorted({x for pair in pairs for x in pair} - {"O"})
    return scores | (metrics.by_class(types, pairs, ["O"]) if given.per_class else {})


def _word_pairs(want: list[str], got: Tagging) -> Iterator[tuple[str, Tag]]:
    return zip(want, got.words, strict=True)


def _entity_pairs(want: list[str], got: Tagging) -> Iterator[tuple[str, Tag]]:
    """Each span that either side marks, with its true type and what was found. "O" is neither."""
    # Under `like`, an offset may include the space before a word.
    found = {(e.end - len(e.text.lstrip()), e.end): e for e in got.entities}
    for kind, first, stop in schemes.entities(want):
        words = got.words[first:stop]
        start, end, score = words[0].start, words[-1].end, fmean(word.score for word in words)
        missed = Tag(label="O", score=score, text="", start=start, end=end)
        yield kind, found.pop((start, end), missed)
    yield from (("O", entity) for entity in found.values())


def _evaluate_answer(given: Evaluation) -> Metrics:
    def split(each: readers.Question) -> tuple[list[str], Any]:
        if each.answers is None:
            raise XLNetError(
                f"{given.name} gives no answers for question {each.id!r:.60}. Add them, or "
                f"pass {option_name('label_column')}."
            )
        return [span.text for span in each.answers], (each.question, each.context)

    pairs = []
    for (each, want), got in given.paired(given.examples(readers.read_questions, split), answer):
        pairs.append((want, got.answer))
        if not metrics.squad([want], [got.answer])["exact_match"]:
            where = {"id": each.id, "question": each.question, "context": each.context}
            given.mistake(where, want, got.answer, got.score)
    return given.computed(metrics.squad, pairs)


def _evaluate_choose(given: Evaluation) -> Metrics:
    def split(each: readers.Choices) -> tuple[int, Any]:
        if each.answer is None:
            raise given.problem(
                each.line, f"no answer is given. Add it, or pass {option_name('label_column')}."
            )
        return each.answer, (each.context, each.question, each.options)

    pairs = []
    for (each, want), got in given.paired(given.examples(readers.read_choices, split), choose):
        pairs.append((want, got.index))
        if want != got.index:
            where = {"line": each.line, "question": each.question, "context": each.context}
            given.mistake(where, each.options[want], got.option, got.score)
    return given.computed(metrics.accuracy, pairs)


def _evaluate_score(given: Evaluation) -> Metrics:
    read = readers.read_lines(given.data, given.reading, on_error=given.bad_rows.reject)
    lines = ((None, line) for line in read if line.strip())
    total, tokens, count = 0.0, 0, 0
    for _, got in given.paired(lines, score):
        total, tokens, count = total + got.log_likelihood, tokens + len(got.tokens), count + 1
    if not tokens:
        raise given.empty()
    return {
        "perplexity": perplexity(total, tokens),
        "loss": -total / tokens,
        "tokens": tokens,
        "count": count,
    }


def _evaluate_seq2seq(given: Evaluation) -> Metrics:
    read = partial(readers.read_paired, targets=given.targets, several_targets=True)
    examples = given.examples(read, lambda x: ([x.text[1], *x.other_targets], x.text[0]))

    def pairs() -> Iterator[tuple[list[str], str]]:
        for (item, references), found in given.paired(examples, seq2seq):
            if found.text.split() not in map(str.split, references):
                where = {"line": item.line, "text": item.text[0]}
                given.mistake(where, references[0], found.text, found.score)
            yield references, found.text

    return given.computed(text_metrics, pairs())


# A model is evaluated on the first of its tasks that is listed here.
EVALUATORS: dict[str, Callable[[Evaluation], Metrics]] = {
    "classify": _evaluate_classify,
    "tag": _evaluate_tag,
    "answer": _evaluate_answer,
    "choose": _evaluate_choose,
    "score": _evaluate_score,
    "seq2seq": _evaluate_seq2seq,
}
