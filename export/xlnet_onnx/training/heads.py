"""From the final states to logits, and on to the loss."""

from xlnet_ref.checkpoint.config import MULTI_LABEL, REGRESSION
from xlnet_ref.spec import bert
from xlnet_ref.spec.answers import BeamHead
from xlnet_ref.spec.heads import Classifier
from xlnet_ref.spec.model import LanguageHead, Model
from xlnet_ref.spec.ops import Linear

from ..graph.builder import Value
from . import losses, ops
from .backbone import as_rows, as_texts, look_up
from .forward import Forward


def pool(g: Forward, weight_BN: Value, h_ND: Value) -> Value:
    """y[b] = sum over n of weight[b, n] h[b, n]."""
    batch = g.size(weight_BN, 0)
    weight_1B1N = ops.reshape(g, weight_BN, 1, batch, 1, -1)
    return as_rows(g, ops.mix(g, weight_1B1N, ops.reshape(g, h_ND, 1, batch, -1, g.config.d_model)))


def classifier(g: Forward, p: Classifier, pooled_BD: Value) -> Value:
    inner_BD = g.linear(p.summary, pooled_BD) if p.summary else pooled_BD
    kept_BD = g.dropout_mask(inner_BD, g.config.summary_last_dropout)
    return g.linear(p.output, ops.activation(g, g.config.summary_activation, inner_BD, kept_BD))


def logits_of(g: Forward, p: Model, h_ND: Value) -> Value:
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
        return losses.given_gradient(g, logits_NC, g.feed("dlogits"))
    if g.config.kind.finds_answers:
        logits_N21 = ops.reshape(g, logits_NC, -1, 2, 1)
        start, end = (_positions(g, ops.part(g, logits_N21, at, at + 1)) for at in (0, 1))
        return ops.times(g, _span_losses(g, start, end), 0.5)
    label = g.feed("label")
    if g.config.head == "sequence" and g.config.problem == REGRESSION:
        return losses.squared_error(g, logits_NC, label)
    if g.config.head == "sequence" and g.config.problem == MULTI_LABEL:
        return losses.binary_cross_entropy(g, logits_NC, label)
    # One row for each label: the options of a question come side by side.
    return losses.cross_entropy(g, ops.reshape(g, logits_NC, g.count(label), -1), label)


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
        terms.append(losses.binary_cross_entropy(g, none_B1, g.feed("impossible")))
    return ops.times(g, ops.add(g, *terms), 0.5)


def with_next_sentence(g: Forward, p: Model, judge: Classifier, h_ND: Value) -> Value:
    """Each text's last row is its `<cls>`, and the others are its targets."""
    h_BND, targets = as_texts(g, h_ND), g.size(g.feed("label"), 1)
    language_loss = loss_of(g, logits_of(g, p, as_rows(g, ops.part(g, h_BND, 0, targets))))
    verdict = classifier(g, judge, as_rows(g, ops.part(g, h_BND, targets, g.Add(targets, 1))))
    return ops.add(g, language_loss, losses.cross_entropy(g, verdict, g.feed("is_next")))


def _positions(g: Forward, logits: Value) -> Value:
    """As [B, T], and out of reach where no answer may start or end."""
    barred_BT = g.feed("barred")
    return ops.add(g, ops.reshape(g, logits, g.Shape(barred_BT)), constant=ops.hiding(g, barred_BT))


def _span_losses(g: Forward, start_BT: Value, end_BT: Value) -> Value:
    start_loss = losses.cross_entropy(g, start_BT, g.feed("start"))
    return ops.add(g, start_loss, losses.cross_entropy(g, end_BT, g.feed("end")))
