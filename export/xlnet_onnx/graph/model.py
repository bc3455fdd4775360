"""A bundle's graphs, with their inputs and outputs. docs/deploying.md describes them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.answers import BeamHead
from xlnet_ref.spec.backbone import Backbone
from xlnet_ref.spec.bert import MaskedHead, Pooler
from xlnet_ref.spec.heads import Classifier
from xlnet_ref.spec.model import LanguageHead, Parameters
from xlnet_ref.spec.ops import Linear

from ..running.bundle import main_role
from . import bert
from .answers import PassageInputs, beam_head
from .backbone import Recurrence, SegmentInputs, backbone
from .builder import Axes, Value
from .engine import best_graph, engine_graph, move_graph, positions_graph, zeros_graph
from .heads import (
    classifier,
    language_head,
    last_real,
    masked_transform,
    pooler,
    summarise,
    summary_position,
)
from .inference import Graph
from .memory import Kept
from .ops import linear

TEXT_AXES = ["batch", "length"]


def mask_input(g: Graph, name: str, axes: Axes) -> Value:
    return g.floats(g.input(name, np.bool_, axes))


def text_inputs(
    g: Graph, config: ModelConfig, *, embedded: bool = False, main: bool = False
) -> SegmentInputs:
    """`main` says that other programs feed this graph with what their tokenizer gives."""
    token_BT, embedded_BTD = "", None
    if embedded:
        embedded_BTD = g.input("inputs_embeds", np.float32, [*TEXT_AXES, config.embedding_width])
    else:
        token_BT = g.input("input_ids", np.int64, TEXT_AXES)
    mask_BT = g.input("attention_mask", np.int64, TEXT_AXES)
    optional, given = main and g.options.optional_segments, mask_BT
    if not (g.options.standalone and g.options.ignores_segments):
        given = g.input("token_type_ids", np.int64, TEXT_AXES, optional=optional)
    segment_id_BT = given
    if g.options.ignores_segments:
        segment_id_BT = g.Mul(mask_BT if optional else given, 0)
    elif optional:
        arms = lambda: g.OptionalGetElement(given), lambda: g.Mul(mask_BT, 0)
        segment_id_BT = g.either(g.OptionalHasElement(given), *arms)
    return SegmentInputs(
        token_BT, g.Min(g.Abs(g.floats(mask_BT)), 1.0), segment_id_BT, embedded_BTD=embedded_BTD
    )


def final_states(g: Graph, p: Parameters, config: ModelConfig, segment: SegmentInputs) -> Value:
    """Of the rows that are read, as [B, N, D]."""
    if isinstance(p.backbone, Backbone):
        states = backbone(g, p.backbone, config, segment)
    else:
        states = bert.backbone(g, p.backbone, config, segment)
    return g.Reshape(states[-1], g.shape(g.size(segment.real_BT, 0), -1, config.d_model))


def hidden_graph(g: Graph, p: Parameters, config: ModelConfig, **inputs: bool) -> None:
    """Text to final states."""
    segment = text_inputs(g, config, **inputs)
    h_BTD = final_states(g, p, config, segment)
    g.output("last_hidden_state", h_BTD, np.float32, [*TEXT_AXES, config.d_model])
    if isinstance(p.head, Pooler):
        head_outputs(g, p, config, h_BTD, segment.real_BT, None)


def logits_graph(g: Graph, p: Parameters, config: ModelConfig, **inputs: bool) -> None:
    """Text to logits."""
    segment = text_inputs(g, config, **inputs)
    real_BN = segment.real_BT
    if isinstance(p.head, Classifier) and (read := summary_position(g, config, real_BN)):
        segment, real_BN = replace(segment, read_BN=read), g.GatherElements(real_BN, read, axis=1)
    h_BND = final_states(g, p, config, segment)
    head_outputs(g, p, config, h_BND, real_BN, PassageInputs(real_BN, last_real(g, real_BN), None))


def recurrent_graph(g: Graph, p: Parameters, config: ModelConfig) -> None:
    """Text, an order, targets and memory to final states and the next memory."""
    segment = text_inputs(g, config)
    recurrence = Recurrence(
        order_BTT=mask_input(g, "order_visible", [*TEXT_AXES, "length"]),
        target_BP=g.input("target_positions", np.int64, ["batch", "targets"]),
        used_BP=mask_input(g, "target_used", ["batch", "targets"]),
        memory_real_BM=mask_input(g, "memory_real", ["batch", "memory"]),
        kept=Kept(g.input("keep_start", np.int64, [1]), g.input("keep_stop", np.int64, [1])),
    )
    read_BN = g.input("read_rows", np.int64, ["batch", "rows"])
    h_BND = final_states(g, p, config, replace(segment, read_BN=read_BN, recurrence=recurrence))
    g.output("last_hidden_state", h_BND, np.float32, ["batch", "rows", config.d_model])


def head_graph(g: Graph, p: Parameters, config: ModelConfig) -> None:
    """Final states to logits."""
    h_BND = g.input("last_hidden_state", np.float32, [*TEXT_AXES, config.d_model])
    real_BN, passage = "", None
    if isinstance(p.head, Classifier | Pooler):
        real_BN = mask_input(g, "real", TEXT_AXES)
    if isinstance(p.head, BeamHead):
        passage = PassageInputs(
            mask_input(g, "allowed", TEXT_AXES),
            g.Unsqueeze(g.input("cls_index", np.int64, ["batch"]), [1]),
            g.Unsqueeze(g.input("start_positions", np.int64, ["batch"]), [1]),
        )
    head_outputs(g, p, config, h_BND, real_BN, passage)


def head_outputs(
    g: Graph,
    p: Parameters,
    config: ModelConfig,
    h_BND: Value,
    real_BN: Value,
    passage: PassageInputs | None,
) -> None:
    with g.within("head"):
        match p.head:
            case Pooler():
                pooled_BD = pooler(g, p.head, h_BND, real_BN)
                g.output("pooler_output", pooled_BD, np.float32, ["batch", config.d_model])
            case LanguageHead(bias_V) | MaskedHead(bias_V=bias_V):
                if isinstance(p.head, MaskedHead):
                    h_BND = masked_transform(g, p.head, config, h_BND)
                logits = language_head(g, p.backbone.embedding_VD, bias_V, config, h_BND)
                g.output("logits", logits, np.float32, [*TEXT_AXES, config.vocab_size])
            case Classifier():
                logits = classifier(g, p.head, config, summarise(g, config, h_BND, real_BN))
                g.output("logits", logits, np.float32, ["batch", len(p.head.output.bias_O)])
            case Linear() if config.kind.tags_tokens:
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


def build(role: str, g: Graph, p: Parameters, config: ModelConfig) -> None:
    """`model.onnx`, and `embeds.onnx` beside it, is whatever the model is for."""
    main = logits_graph if main_role(config) == "logits" else hidden_graph
    builders: dict[str, Callable[[Graph, Parameters, ModelConfig], None]] = {
        "hidden": hidden_graph,
        main_role(config): partial(main, main=True),
        "embeds": partial(main, main=True, embedded=True),
        "recurrent": recurrent_graph,
        "head": head_graph,
        "engine": engine_graph,
        "gpu": engine_graph,
        "positions": positions_graph,
        "best": best_graph,
        "move": move_graph,
        "zeros": zeros_graph,
    }
    builders[role](g, p, config)
