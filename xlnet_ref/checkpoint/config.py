"""A model's configuration: the spec's settings, its sizes, and what its head means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import XLNetError
from ..spec import losses
from ..spec.config import Config
from ..spec.model import Loss
from .families import FAMILIES, HEADS, Family, HeadKind

SINGLE_LABEL = "single_label_classification"
MULTI_LABEL = "multi_label_classification"
REGRESSION = "regression"
PROBLEMS = {"single-label": SINGLE_LABEL, "multi-label": MULTI_LABEL, "regression": REGRESSION}
OBJECTIVES = ("plm", "mlm", "ar")


@dataclass(frozen=True)
class Seq2Seq:
    """The settings that a seq2seq model was trained with, and so is run with."""

    window: int
    longest_target: int  # in tokens, with its end
    segment_ids: bool  # whether a target has a segment id of its own


@dataclass(frozen=True)
class ModelConfig(Config):
    """The spec's settings, plus sizes and what the head means. Defaults are transformers'."""

    vocab_size: int = 32000
    d_model: int = 1024
    n_layer: int = 24
    d_head: int = 64
    d_inner: int = 4096
    mem_len: int | None = 512
    reuse_len: int | None = None
    initializer_range: float = 0.02
    summary_use_proj: bool = True
    start_n_top: int = 5
    end_n_top: int = 5
    problem_type: str | None = None
    objective: str = "plm"
    model_type: str = "xlnet"  # a key of FAMILIES
    head: str = "bare"  # a key of HEADS
    max_positions: int | None = None  # rows of the position table, if positions are absolute
    segment_count: int | None = None  # rows of the segment table, if segments are absolute
    d_embedding: int | None = None  # if the embeddings have a width of their own
    has_pooler: bool = False  # a BERT without a task head may still summarise a text
    seq2seq: Seq2Seq | None = None
    labels: tuple[str, ...] = ("LABEL_0", "LABEL_1")
    extra: Mapping[str, Any] = field(default_factory=dict)  # keys that we only pass on

    @property
    def family(self) -> Family:
        return FAMILIES[self.model_type]

    @property
    def kind(self) -> HeadKind:
        return HEADS[self.head]

    @property
    def architecture(self) -> str:
        return self.family.heads[self.head].architecture

    @property
    def summary(self) -> str:
        """A few words, for messages and reprs."""
        shown = ", ".join(self.labels[:5]) + (", ..." if len(self.labels) > 5 else "")
        labels = f" ({shown})" if self.kind.has_classes else ""
        labels += " (seq2seq)" if self.seq2seq else ""
        return f"{self.architecture}{labels}, {self.n_layer} layers of width {self.d_model}"

    @property
    def has_memory(self) -> bool:
        """Only relative positions let a state be reused in the next window."""
        return self.max_positions is None

    @property
    def max_tokens(self) -> int | None:
        """In one row, if positions are absolute."""
        skipped = ((self.frozen_token or 0) + 1) * self.positions_skip_padding
        return self.max_positions and self.max_positions - skipped

    @property
    def embedding_width(self) -> int:
        return self.d_embedding or self.d_model

    @property
    def logit_count(self) -> int:
        """For each row or text that is read. It does not apply to answers."""
        if self.kind.predicts_tokens:
            return self.vocab_size
        return len(self.labels) if self.kind.has_classes else 1

    @property
    def loss(self) -> Loss | None:
        """From the head's logits and a label to the loss and its gradients."""
        by_problem: dict[str, Loss] = {
            REGRESSION: losses.squared_error,
            MULTI_LABEL: losses.binary_cross_entropy,
        }
        is_classifier = self.kind.classifies
        return by_problem.get(self.problem, self.kind.loss) if is_classifier else self.kind.loss

    @property
    def problem(self) -> str:
        """What a sequence classifier's logits mean."""
        return self.problem_type or (REGRESSION if len(self.labels) == 1 else SINGLE_LABEL)

    def for_tasks(self) -> "ModelConfig":
        """Without the settings that belong to pretraining."""
        return replace(self, bi_data=False, reuse_len=None)


def with_labels(
    config: ModelConfig, label_names: Sequence[str] | None, problem_type: str | None
) -> ModelConfig:
    """What the user knows about a head, and its config does not say."""
    if problem_type is not None:
        problem = PROBLEMS.get(problem_type) if type(problem_type) is str else None
        if problem is None or not config.kind.classifies:
            raise XLNetError(
                f"The problem type is {problem_type!r:.60}, and the model has "
                f"{config.kind.description}. A classifier takes {', '.join(PROBLEMS)}."
            )
        if problem == SINGLE_LABEL and len(config.labels) == 1:
            raise XLNetError("One output is no choice of labels. Use multi-label or regression.")
        config = replace(config, problem_type=problem)
    if label_names is None:
        return config
    if not config.kind.has_classes:
        raise XLNetError(f"The model has {config.kind.description}, so it has no labels to name.")
    names = tuple(label_names) if isinstance(label_names, list | tuple) else ()
    distinct = {name for name in names if isinstance(name, str) and name.strip()}
    if not len(names) == len(distinct) == len(config.labels):
        raise XLNetError(
            f"The label names are {label_names!r:.80}. Give a list of {len(config.labels)} "
            f"different names, in the order of the model's: {', '.join(config.labels):.120}."
        )
    return replace(config, labels=names)


def numbered_labels(count: int) -> tuple[str, ...]:
    return tuple(f"LABEL_{index}" for index in range(count))
