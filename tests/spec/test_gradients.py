"""Each backward, and the whole model's, matches finite differences. Dropout is on."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.spec.differences import assert_backward, assert_is_gradient, training, tree_map
from tests.spec.examples import configs, fixed, randoms, reading_all
from xlnet_ref.spec import answers, attention, backbone, heads, layer, losses, ops, relative
from xlnet_ref.spec.activations import ACTIVATIONS
from xlnet_ref.spec.arrays import leaves
from xlnet_ref.spec.config import Config
from xlnet_ref.spec.memory import prepend_memory
from xlnet_ref.spec.model import LanguageHead, Parameters, loss_and_gradients

directions = st.sampled_from([1, 2])
even_batches = randoms(batch=st.sampled_from([2, 4]))


@given(randoms())
def test_project_and_linear_backward(r):
    assert_backward(ops.project, r.normal(3, r.width), r.states())
    assert_backward(ops.linear, r.linear(3), r.states())


@given(randoms(), st.sampled_from([1e-12, 0.1]))
def test_layer_norm_backward(r, eps):
    assert_backward(lambda p, x: ops.layer_norm(p, x, eps), r.norm(), r.states())


@given(randoms())
def test_softmax_backward(r):
    visible = r.coins(r.batch, 3, r.length)
    assert_backward(lambda x: ops.softmax(x, visible), r.normal(*visible.shape))


@pytest.mark.parametrize("rate", [0, 0.3])
@given(randoms())
def test_dropout_backward(rate, r):
    assert_backward(lambda x: ops.dropout(x, rate, training().rng), r.states())


@given(randoms())
def test_embed_and_take_rows_backward(r):
    tokens, rows = r.tokens(), r.positions(4)
    assert_backward(lambda table: ops.embed(table, tokens), r.normal(r.vocabulary, r.width))
    assert_backward(lambda x: ops.take_rows(x, rows), r.states())


@pytest.mark.parametrize("name", ACTIVATIONS)
@given(randoms())
def test_activation_backward(name, r):
    x = 4 * r.states()
    assert_backward(ACTIVATIONS[name], x + 1e-3 * np.sign(x))  # clear of ReLU's kink


@given(even_batches, directions)
def test_position_scores_backward(r, count):
    view = r.view(3, count)
    position, keys, offsets = (
        view.position_BQ,
        view.visible_BQK.shape[2],
        view.encoding_GRD.shape[1],
    )
    assert_backward(
        lambda x: relative.look_up_offsets(x, position, keys),
        r.normal(r.batch, r.heads, 3, offsets),
    )
    assert_backward(
        lambda query, key: relative.position_scores(query, key, position, keys),
        r.normal(r.batch, r.heads, 3, r.head_width),
        r.normal(count, r.heads, offsets, r.head_width),
    )


@given(randoms())
def test_segment_scores_backward(r):
    different = r.coins(r.batch, 3, r.length)
    assert_backward(
        lambda query, key: relative.segment_scores(query, key, different),
        r.normal(r.batch, r.heads, 3, r.head_width),
        r.normal(2, r.heads, r.head_width),
    )


@given(randoms())
def test_split_and_merge_heads_backward(r):
    weight = r.attention().query_DHE
    assert_backward(attention.split_heads, weight, r.states())
    assert_backward(attention.merge_heads, weight, r.normal(r.batch, r.heads, 3, r.head_width))


@given(randoms())
def test_scores_backward(r):
    view = r.view(3)
    assert_backward(
        lambda *arguments: attention.scores(*arguments, view, training()),
        r.attention().terms,
        r.normal(r.batch, r.heads, 3, r.head_width),
        r.normal(r.batch, r.heads, view.visible_BQK.shape[2], r.head_width),
        r.normal(1, r.heads, view.encoding_GRD.shape[1], r.head_width),
    )


@given(even_batches, configs(), directions)
def test_attention_backward(r, config, count):
    view = r.view(3, count)
    assert_backward(
        lambda p, x, context: attention.attention(p, config, x, context, view, training()),
        r.attention(),
        r.states(3),
        r.states(r.memory_length + r.length),
    )


@given(randoms(), configs())
def test_feed_forward_and_residual_backward(r, config):
    assert_backward(
        lambda p, x: layer.feed_forward(p, config, x, training()), r.feed_forward(), r.states()
    )
    assert_backward(
        lambda p, x, update: layer.add_and_norm(p, config, x, update, training()),
        r.norm(),
        r.states(),
        r.states(),
    )


@given(randoms(), configs())
def test_layer_backward(r, config):
    view = r.view(3)
    assert_backward(
        lambda p, x, context: layer.layer(p, config, x, context, view, training()),
        r.layer(),
        r.states(3),
        r.states(r.memory_length + r.length),
    )


@given(randoms())
def test_no_gradient_flows_into_memory(r):
    memory = r.states(r.memory_length)
    assert_backward(lambda content: prepend_memory(memory, content), r.states())


@given(randoms(), configs(), st.booleans())
def test_two_stream_layer_backward(r, config, all_rows):
    view, memory = r.view(r.length + 2), r.states(r.memory_length)
    read = None if all_rows else r.positions(3) + 2

    def states(p, x):
        y, _, backward = backbone.two_stream_layer(p, config, x, memory, view, read, training())
        return y, backward

    assert_backward(states, r.layer(), r.states(r.length + 2))


@given(randoms(), configs())
def test_backbone_backward_from_given_embeddings(r, config):
    segment, memory = reading_all(r.two_streams()[0]), r.memory()

    def states(p, embedded):
        shown = replace(segment, embedded_BTD=embedded)
        y, _, backward = backbone.backbone(p, config, shown, memory, training())
        return y, backward

    assert_backward(states, r.backbone(), r.states())


@given(randoms(), configs())
def test_backbone_backward_with_positions_given(r, config):
    """Positions may repeat, and then so do a row's offsets."""
    segment, memory = reading_all(r.two_streams()[0]), r.memory()
    segment = replace(segment, position_BT=3 * r.positions(r.length))

    def states(p):
        y, _, backward = backbone.backbone(p, config, segment, memory, training())
        return y, lambda dy: backward(dy)[0]

    assert_backward(states, r.backbone())


@given(randoms(), configs(), st.booleans())
def test_pool_and_classifier_backward(r, config, projected):
    real = r.real()
    assert_backward(heads.pool, r.normal(r.batch, r.length), r.states())
    assert_backward(
        lambda p, h: heads.classifier(p, config, h, real, training()),
        r.classifier(3, projected),
        r.states(),
    )


@given(randoms(), configs())
def test_answer_heads_backward(r, config):
    p, passage = r.beam_head(), answers.Passage(r.real(), r.positions(), r.positions())
    assert_backward(
        lambda p, h: answers.end_logits(p, config, h, passage.start_B), p.end, r.states()
    )
    assert_backward(
        lambda p, h, start: answers.no_answer_logit(p, config, h, start, passage.cls_B, training()),
        p.answerability,
        r.states(),
        r.normal(r.batch, r.length),
    )
    assert_backward(
        lambda p, h: answers.beam_head(p, config, h, passage, training()), p, r.states()
    )


@given(randoms())
def test_each_loss_gives_its_gradient(r):
    real, soft = r.real(), r.rng.random((r.batch, r.length))
    label = np.where(real, r.tokens() % r.width, losses.IGNORED)
    for loss, logits in [
        (lambda x: losses.cross_entropy(x, label), [r.states()]),
        (lambda x: losses.binary_cross_entropy(x, soft), [r.normal(*soft.shape)]),
        (lambda x: losses.squared_error(x, soft), [r.normal(*soft.shape)]),
        (span_loss_within(real), r.normal(2, *soft.shape)),
    ]:
        _, *gradients = loss(*logits)
        assert_is_gradient(lambda x, f=loss: f(*x)[0], tuple(logits), tuple(gradients), r.rng)


def span_loss_within(real):
    first, last = real.argmax(axis=1), heads.last_real(real)
    return lambda start, end: losses.span_loss(start, end, real, first, last)


def task(r, kind):
    """A head, a segment, a passage and a loss."""
    text = r.text(padded=True)
    label, soft, span = r.tokens() % 3, r.rng.random((r.batch, 3)), span_loss_within(text.real_BT)

    def simple_answers(logits):
        value, *gradients = span(logits[..., 0], logits[..., 1])
        return value, np.stack(gradients, axis=-1)

    def beam_answers(start, end, none):
        value, dstart, dend = span(start, end)
        extra, dnone = losses.binary_cross_entropy(none, soft[:, 0])
        return value + extra, dstart, dend, dnone

    def multiple_choice(logits):
        value, gradient = losses.cross_entropy(logits.T, np.array([0]))
        return value, gradient.T

    if kind == "language":
        text, label = r.two_streams()
    head, loss = {
        "language": (
            LanguageHead(r.normal(r.vocabulary)),
            lambda x: losses.cross_entropy(x, label),
        ),
        "one_label": (r.classifier(3), lambda x: losses.cross_entropy(x, label[:, 0])),
        "many_labels": (r.classifier(3, False), lambda x: losses.binary_cross_entropy(x, soft)),
        "regression": (r.classifier(3), lambda x: losses.squared_error(x, soft)),
        "multiple_choice": (r.classifier(1), multiple_choice),
        "tagging": (r.linear(3), lambda x: losses.cross_entropy(x, label)),
        "simple_answers": (r.linear(2), simple_answers),
        "beam_answers": (r.beam_head(), beam_answers),
    }[kind]
    return head, text, answers.Passage(text.real_BT, r.positions(), r.positions()), loss


KINDS = [
    *("language", "one_label", "many_labels", "regression"),
    *("multiple_choice", "tagging", "simple_answers", "beam_answers"),
]


@pytest.mark.parametrize("kind", KINDS)
@given(randoms(), configs(), st.booleans())
def test_whole_model_backward(kind, r, config, bi_data):
    config = replace(config, bi_data=bi_data and r.batch == 2)
    (head, segment, passage, loss), memory = task(r, kind), r.memory()

    def step(p):
        run = replace(training(), differentiable=False)
        return loss_and_gradients(p, config, segment, memory, passage, loss, run)

    p = Parameters(r.backbone(), head)
    assert_is_gradient(lambda moved: step(moved).loss, p, step(p).gradients, r.rng)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("kind", ["language", "one_label", "tagging", "beam_answers"])
def test_float32_stays_float32_under_dropout(kind, activation):
    r = fixed()
    head, segment, passage, _ = task(r, kind)
    p = tree_map(np.float32, Parameters(r.backbone(), head))
    config = Config(ff_activation=activation)
    step = loss_and_gradients(p, config, segment, None, passage, lambda *x: (0, *x), training())
    results = step.gradients, step.logits, step.dembedded_BTD, step.memory.states_LBMD
    assert {leaf.dtype.name for leaf in leaves(results)} == {"float32"}
