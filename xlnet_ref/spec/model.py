"""A whole model: the backbone, a head, and the gradient of a loss through both."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .answers import BeamHead, Passage, beam_head
from .arrays import Array, Mask
from .backbone import Backbone, Segment, backbone
from .config import Config, Run
from .heads import Classifier, classifier
from .memory import Memory
from .ops import Linear, linear


@dataclass(frozen=True)
class LanguageHead:
    """logits = h embedding^T + bias. The weight is tied: it is the backbone's embedding."""

    bias_V: Array


Head = LanguageHead | Classifier | Linear | BeamHead
Logits = tuple[Array, ...]  # one array, but three from a `BeamHead`
Loss = Callable[..., tuple[float, *tuple[Array, ...]]]  # logits -> (loss, their gradients)


@dataclass(frozen=True)
class Model:
    backbone: Backbone
    head: Head | None


@dataclass(frozen=True)
class Step:
    loss: float
    gradients: Model
    dembedded_BTD: Array
    logits: Logits
    memory: Memory


def real_rows(segment: Segment) -> Mask:
    """Which of the rows that are read hold a token or a target, rather than padding."""
    real_BQ = np.concatenate([segment.real_BT, segment.used_BP], axis=1)
    return np.take_along_axis(real_BQ, segment.read_BN, axis=1)


def head(
    p: Model, config: Config, h_BND: Array, real_BN: Mask, passage: Passage | None, run: Run
) -> tuple[Logits, Callable[..., tuple[Head, Array]]]:
    """The logits of whichever head the model has. It must have one."""
    backward: Callable[..., tuple[Head, Array]]
    match p.head:
        case LanguageHead(bias_V):
            logits, backward = linear(Linear(p.backbone.embedding_VD, bias_V), h_BND)
        case Classifier():
            logits, backward = classifier(p.head, config, h_BND, real_BN, run)
        case Linear():  # a class for each token, or the start and end of an answer
            logits, backward = linear(p.head, h_BND)
        case BeamHead() if passage:
            return beam_head(p.head, config, h_BND, passage, run)
    return (logits,), backward


def loss_and_gradients(
    p: Model,
    config: Config,
    segment: Segment,
    memory: Memory | None,
    passage: Passage | None,
    loss: Loss,
    run: Run,
) -> Step:
    """Forward to the loss, then backward to every parameter."""
    run = replace(run, differentiable=True)
    h_BND, next_memory, backbone_backward = backbone(p.backbone, config, segment, memory, run)
    logits, head_backward = head(p, config, h_BND, real_rows(segment), passage, run)
    value, *dlogits = loss(*logits)
    dhead, dh_BND = head_backward(*dlogits)
    dbackbone, dembedded_BTD = backbone_backward(dh_BND)
    gradients = Model(dbackbone, dhead)
    if isinstance(p.head, LanguageHead) and isinstance(dhead, Linear):
        gradients = tied_gradients(dbackbone, dhead)
    return Step(value, gradients, dembedded_BTD, logits, next_memory)


def tied_gradients(dbackbone: Backbone, dhead: Linear) -> Model:
    """The embedding serves at both ends of a language model, so its gradient has two parts."""
    dembedding_VD = dbackbone.embedding_VD + dhead.weight_OI
    return Model(replace(dbackbone, embedding_VD=dembedding_VD), LanguageHead(dhead.bias_O))
