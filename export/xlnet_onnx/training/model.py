"""The whole graph: weights and a batch go in; the loss, the memory and the gradients come out."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx
import onnxruntime

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.checkpoint.names import to_tree
from xlnet_ref.spec import bert
from xlnet_ref.spec.answers import BeamHead
from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.heads import Classifier
from xlnet_ref.spec.ops import Linear
from xlnet_ref.training.trainer import JUDGE

from ..graph.builder import Value
from ..running.devices import Device
from ..running.program import Program
from . import backbone, heads
from .forward import Feeds, Forward


def in_written_order(device: Device, model: onnx.ModelProto) -> Program:
    """The nodes are written in the order that frees arrays soonest and finds them in the cache."""
    options = onnxruntime.SessionOptions()
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False  # it would plan anew for each length
    options.enable_mem_reuse = False
    return Program(device, model.SerializeToString(), options)


@dataclass(frozen=True)
class Plan:
    """A graph, and what its outputs are."""

    model: onnx.ModelProto
    loss: Value
    logits: Value | None
    memory: list[Value]
    gradients: dict[str, Value]  # of every weight, if the graph has a backward


def plan(config: ModelConfig, weights: Mapping[str, Array], feeds: Feeds) -> Plan:
    """With the feed "share", the backward too: the gradients are those of share * loss."""
    g, p = Forward(config, weights, feeds), to_tree(config, weights)
    memory: list[Value] = []
    if isinstance(p.backbone, bert.Backbone):
        h_ND = backbone.bert_like(g, p.backbone)
    else:
        h_ND, memory = backbone.xlnet(g, p.backbone)
    logits = None
    with g.within("head"):
        if "is_next" in feeds:
            judge = [weights[name] for name in JUDGE]
            classifier = Classifier(Linear(*judge[:2]), Linear(*judge[2:]))
            loss = heads.with_next_sentence(g, p, classifier, h_ND)
        elif isinstance(p.head, BeamHead):
            loss = heads.beam_loss(g, p.head, h_ND)
        else:
            logits_NC = heads.logits_of(g, p, h_ND)
            loss = heads.loss_of(g, logits_NC)
            logits = logits_NC if "dlogits" in feeds else None

    gradients = {}
    if "share" in feeds:
        found = g.gradients(loss, g.feed("share"))
        # Each needs an output of its own, so these zeros are made from their own weight.
        gradients = {
            name: found.get(name) or g.Mul(g.weight(x), 0.0) for name, x in weights.items()
        }
    ranks = {loss: 0} | dict.fromkeys(memory, 3) | ({logits: 2} if logits else {})
    for y, rank in (ranks | {dx: min(weights[x].ndim, 2) for x, dx in gradients.items()}).items():
        g.output(y, y, "float32", [None] * rank)
    return Plan(g.finish("training"), loss, logits, memory, gradients)
