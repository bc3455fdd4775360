"""What makes XLNet XLNet, over random shapes, orders, targets, padding and memory."""

import itertools
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.budgets import core, examples
from tests.spec.examples import (
    assert_close,
    configs,
    final_states,
    fixed,
    randoms,
    reading_all,
    text_of,
)
from xlnet_ref.spec.backbone import backbone
from xlnet_ref.spec.config import Config, Run
from xlnet_ref.spec.heads import classifier
from xlnet_ref.spec.losses import log_softmax
from xlnet_ref.spec.masks import ranks
from xlnet_ref.spec.memory import kept_keys
from xlnet_ref.spec.model import LanguageHead, Parameters, head, real_rows
from xlnet_ref.spec.objectives import ar, plm
from xlnet_ref.strategies import DrawnBatch, batches

pads = st.integers(0, 3)
deep = randoms(layers=st.integers(12, 24), memory_length=st.integers(1, 4))
long = randoms(layers=st.integers(1, 2), memory_length=st.integers(513, 600), heads=st.just(1))
long_rows = batches(st.integers(200, 300), rows=(1, 1))


def laid_out(r, batch):
    """The batch as a segment, its ranks and its targets. `r` takes on the batch's shape."""
    tokens, segment_ids, real, order, is_target = batch.arrays()
    r.batch, r.length = tokens.shape
    return text_of(tokens, segment_ids, real), ranks(order, is_target), is_target


def assert_no_leak(r, config, batch, step):
    """Change the target at this step of the order and all later ones. None so far may move."""
    text, rank, is_target = laid_out(r, batch)
    p, memory, (shown, _) = r.backbone(), r.memory(), plm(text, rank, is_target)
    # From the drawn order, and not from the ranks, which are under test.
    place = batch.rows(lambda text: np.argsort(text.z) - text.c, -1)
    changed = replace(shown, token_BT=(text.token_BT + (place >= step)) % r.vocabulary)
    so_far = shown.used_BP & (np.take_along_axis(place, shown.target_BP, axis=1) <= step)
    before, after = (final_states(p, config, each, memory) for each in (shown, changed))
    np.testing.assert_array_equal(after[so_far], before[so_far])


@core
@given(randoms(), configs(), st.booleans(), batches())
def test_no_prediction_sees_its_own_token_or_a_later_one(r, config, bi_data, batch):
    config = replace(config, bi_data=bi_data and len(batch.texts) == 2)
    for step in range(max(len(text.x) - text.c for text in batch.texts)):
        assert_no_leak(r, config, batch, step)


@examples(20)
@given(st.tuples(deep, batches()) | st.tuples(long, long_rows), configs(), st.data())
def test_no_prediction_leaks_in_a_deep_model_or_a_long_text(sizes, config, data):
    r, batch = sizes
    first = batch.texts[0]
    assert_no_leak(r, config, batch, data.draw(st.integers(0, len(first.x) - first.c - 1)))


def test_a_prediction_depends_on_exactly_the_earlier_tokens():
    r = fixed(batch=1, length=4)
    p, text, rank = r.backbone(), r.text(), np.array([[3, 1, 0, 2]])
    shown, _ = plm(text, rank, text.real_BT)
    before = final_states(p, Config(), shown)
    for position in range(4):
        tokens = (text.token_BT + (np.arange(4) == position)) % r.vocabulary
        after = final_states(p, Config(), replace(shown, token_BT=tokens))
        assert (after != before).any(axis=-1).tolist() == (rank > rank[0, position]).tolist()


@core
@given(randoms(vocabulary=st.just(3)), configs(), batches(rows=(1, 1), max_targets=4))
def test_probabilities_of_all_assignments_sum_to_one(r, config, batch):
    text, rank, is_target = laid_out(r, batch)
    p, memory = Parameters(r.backbone(), LanguageHead(r.normal(3))), r.memory()
    assignments = np.array(list(itertools.product(range(3), repeat=is_target.sum())))

    def each(x):
        return x.repeat(len(assignments), axis=0)

    tokens = each(text.token_BT % 3)
    tokens[:, is_target[0]] = assignments
    if memory:
        states = tuple(map(each, memory.states_LBMD))
        memory = replace(memory, states_LBMD=states, real_BM=each(memory.real_BM))
    texts = text_of(tokens, each(text.segment_id_BT), each(text.real_BT))
    shown, labels = plm(texts, each(rank), each(is_target))
    h = final_states(p.backbone, config, shown, memory)
    (logits,), _ = head(p, config, h, real_rows(shown), None, Run())
    log_p = np.take_along_axis(log_softmax(logits), labels[..., None], axis=-1)
    assert_close(np.exp(log_p.sum(axis=(1, 2))).sum(), 1)


@core
@given(randoms(), configs(attn_type="bi", same_length=False), batches())
def test_identity_order_equals_causal_attention(r, config, batch):
    text, _, _ = laid_out(r, batch)
    p, memory = r.backbone(), r.memory()
    ordered = replace(ar(text)[0], read_BN=text.read_BN)
    causal = final_states(p, replace(config, attn_type="uni"), text, memory)
    assert_close(final_states(p, config, ordered, memory), causal)


def in_segments(p, config, texts, mem_len=None):
    memory, states = None, []
    for text in texts:
        known = memory.real_BM.shape[1] if memory else 0
        text = replace(text, keep=kept_keys(known, text.token_BT.shape[1], mem_len, None))
        h, memory, _ = backbone(p, config, text, memory, Run())
        states.append(h)
    return np.concatenate(states, axis=1)


def assert_segments_equal_one_pass(r, config, lengths):
    p, parts = r.backbone(), [r.tokens(length) for length in lengths]
    whole = final_states(p, config, text_of(np.concatenate(parts, axis=1)))
    assert_close(in_segments(p, config, map(text_of, parts)), whole)


causal = configs(attn_type="uni", same_length=False)
short_segments = st.lists(st.integers(1, 4), min_size=2, max_size=4)


@core
@given(randoms(), causal, short_segments)
def test_causal_segments_with_full_memory_equal_one_long_pass(r, config, lengths):
    assert_segments_equal_one_pass(r, config, lengths)


@examples(20)
@given(deep, causal, short_segments)
def test_segments_equal_one_pass_in_a_deep_model(r, config, lengths):
    assert_segments_equal_one_pass(r, config, lengths)


@examples(4)
@given(long, causal, st.lists(st.integers(260, 300), min_size=3, max_size=3))
def test_segments_equal_one_pass_with_a_long_memory(r, config, lengths):
    assert_segments_equal_one_pass(replace(r, batch=1), config, lengths)


def padded(r, text, left, right):
    """The pads hold random tokens and segment ids, which must not matter."""
    real = np.pad(text.real_BT, ((0, 0), (left, right)))
    tokens, segment_ids = r.tokens(real.shape[1]), r.tokens(real.shape[1])
    tokens[real], segment_ids[real] = text.token_BT.ravel(), text.segment_id_BT.ravel()
    return text_of(tokens, segment_ids, real)


@core
@given(randoms(), configs(), batches())
def test_padding_and_the_rest_of_the_batch_change_nothing(r, config, batch):
    p, summary = r.backbone(), r.classifier(3)

    def results(batch):
        """Both streams' real rows, and the summary's logits, one text after another."""
        text, rank, is_target = laid_out(r, batch)
        segment = reading_all(plm(text, rank, is_target)[0])
        logits, _ = classifier(summary, config, final_states(p, config, text), text.real_BT, Run())
        return final_states(p, config, segment)[real_rows(segment)], logits

    alone = [results(DrawnBatch([replace(text, left=0)], right=0)) for text in batch.texts]
    for together, parts in zip(results(batch), zip(*alone, strict=True), strict=True):
        assert_close(together, np.concatenate(parts))


@core
@given(randoms(), configs(), batches(), st.permutations(range(6)))
def test_renaming_segment_ids_changes_nothing(r, config, batch, names):
    p, segment = r.backbone(), reading_all(plm(*laid_out(r, batch))[0])
    renamed = replace(segment, segment_id_BT=np.array(names)[segment.segment_id_BT])
    assert_close(final_states(p, config, renamed), final_states(p, config, segment))


@core
@given(randoms(), configs(same_length=False), pads, pads, st.sampled_from([None, 2, 9]))
def test_padding_around_a_text_with_memory_changes_nothing(r, config, left, right, mem_len):
    p, (first, middle, last) = r.backbone(), [r.text() for _ in range(3)]
    wide = [padded(r, first, left, 0), middle, padded(r, last, 0, right)]
    assert_close(
        in_segments(p, config, wide, mem_len)[:, left : left + 3 * r.length],
        in_segments(p, config, [first, middle, last], mem_len),
    )


@core
@given(randoms(batch=st.just(1)), configs(attn_type="bi"))
def test_bi_data_reads_reversed_text_as_the_original(r, config):
    p, text = r.backbone(), r.text()
    both = text_of(*(np.concatenate([x, x[:, ::-1]]) for x in (text.token_BT, text.segment_id_BT)))
    forward, backward = final_states(p, replace(config, bi_data=True), both)
    assert_close(forward, final_states(p, config, text)[0])
    assert_close(backward[::-1], forward)


@core
@given(randoms(), configs(), batches())
def test_targets_do_not_disturb_the_content_stream(r, config, batch):
    shown, _ = plm(*laid_out(r, batch))
    p, memory = r.backbone(), r.memory()
    alone = replace(shown, target_BP=shown.target_BP[:, :0], used_BP=shown.used_BP[:, :0])
    both = final_states(p, config, reading_all(shown), memory)
    assert_close(final_states(p, config, reading_all(alone), memory), both[:, : r.length])
    assert_close(final_states(p, config, shown, memory), both[:, r.length :])


@given(randoms(), configs(attn_type="bi"), st.integers(0, 600))
def test_tokens_may_be_listed_in_any_order_if_their_positions_are_given(r, config, start):
    p, text, order = r.backbone(), r.text(padded=True), r.order()
    moved = (
        np.take_along_axis(x, order, 1) for x in (text.token_BT, text.segment_id_BT, text.real_BT)
    )
    shuffled = replace(text_of(*moved), position_BT=start + order)
    expected = np.take_along_axis(final_states(p, config, text), order[..., None], 1)
    assert_close(final_states(p, config, shuffled), expected)
