"""A whole model: the backbone, a head, and the gradient of a loss through both."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import bert
from .answers import BeamHead, Passage, beam_head
from .arrays import Array, Backward, Mask, zeros_like
from .backbone import Backbone, Segment, backbone
from .config import Config, Run
from .heads import Classifier, classifier
from .memory import Memory
from .ops import Linear, linear


@dataclass(frozen=True)
class LanguageHead:
    """logits = h embedding^T + bias. The weight is tied: it is the backbone's embedding."""

    bias_V: Array


Head = LanguageHead | Classifier | Linear | BeamHead | bert.MaskedHead | bert.Pooler
Logits = tuple[Array, ...]  # one array, but three from a `BeamHead`
Loss = Callable[..., tuple[float, *tuple[Array, ...]]]  # logits -> (loss, their gradients)


@dataclass(frozen=True)
class Parameters:
    backbone: Backbone | bert.BertBackbone
    head: Head | None


@dataclass(frozen=True)
class Step:
    loss: float
    gradients: Parameters
    dembedded_BTD: Array
    logits: Logits
    memory: Memory


def real_rows(segment: Segment) -> Mask:
    """Which of the rows that are read hold a token or a target, rather than padding."""
    real_BQ = np.concatenate([segment.real_BT, segment.used_BP], axis=1)
    return np.take_along_axis(real_BQ, segment.read_BN, axis=1)


def encode(
    p: Parameters, config: Config, segment: Segment, memory: Memory | None, run: Run
) -> tuple[Array, Memory, Backward[tuple[Backbone | bert.BertBackbone, Array]]]:
    """The final states of whichever backbone the model has, and the next memory."""
    if isinstance(p.backbone, bert.BertBackbone):
        return bert.backbone(p.backbone, config, segment, run)
    return backbone(p.backbone, config, segment, memory, run)


def language_head(
    p: LanguageHead, embedding_VD: Array, h_BND: Array
) -> tuple[Array, Backward[tuple[LanguageHead, Array, Array]]]:
    logits_BNV, linear_backward = linear(Linear(embedding_VD, p.bias_V), h_BND)

    def backward(dlogits_BNV: Array) -> tuple[LanguageHead, Array, Array]:
        dtied, dh_BND = linear_backward(dlogits_BNV)
        return LanguageHead(dtied.bias_O), dtied.weight_OI, dh_BND

    return logits_BNV, backward


def head(
    p: Parameters, config: Config, h_BND: Array, real_BN: Mask, passage: Passage | None, run: Run
) -> tuple[Logits, Callable[..., tuple[Any, ...]]]:
    """The logits of whichever head the model has. Without one for a task, they are the states.

    The backward gives the gradients of the head, of the embedding if it is tied, and of h.
    """
    backward: Callable[..., tuple[Any, ...]]
    match p.head:
        case LanguageHead():
            logits, backward = language_head(p.head, p.backbone.embedding_VD, h_BND)
        case bert.MaskedHead():
            logits, backward = bert.masked_head(p.head, p.backbone.embedding_VD, config, h_BND)
        case Classifier():
            logits, backward = classifier(p.head, config, h_BND, real_BN, run)
        case Linear():  # a class for each token, or the start and end of an answer
            logits, backward = linear(p.head, h_BND)
        case BeamHead() if passage:
            return beam_head(p.head, config, h_BND, passage, run)
        case _:
            logits, backward = h_BND, lambda dh_BND: (zeros_like(p.head), dh_BND)
    return (logits,), backward


def forward(
    p: Parameters,
    config: Config,
    segment: Segment,
    memory: Memory | None,
    passage: Passage | None,
    run: Run,
) -> tuple[Logits, Memory, Callable[..., tuple[Parameters, Array]]]:
    """Tokens to logits. The backward gives the gradients of p and of the embedded tokens."""
    h_BND, next_memory, backbone_backward = encode(p, config, segment, memory, run)
    logits, head_backward = head(p, config, h_BND, real_rows(segment), passage, run)

    def backward(*dlogits: Array) -> tuple[Parameters, Array]:
        dhead, *dtied, dh_BND = head_backward(*dlogits)
        dbackbone, dembedded_BTD = backbone_backward(dh_BND)
        # A language model's embedding serves at both ends, so its gradient has two parts.
        dembedding_VD = sum(dtied, dbackbone.embedding_VD)
        return Parameters(replace(dbackbone, embedding_VD=dembedding_VD), dhead), dembedded_BTD

    return logits, next_memory, backward


def loss_and_gradients(
    p: Parameters,
    config: Config,
    segment: Segment,
    memory: Memory | None,
    passage: Passage | None,
    loss: Loss,
    run: Run,
) -> Step:
    """Forward to the loss, then backward to every parameter."""
    run = replace(run, differentiable=True)
    logits, next_memory, backward = forward(p, config, segment, memory, passage, run)
    value, *dlogits = loss(*logits)
    return Step(value, *backward(*dlogits), logits, next_memory)
