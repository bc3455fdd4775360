"""Any labels, chosen by asking an entailment classifier which of them follows from a text."""

from collections.abc import Iterable, Iterator
from dataclasses import MISSING, dataclass
from typing import Any

import numpy as np

from ..call.backend import Backend
from ..checkpoint.config import MULTI_LABEL, REGRESSION, SINGLE_LABEL, ModelConfig
from ..errors import XLNetError, option_name
from ..options import bool_option, option, str_option
from ..text import layout
from . import inputs
from .classify import Classification, ClassifyOptions, classification
from .task import Record, Task
from .windows import Document, in_groups, summary_logits

TEMPLATE = "This example is {}."


def _distinct(_: str, labels: Any) -> list[str]:
    names = inputs.strings(labels, "labels")
    if not names or len(set(names)) < len(names) or not all(map(str.strip, names)):
        raise XLNetError(f"The labels are {names!r:.80}. Give at least one, none blank or twice.")
    return names


@dataclass(frozen=True)
class _Labels:
    """Apart from the other options, as it may be given by position."""

    labels: Iterable[str] = option(
        MISSING,
        "the labels to choose from",
        _distinct,
        kind=list[str],
        metavar="A,B,...",
        split=True,
    )


@dataclass(frozen=True, kw_only=True)
class ZeroShotOptions(ClassifyOptions, _Labels):
    template: str = str_option(TEMPLATE, "the hypothesis, with {} where the label goes")
    multi_label: bool = bool_option(False, "judge each label on its own, against the threshold")
    entailment: str | None = str_option(
        None, 'the class for "it follows", if its name does not start with "entail"', "LABEL"
    )


def zero_shot(
    backend: Backend, texts: Iterable[inputs.Text], options: ZeroShotOptions
) -> Iterator[Classification]:
    """Choose among any labels, by asking an entailment classifier which of them follows."""
    tokenizer, max_length, threshold = backend.tokenizer, options.max_length, options.threshold
    conventions, template, names = tokenizer.conventions, options.template, list(options.labels)
    size = inputs.window_for(backend.config, tokenizer, options.window)
    yes, no = _entailment_classes(
        backend.config, options.entailment, by_name=conventions.denial_by_name
    )
    if "{}" not in template:
        raise XLNetError(f"The template has no {{}} for the label. Give one like {TEMPLATE!r}.")
    hypotheses = [tokenizer.ids(template.replace("{}", name)) for name in names]

    limit = (
        tokenizer.model_max_length
        if conventions.cuts_long_texts and options.window is None
        else None
    )

    def document(premise: list[int], hypothesis: list[int]) -> Document:
        free = layout.room(tokenizer, max_length or limit or 0, pair=True) - len(hypothesis)
        if conventions.cuts_long_texts and free > 0:  # the pipeline never cuts the hypothesis
            premise = premise[layout.kept(tokenizer, len(premise), free, options.truncation_side)]
        pair = layout.cut(tokenizer, premise, hypothesis, max_length, options.truncation_side)
        return list(layout.windows(tokenizer, *pair, size))

    def group(value: inputs.Text) -> tuple[None, list[Document]]:
        premise = tokenizer.ids(inputs.one_text(value))
        return None, [document(premise, hypothesis) for hypothesis in hypotheses]

    groups = inputs.parsed(texts, group)
    for _, logits in in_groups(groups, lambda rows: summary_logits(backend, rows, size)):
        yes_C, no_C = np.array(logits)[:, [yes, no]].T
        if options.multi_label or len(names) == 1:  # a lone label has no rival but its own denial
            yield classification(names, yes_C - no_C, MULTI_LABEL, threshold)
        else:
            yield classification(names, yes_C, SINGLE_LABEL, threshold)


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
            f"zero_shot needs a classifier with the class {entailment or 'entailment'!r}, but this "
            f"one's are {', '.join(config.labels):.200}. Use a model trained on entailment; if its "
            f"class has another name, give that as {option_name('entailment')}."
        )
    others = [index for index in range(len(folded)) if index != found[0]]
    denials = [index for index in others if folded[index].startswith("contradict")]
    # Without a name to go by, take the class at the far end, as transformers does.
    return found[0], denials[0] if denials and by_name else others[-1 if found[0] == 0 else 0]


def _json(result: Classification) -> Record:
    names = sorted(result.scores, key=result.scores.__getitem__, reverse=True)
    scores = [result.scores[name] for name in names]
    return {"label": result.label, "score": result.score, "labels": names, "scores": scores}


def _cells(result: Classification, _: ModelConfig) -> list[Any]:
    return [cell for name in _json(result)["labels"] for cell in (name, result.scores[name])]


TASK = Task(
    name="zero_shot",
    summary="Choose among any labels with an entailment model.",
    example='"We won 2-0." --labels sport,politics',
    heads=("sequence",),
    options=ZeroShotOptions,
    run=zero_shot,
    result=Classification,
    json=_json,
    cells=_cells,
)
