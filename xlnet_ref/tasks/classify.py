"""A label, several labels or a number for each text, and labels chosen through entailment."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..call.backend import Backend
from ..checkpoint.config import MULTI_LABEL, REGRESSION, SINGLE_LABEL, ModelConfig
from ..errors import XLNetError
from ..spec.arrays import Array
from ..spec.losses import log_softmax, sigmoid
from ..text import layout
from . import inputs
from .batching import in_groups
from .recurrence import Document, summary_logits

TEMPLATE = "This example is {}."


@dataclass(frozen=True, kw_only=True)
class Classification:
    label: str  # the one with the highest score
    score: float  # a probability; in regression, the predicted value
    scores: dict[str, float]
    labels: tuple[str, ...]  # those that apply: one, or any number, or none in regression


def classify(
    backend: Backend,
    texts: Iterable[inputs.Text],
    *,
    threshold: float = 0.5,
    window: int | None = None,
    max_length: int | None = None,
) -> Iterator[Classification]:
    config = backend.config
    inputs.require_head(config, "classify")
    inputs.number("threshold", threshold, 0, 1)
    # The pipeline takes a lone logit for a probability's, unless the config says "regression".
    is_lone = backend.tokenizer.manner.like and len(config.labels) == 1 and not config.problem_type
    problem = MULTI_LABEL if is_lone else config.problem
    for logits_C in text_logits(backend, texts, window=window, max_length=max_length):
        yield _classification(config.labels, logits_C, problem, threshold)


def text_logits(
    backend: Backend,
    texts: Iterable[inputs.Text],
    *,
    window: int | None = None,
    max_length: int | None = None,
) -> Iterator[Array]:
    tokenizer = backend.tokenizer
    size = inputs.window_for(backend.config, tokenizer, window, max_length)
    pairs = inputs.token_pairs(tokenizer, texts, max_length)
    documents = (list(layout.windows(tokenizer, *pair, size)) for pair in pairs)
    return summary_logits(backend, documents, size)


def zero_shot(
    backend: Backend,
    texts: Iterable[inputs.Text],
    labels: Iterable[str],
    *,
    template: str,
    multi_label: bool,
    entailment: str | None,
    threshold: float,
    window: int | None,
    max_length: int | None,
) -> Iterator[Classification]:
    tokenizer = backend.tokenizer
    inputs.require_head(backend.config, "zero_shot")
    size = inputs.window_for(backend.config, tokenizer, window, max_length)
    inputs.number("threshold", threshold, 0, 1)
    yes, no = _entailment_classes(backend.config, entailment, by_name=not tokenizer.manner.like)
    names = inputs.strings(labels, "labels")
    if not names or len(set(names)) < len(names) or not all(map(str.strip, names)):
        raise XLNetError(f"The labels are {names!r:.80}. Give at least one, none blank or twice.")
    if "{}" not in inputs.text(template, "the template"):
        raise XLNetError(f"The template has no {{}} for the label. Give one like {TEMPLATE!r}.")
    hypotheses = [tokenizer.ids(template.replace("{}", name)) for name in names]

    limit = tokenizer.model_max_length if tokenizer.manner.like and window is None else None

    def document(premise: list[int], hypothesis: list[int]) -> Document:
        free = layout.room(tokenizer, max_length or limit or 0, pair=True) - len(hypothesis)
        if tokenizer.manner.like and free > 0:  # the pipeline never cuts the hypothesis
            premise = premise[:free]
        pair = layout.cut(tokenizer, premise, hypothesis, max_length)
        return list(layout.windows(tokenizer, *pair, size))

    def group(value: inputs.Text) -> tuple[None, list[Document]]:
        premise = tokenizer.ids(inputs.one_text(value))
        return None, [document(premise, hypothesis) for hypothesis in hypotheses]

    groups = inputs.parsed(texts, group)
    for _, logits in in_groups(groups, lambda rows: summary_logits(backend, rows, size)):
        yes_C, no_C = np.array(logits)[:, [yes, no]].T
        if multi_label or len(names) == 1:  # a lone label has no rival but its own denial
            yield _classification(names, yes_C - no_C, MULTI_LABEL, threshold)
        else:
            yield _classification(names, yes_C, SINGLE_LABEL, threshold)


def _classification(
    names: Sequence[str], logits_C: Array, problem: str, threshold: float
) -> Classification:
    best = int(logits_C.argmax())
    labels: tuple[str, ...]
    if problem == REGRESSION:
        score_C, labels = logits_C, ()
    elif problem == MULTI_LABEL:
        score_C = sigmoid(logits_C)
        labels = tuple(names[index] for index in np.flatnonzero(score_C > threshold).tolist())
    else:
        score_C, labels = np.exp(log_softmax(logits_C)), (names[best],)
    scores = dict(zip(names, score_C.tolist(), strict=True))
    return Classification(
        label=names[best], score=float(score_C[best]), scores=scores, labels=labels
    )


def _entailment_classes(
    config: ModelConfig, entailment: str | None, *, by_name: bool
) -> tuple[int, int]:
    """The classes that say "it follows" and "it does not"."""
    folded = [label.casefold() for label in config.labels]
    if entailment is None:
        found = [index for index, label in enumerate(folded) if label.startswith("entail")]
    else:
        found = [index for index, label in enumerate(config.labels) if label == entailment]
    if len(found) != 1 or len(folded) < 2 or config.problem == REGRESSION:
        raise XLNetError(
            f"zero_shot needs a classifier with the class {entailment or 'entailment'!r}, but "
            f"this one's are {', '.join(config.labels):.200}. Use a model trained on entailment; "
            "if its class has another name, give that as `entailment` (--entailment)."
        )
    others = [index for index in range(len(folded)) if index != found[0]]
    denials = [index for index in others if folded[index].startswith("contradict")]
    # Without a name to go by, take the class at the far end, as transformers does.
    return found[0], denials[0] if denials and by_name else others[-1 if found[0] == 0 else 0]
