"""What makes XLNet XLNet, over random shapes, orders, targets, padding and memory."""

import itertools
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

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
from xlnet_ref.spec.memory import kept_keys
from xlnet_ref.spec.model import LanguageHead, Model, head, real_rows
from xlnet_ref.spec.objectives import ar, plm

pads = st.integers(0, 3)


@given(randoms(), configs(), st.booleans())
def test_no_prediction_sees_its_own_token_or_a_later_one(r, config, bi_data):
    config = replace(config, bi_data=bi_data and r.batch == 2)
    p, text, memory = r.backbone(), r.text(padded=True), r.memory()
    rank, is_target = r.targets(text)
    shown, _ = plm(text, rank, is_target)
    before = final_states(p, config, shown, memory)
    for slot in range(shown.target_BP.shape[1]):
        hidden = rank >= np.take_along_axis(rank, shown.target_BP[:, [slot]], axis=1)
        changed = replace(shown, token_BT=(text.token_BT + hidden) % r.vocabulary)
        after = final_states(p, config, changed, memory)
        np.testing.assert_array_equal(after[:, slot], before[:, slot])


def test_a_prediction_depends_on_exactly_the_earlier_tokens():
    r = fixed(batch=1, length=4)
    p, text, rank = r.backbone(), r.text(), np.array([[3, 1, 0, 2]])
    shown, _ = plm(text, rank, text.real_BT)
    before = final_states(p, Config(), shown)
    for position in range(4):
        tokens = (text.token_BT + (np.arange(4) == position)) % r.vocabulary
        after = final_states(p, Config(), replace(shown, token_BT=tokens))
        assert (after != before).any(axis=-1).tolist() == (rank > rank[0, position]).tolist()


@given(randoms(batch=st.just(1), length=st.integers(1, 4), vocabulary=st.just(3)), configs())
def test_probabilities_of_all_assignments_sum_to_one(r, config):
    p, text = Model(r.backbone(), LanguageHead(r.normal(3))), r.text(padded=True)
    (rank, is_target), memory = r.targets(text), r.memory()
    assignments = np.array(list(itertools.product(range(3), repeat=is_target.sum())))

    def each(x):
        return x.repeat(len(assignments), axis=0)

    tokens = each(text.token_BT)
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


@given(randoms(), configs(attn_type="bi", same_length=False))
def test_identity_order_equals_causal_attention(r, config):
    p, text, memory = r.backbone(), r.text(padded=True), r.memory()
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


@given(
    randoms(),
    configs(attn_type="uni", same_length=False),
    st.lists(st.integers(1, 4), min_size=2, max_size=4),
)
def test_causal_segments_with_full_memory_equal_one_long_pass(r, config, lengths):
    p, parts = r.backbone(), [r.tokens(length) for length in lengths]
    whole = final_states(p, config, text_of(np.concatenate(parts, axis=1)))
    assert_close(in_segments(p, config, map(text_of, parts)), whole)


def padded(r, text, left, right):
    """The pads hold random tokens and segment ids, which must not matter."""
    real = np.pad(text.real_BT, ((0, 0), (left, right)))
    tokens, segment_ids = r.tokens(real.shape[1]), r.tokens(real.shape[1])
    tokens[real], segment_ids[real] = text.token_BT.ravel(), text.segment_id_BT.ravel()
    return text_of(tokens, segment_ids, real)


@given(randoms(), configs(), pads, pads)
def test_padding_on_either_side_changes_nothing(r, config, left, right):
    p, text, summary = r.backbone(), r.text(), r.classifier(3)
    wide = padded(r, text, left, right)
    h, wide_h = final_states(p, config, text), final_states(p, config, wide)
    assert_close(wide_h[:, left : left + r.length], h)
    assert_close(
        classifier(summary, config, wide_h, real_rows(wide), Run())[0],
        classifier(summary, config, h, real_rows(text), Run())[0],
    )
    rank, is_target = r.targets(text)
    sides = (0, 0), (left, right)
    wide_shown, _ = plm(wide, np.pad(rank, sides), np.pad(is_target, sides))
    shown, _ = plm(text, rank, is_target)
    assert_close(final_states(p, config, wide_shown), final_states(p, config, shown))


@given(randoms(batch=st.integers(2, 4)), configs())
def test_the_rest_of_the_batch_changes_nothing(r, config):
    p, segment = r.backbone(), reading_all(r.two_streams()[0])
    together = final_states(p, config, segment)
    for row in range(r.batch):
        own = {k: v[[row]] for k, v in vars(segment).items() if isinstance(v, np.ndarray)}
        assert_close(final_states(p, config, replace(segment, **own)), together[[row]])


@given(randoms(), configs(), st.permutations(range(6)))
def test_renaming_segment_ids_changes_nothing(r, config, names):
    p, segment = r.backbone(), reading_all(r.two_streams()[0])
    renamed = replace(segment, segment_id_BT=np.array(names)[segment.segment_id_BT])
    assert_close(final_states(p, config, renamed), final_states(p, config, segment))


@given(randoms(), configs(same_length=False), pads, pads, st.sampled_from([None, 2, 9]))
def test_padding_around_a_text_with_memory_changes_nothing(r, config, left, right, mem_len):
    p, (first, middle, last) = r.backbone(), [r.text() for _ in range(3)]
    wide = [padded(r, first, left, 0), middle, padded(r, last, 0, right)]
    assert_close(
        in_segments(p, config, wide, mem_len)[:, left : left + 3 * r.length],
        in_segments(p, config, [first, middle, last], mem_len),
    )


@given(randoms(batch=st.just(1)), configs(attn_type="bi"))
def test_bi_data_reads_reversed_text_as_the_original(r, config):
    p, text = r.backbone(), r.text()
    both = text_of(*(np.concatenate([x, x[:, ::-1]]) for x in (text.token_BT, text.segment_id_BT)))
    forward, backward = final_states(p, replace(config, bi_data=True), both)
    assert_close(forward, final_states(p, config, text)[0])
    assert_close(backward[::-1], forward)


@given(randoms(), configs())
def test_targets_do_not_disturb_the_content_stream(r, config):
    p, memory, (shown, _) = r.backbone(), r.memory(), r.two_streams()
    alone = replace(shown, target_BP=shown.target_BP[:, :0], used_BP=shown.used_BP[:, :0])
    both = final_states(p, config, reading_all(shown), memory)
    assert_close(final_states(p, config, reading_all(alone), memory), both[:, : r.length])
    assert_close(final_states(p, config, shown, memory), both[:, r.length :])
