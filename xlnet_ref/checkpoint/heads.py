"""One record for each kind of head. `families.py` gives each its names in a checkpoint."""

from dataclasses import dataclass
from typing import Literal

from ..spec import losses
from ..spec.model import Loss


@dataclass(frozen=True)
class HeadKind:
    description: str
    tasks: tuple[str, ...]
    reads: Literal["summary", "rows"]  # one state for a text, or each row that it is given
    outputs: tuple[str, ...]  # under transformers' names
    keywords: tuple[str, ...]  # of the array call, beyond those that describe the text
    loss: Loss | None  # (*logits, label); `ModelConfig.loss` also knows a classifier's problem
    has_classes: bool = False  # its logits stand for the config's labels

    @property
    def finds_answers(self) -> bool:
        return "answer" in self.tasks


_ANSWERS = ("start_positions", "end_positions", "cls_index", "is_impossible", "p_mask")
HEADS = {
    "bare": HeadKind("no head", ("embed",), "rows", (), ("target_mapping",), None),
    "language": HeadKind(
        "a language-model head",
        ("fill", "score", "generate", "embed"),
        "rows",
        ("logits",),
        ("target_mapping", "labels"),
        losses.cross_entropy,
    ),
    "sequence": HeadKind(
        "a classification head",
        ("classify", "zero_shot", "embed"),
        "summary",
        ("logits",),
        ("labels",),
        losses.cross_entropy,
        has_classes=True,
    ),
    "token": HeadKind(
        "a tagging head",
        ("tag", "embed"),
        "rows",
        ("logits",),
        ("labels",),
        losses.cross_entropy,
        has_classes=True,
    ),
    "choice": HeadKind(
        "a multiple-choice head",
        ("choose", "embed"),
        "summary",
        ("logits",),
        ("labels",),
        losses.choice_loss,
    ),
    "span": HeadKind(
        "an answer head",
        ("answer", "embed"),
        "rows",
        ("start_logits", "end_logits"),
        _ANSWERS,
        losses.simple_answer_loss,
    ),
    "beam": HeadKind(
        "an answer head",
        ("answer", "embed"),
        "rows",
        ("start_logits", "end_logits", "cls_logits"),
        _ANSWERS,
        losses.beam_answer_loss,
    ),
}
