"""A bundle's graphs, with their inputs and outputs. docs/bundles.md describes them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.answers import BeamHead
from xlnet_ref.spec.heads import Classifier
from xlnet_ref.spec.model import LanguageHead, Model
from xlnet_ref.spec.ops import Linear

from .answers import Passage, beam_head
from .backbone import Recurrence, Segment, backbone
from .builder import Graph, Value
from .heads import classifier, language_head, last_real, summarise, summary_position
from .memory import Kept
from .ops import is_one, linear

TEXT_AXES = ["batch", "length"]


def text_inputs(g: Graph) -> Segment:
    names = "input_ids", "attention_mask", "token_type_ids"
    token_BT, mask_BT, segment_id_BT = (g.input(name, np.int64, TEXT_AXES) for name in names)
    return Segment(token_BT, is_one(g, mask_BT), segment_id_BT)


def hidden_graph(g: Graph, p: Model, config: ModelConfig) -> None:
    """Text to final states."""
    h_BTD = backbone(g, p.backbone, config, text_inputs(g))
    g.output("last_hidden_state", h_BTD, np.float32, [*TEXT_AXES, config.d_model])


def logits_graph(g: Graph, p: Model, config: ModelConfig) -> None:
    """Text to logits."""
    segment = text_inputs(g)
    real_BN = segment.real_BT
    if isinstance(p.head, Classifier) and (read := summary_position(g, config, real_BN)):
        segment, real_BN = replace(segment, read_BN=read), g.GatherElements(real_BN, read, axis=1)
    h_BND = backbone(g, p.backbone, config, segment)
    head_outputs(g, p, config, h_BND, real_BN, Passage(real_BN, last_real(g, real_BN), None))


def recurrent_graph(g: Graph, p: Model, config: ModelConfig) -> None:
    """Text, an order, targets and memory to final states and the next memory."""
    segment = text_inputs(g)
    recurrence = Recurrence(
        order_BTT=g.input("order_visible", np.bool_, [*TEXT_AXES, "length"]),
        target_BP=g.input("target_positions", np.int64, ["batch", "targets"]),
        used_BP=g.input("target_used", np.bool_, ["batch", "targets"]),
        memory_real_BM=g.input("memory_real", np.bool_, ["batch", "memory"]),
        kept=Kept(g.input("keep_start", np.int64, [1]), g.input("keep_stop", np.int64, [1])),
    )
    read_BN = g.input("read_rows", np.int64, ["batch", "rows"])
    h_BND = backbone(
        g, p.backbone, config, replace(segment, read_BN=read_BN, recurrence=recurrence)
    )
    g.output("last_hidden_state", h_BND, np.float32, ["batch", "rows", config.d_model])


def head_graph(g: Graph, p: Model, config: ModelConfig) -> None:
    """Final states to logits."""
    h_BND = g.input("last_hidden_state", np.float32, [*TEXT_AXES, config.d_model])
    real_BN, passage = "", None
    if isinstance(p.head, Classifier):
        real_BN = g.input("real", np.bool_, TEXT_AXES)
    if isinstance(p.head, BeamHead):
        passage = Passage(
            g.input("allowed", np.bool_, TEXT_AXES),
            g.Unsqueeze(g.input("cls_index", np.int64, ["batch"]), [1]),
            g.Unsqueeze(g.input("start_positions", np.int64, ["batch"]), [1]),
        )
    head_outputs(g, p, config, h_BND, real_BN, passage)


def head_outputs(
    g: Graph, p: Model, config: ModelConfig, h_BND: Value, real_BN: Value, passage: Passage | None
) -> None:
    with g.within("head"):
        match p.head:
            case LanguageHead(bias_V):
                logits = language_head(g, p.backbone.embedding_VD, bias_V, config, h_BND)
                g.output("logits", logits, np.float32, [*TEXT_AXES, config.vocab_size])
            case Classifier():
                logits = classifier(g, p.head, config, summarise(g, config, h_BND, real_BN))
                g.output("logits", logits, np.float32, ["batch", len(p.head.output.bias_O)])
            case Linear() if config.head == "token":
                logits = linear(g, p.head, h_BND, "logits")
                g.output("logits", logits, np.float32, [*TEXT_AXES, len(config.labels)])
            case Linear():
                both_BT2 = linear(g, p.head, h_BND, "logits")
                for side, name in enumerate(["start_logits", "end_logits"]):
                    g.output(name, g.Gather(both_BT2, side, axis=2), np.float32, TEXT_AXES)
            case BeamHead() if passage:
                start_BT, end_BT, none_B = beam_head(g, p.head, config, h_BND, passage)
                g.output("start_logits", start_BT, np.float32, TEXT_AXES)
                g.output("end_logits", end_BT, np.float32, TEXT_AXES)
                g.output("cls_logits", none_B, np.float32, ["batch"])


Builder = Callable[[Graph, Model, ModelConfig], None]


def graphs_for(config: ModelConfig) -> dict[str, tuple[str, Builder]]:
    """By role: the file's name and its builder. `model.onnx` is whatever the model is for."""
    graphs: dict[str, tuple[str, Builder]] = {"hidden": ("model.onnx", hidden_graph)}
    if config.head not in ("bare", "language"):
        graphs = {"logits": ("model.onnx", logits_graph), "hidden": ("hidden.onnx", hidden_graph)}
    graphs["recurrent"] = "recurrent.onnx", recurrent_graph
    if config.head != "bare":
        graphs["head"] = "head.onnx", head_graph
    return graphs
