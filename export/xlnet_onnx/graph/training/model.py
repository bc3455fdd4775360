"""The whole graph: weights and a batch go in; the loss, the memory and the gradients come out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx

from xlnet_ref.checkpoint.config import MULTI_LABEL, REGRESSION, ModelConfig
from xlnet_ref.checkpoint.names import to_tree
from xlnet_ref.spec import bert
from xlnet_ref.spec.answers import BeamHead
from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.backbone import Backbone
from xlnet_ref.spec.heads import Classifier
from xlnet_ref.spec.model import LanguageHead, Parameters
from xlnet_ref.spec.ops import Linear
from xlnet_ref.training.trainer import NEXT_SENTENCE_HEAD

from ..builder import Value
from . import ops
from .forward import Feeds, Forward
from .layer import AttentionFeeds, layer


def as_texts(g: Forward, x_ND: Value) -> Value:
    return ops.reshape(g, x_ND, g.size(g.feed("token"), 0), -1, g.config.d_model)


def as_rows(g: Forward, x_BND: Value) -> Value:
    return ops.reshape(g, x_BND, -1, g.config.d_model)


def look_up(g: Forward, table_VD: Value, feed: str) -> Value:
    return ops.take(g, table_VD, g.Reshape(g.feed(feed), [-1]))


def xlnet(g: Forward, p: Backbone) -> tuple[Value, list[Value]]:
    """The states, and each layer's part of the next memory."""
    rate, has_queries = g.config.dropout, "query_start" in g.feeds
    x_ND = look_up(g, g.weight(p.embedding_VD), "token")
    if has_queries:
        query_ND = look_up(g, g.weight(p.query_start_11D), "query_start")
        x_ND = as_rows(g, ops.join(g, as_texts(g, x_ND), as_texts(g, query_ND)))
    x_ND = g.dropout(x_ND, rate)
    encoding_ND = g.dropout(look_up(g, g.feed("sinusoids"), "offset"), rate)
    kept = []
    for depth, layer_p in enumerate(p.layers):
        with g.within(f"layer{depth}"):
            context_BKD = as_texts(g, x_ND)
            if has_queries:
                context_BKD = ops.part(g, context_BKD, 0, g.size(g.feed("token"), 1))
            if "keep_start" in g.feeds:
                context_BKD = ops.join(g, g.feed(f"memory{depth}"), context_BKD)
                kept.append(g.Slice(context_BKD, g.feed("keep_start"), g.feed("keep_stop"), [1]))
            x_ND, rows = _rows(g, x_ND, depth)
            x_ND = layer(
                g, layer_p, x_ND, as_rows(g, context_BKD), AttentionFeeds(rows, encoding_ND)
            )
    return g.dropout(x_ND, rate), kept


def bert_like(g: Forward, p: bert.BertBackbone) -> Value:
    tables = {"token": p.embedding_VD, "position": p.position_AD, "segment_id": p.segment_SD}
    terms = [look_up(g, g.weight(t), feed) for feed, t in tables.items() if t is not None]
    for n in range(1 + g.config.positions_skip_padding) if "learns" in g.feeds else ():
        terms[n] = ops.scaled_gradient(g, terms[n], g.floats(g.feed("learns")))
    x_ND = g.dropout(g.norm(p.norm, ops.add(g, *terms)), g.config.dropout)
    x_ND = g.linear(p.widen, x_ND) if p.widen else x_ND
    for depth, layer_p in enumerate(p.layers):
        with g.within(f"layer{depth}"):
            asking_ND, rows = _rows(g, x_ND, depth)
            x_ND = layer(g, layer_p, asking_ND, x_ND, AttentionFeeds(rows))
    return x_ND


def _rows(g: Forward, x_ND: Value, depth: int) -> tuple[Value, str]:
    """The last layer feeds no other, so rows that nobody reads can stop before it."""
    if depth < g.config.n_layer - 1:
        return x_ND, "every"
    return look_up(g, x_ND, "read"), "read"


def pool(g: Forward, weight_BN: Value, h_ND: Value) -> Value:
    """y[b] = sum over n of weight[b, n] h[b, n]."""
    batch = g.size(weight_BN, 0)
    weight_1B1N = ops.reshape(g, weight_BN, 1, batch, 1, -1)
    return as_rows(g, ops.mix(g, weight_1B1N, ops.reshape(g, h_ND, 1, batch, -1, g.config.d_model)))


def classifier(g: Forward, p: Classifier, pooled_BD: Value) -> Value:
    inner_BD = g.linear(p.summary, pooled_BD) if p.summary else pooled_BD
    kept_BD = g.dropout_mask(inner_BD, g.config.summary_last_dropout)
    return g.linear(p.output, ops.activation(g, g.config.summary_activation, inner_BD, kept_BD))


def logits_of(g: Forward, p: Parameters, h_ND: Value) -> Value:
    """A row of logits for each row that is read, or for each text."""
    match p.head:
        case LanguageHead(bias_V):
            return g.linear(Linear(p.backbone.embedding_VD, bias_V), h_ND)
        case bert.MaskedHead(dense, norm, bias_V):
            active_ND = ops.activation(g, g.config.ff_activation, g.linear(dense, h_ND))
            return g.linear(Linear(p.backbone.embedding_VD, bias_V), g.norm(norm, active_ND))
        case Classifier():
            return classifier(g, p.head, pool(g, g.feed("summary"), h_ND))
        case Linear():
            return g.linear(p.head, h_ND)
    return h_ND


def loss_of(g: Forward, logits_NC: Value) -> Value:
    if "dlogits" in g.feeds:
        return ops.given_gradient(g, logits_NC, g.feed("dlogits"))
    if g.config.kind.finds_answers:
        logits_N21 = ops.reshape(g, logits_NC, -1, 2, 1)
        start, end = (_positions(g, ops.part(g, logits_N21, at, at + 1)) for at in (0, 1))
        return ops.times(g, _span_losses(g, start, end), 0.5)
    label = g.feed("label")
    weight_C = g.feed("class_weight") if "class_weight" in g.feeds else None
    if g.config.kind.classifies and g.config.problem == REGRESSION:
        return ops.squared_error(g, logits_NC, label)
    if g.config.kind.classifies and g.config.problem == MULTI_LABEL:
        return ops.binary_cross_entropy(g, logits_NC, label, weight_C or 1.0)
    # One row for each label: the options of a question come side by side.
    logits_NC = ops.reshape(g, logits_NC, g.count(label), -1)
    if weight_C:
        return ops.weighted_cross_entropy(g, logits_NC, label, weight_C, g.feed("smoothing"))
    return ops.cross_entropy(g, logits_NC, label)


def beam_loss(g: Forward, p: BeamHead, h_ND: Value) -> Value:
    start_BT = _positions(g, g.linear(p.start, h_ND))
    mixed_ND = g.linear(p.end.mix, ops.join(g, h_ND, look_up(g, h_ND, "start_row")))
    normed_ND = g.norm(p.end.norm, ops.activation(g, "tanh", mixed_ND))
    terms = [_span_losses(g, start_BT, _positions(g, g.linear(p.end.output, normed_ND)))]
    if "impossible" in g.feeds:
        pair = ops.join(g, pool(g, ops.softmax(g, start_BT), h_ND), look_up(g, h_ND, "cls_row"))
        mixed_BD = g.linear(p.answerability.mix, pair)
        kept_BD = ops.activation(g, "tanh", mixed_BD, g.dropout_mask(mixed_BD, g.config.dropout))
        none_B1 = ops.dense(g, kept_BD, g.weight(p.answerability.output_1D))
        terms.append(ops.binary_cross_entropy(g, none_B1, g.feed("impossible")))
    return ops.times(g, ops.add(g, *terms), 0.5)


def with_next_sentence(g: Forward, p: Parameters, next_head: Classifier, h_ND: Value) -> Value:
    """Each text's last row is its `<cls>`, and the others are its targets."""
    h_BND, targets = as_texts(g, h_ND), g.size(g.feed("label"), 1)
    language_loss = loss_of(g, logits_of(g, p, as_rows(g, ops.part(g, h_BND, 0, targets))))
    verdict = classifier(g, next_head, as_rows(g, ops.part(g, h_BND, targets, g.Add(targets, 1))))
    return ops.add(g, language_loss, ops.cross_entropy(g, verdict, g.feed("is_next")))


def _positions(g: Forward, logits: Value) -> Value:
    """As [B, T], and out of reach where no answer may start or end."""
    barred_BT = g.feed("barred")
    return ops.add(g, ops.reshape(g, logits, g.Shape(barred_BT)), constant=ops.hiding(g, barred_BT))


def _span_losses(g: Forward, start_BT: Value, end_BT: Value) -> Value:
    start_loss = ops.cross_entropy(g, start_BT, g.feed("start"))
    return ops.add(g, start_loss, ops.cross_entropy(g, end_BT, g.feed("end")))


@dataclass(frozen=True)
class Plan:
    """A graph, and what its outputs are."""

    model: onnx.ModelProto
    result: Value  # the loss, or the final states
    logits: Value | None
    memory: list[Value]
    gradients: dict[str, Value]  # of the weights that learn, if the graph has a backward


def plan(
    config: ModelConfig, weights: Mapping[str, Array], feeds: Feeds, frozen: Collection[str] = ()
) -> Plan:
    """With the feed "share", the backward too: the gradients are those of share * loss.

    Without labels, the graph ends at the final states. Nodes that no output needs are dropped, and
    so a frozen layer has no backward.
    """
    g, p = Forward(config, weights, feeds), to_tree(config, weights)
    memory: list[Value] = []
    if isinstance(p.backbone, bert.BertBackbone):
        h_ND = bert_like(g, p.backbone)
    else:
        h_ND, memory = xlnet(g, p.backbone)
    if not feeds.keys() & {"label", "dlogits", "start"}:
        g.output("final_states", h_ND, "float32", [None] * 2)
        for y in memory:
            g.output(y, y, "float32", [None] * 3)
        return Plan(g.finish("encoding"), "final_states", None, memory, {})
    logits = None
    with g.within("head"):
        if "is_next" in feeds:
            next_head = [weights[name] for name in NEXT_SENTENCE_HEAD]
            classifier = Classifier(Linear(*next_head[:2]), Linear(*next_head[2:]))
            loss = with_next_sentence(g, p, classifier, h_ND)
        elif isinstance(p.head, BeamHead):
            loss = beam_loss(g, p.head, h_ND)
        else:
            logits_NC = logits_of(g, p, h_ND)
            loss = loss_of(g, logits_NC)
            logits = logits_NC if "dlogits" in feeds or "summary" in feeds else None

    gradients = {}
    if "share" in feeds:
        found = g.gradients(loss, g.feed("share"))
        # Each needs an output of its own, so these zeros are made from their own weight.
        gradients = {
            name: found.get(name) or g.Mul(g.weight(x), 0.0)
            for name, x in weights.items()
            if name not in frozen
        }
    ranks = {loss: 0} | dict.fromkeys(memory, 3) | ({logits: 2} if logits else {})
    for y, rank in (ranks | {dx: min(weights[x].ndim, 2) for x, dx in gradients.items()}).items():
        g.output(y, y, "float32", [None] * rank)
    return Plan(g.finish("training"), loss, logits, memory, gradients)
