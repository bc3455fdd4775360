from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models import generators, random_checkpoint, small_tokenizer
from xlnet_ref.call.backend import plain_segment
from xlnet_ref.spec import objectives
from xlnet_ref.spec.losses import IGNORED
from xlnet_ref.training.data import pretraining_rows
from xlnet_ref.training.data.corpus import Corpus, corpus_files, corpus_lines, write_tokens
from xlnet_ref.training.data.pretraining_rows import Recipe, TwoSegments

RECIPE = Recipe(
    objective="plm",
    batch_size=4,
    accumulate=2,
    length=32,
    reuse_len=16,
    mem_len=24,
    perm_size=16,
    target_share=1 / 6,
    spans=True,
    bi_data=True,
    next_sentence=True,
)
CLS, SEP, EOD = 3, 4, 7
FIRST, SIZE = 10, 300


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """A corpus whose tokens count upwards, so each tells where it stood. Sentences have five."""
    path, place = tmp_path_factory.mktemp("corpus") / "tokens", np.arange(SIZE)
    (2 * (FIRST + place) + (place % 5 == 0)).astype("<i4").tofile(path)
    return Corpus.open(path)


def rows_of(corpus, **changes):
    return TwoSegments(corpus, random_checkpoint(text=True), replace(RECIPE, **changes), None)


def test_masks_equal_the_authors(shared):
    cases = np.load(shared / "authors/local_perm.npz")
    for case in range(20):
        given = {name: cases[f"c{case}/in/{name}"] for name in ("inputs", "is_masked", "index")}
        is_marker_T = np.isin(given["inputs"], [SEP, CLS])
        rank_T, target_T = pretraining_rows.ranks_and_targets(
            given["index"], given["is_masked"], is_marker_T
        )
        shown, label_BP = objectives.plm(
            plain_segment(given["inputs"][None]), rank_T[None], target_T[None]
        )
        np.testing.assert_array_equal(~shown.order_BTT[0], cases[f"c{case}/out/perm_mask"])
        np.testing.assert_array_equal(target_T, cases[f"c{case}/out/target_mask"])
        # The authors pass the next tokens separately. In three cases those are unrelated ids.
        if (cases[f"c{case}/in/targets"][:-1] == given["inputs"][1:]).all():
            np.testing.assert_array_equal(label_BP[0], cases[f"c{case}/out/new_targets"][target_T])


@given(generators, st.integers(1, 8), st.integers(1, 4))
def test_blocks_share_one_shuffle(rng, size, blocks):
    rank_NS = pretraining_rows.block_shuffle(size * blocks, size, rng).reshape(blocks, size)
    assert sorted(rank_NS[0]) == list(range(size))
    np.testing.assert_array_equal(rank_NS, rank_NS[0] + size * np.arange(blocks)[:, None])


@given(generators, st.floats(0.1, 1))
def test_spans_are_whole_words_within_the_share(rng, share):
    word_T = np.repeat(np.arange(40), rng.integers(1, 4, 40))
    eligible_T = word_T != 20
    chosen_T = pretraining_rows.span_targets(
        eligible_T, np.diff(word_T, prepend=-1) > 0, share, rng
    )
    assert set(word_T[chosen_T]).isdisjoint(word_T[~chosen_T])
    assert not chosen_T[~eligible_T].any()
    goal = min(round(share * len(word_T)), eligible_T.sum())
    assert goal - 2 <= chosen_T.sum() <= goal


def test_a_span_of_n_words_has_odds_of_one_in_n():
    everywhere_T = np.ones(120_000, bool)
    chosen_T = pretraining_rows.span_targets(
        everywhere_T, everywhere_T, 1 / 6, np.random.default_rng(0)
    )
    count_N = np.bincount([len(list(run)) for chosen, run in groupby(chosen_T) if chosen])[1:6]
    np.testing.assert_allclose(count_N / count_N[0], 1 / np.arange(1, 6), atol=0.04)


@given(generators, st.integers(0, 100), st.integers(0, 1))
def test_each_row_continues_its_own_text(counting, rng, step, part):
    rows = rows_of(counting)
    now, later = (rows.batch(step, part, rng), rows.batch(step + 1, part, rng))
    for row, direction in enumerate([1, 1, -1, -1]):
        token_T = now.segment.token_BT[row]
        reused = np.concatenate([token_T[:16], later.segment.token_BT[row, :16]])
        assert set(np.diff(reused) % SIZE) == {direction % SIZE}
        cut = token_T.tolist().index(SEP)
        assert token_T[-2:].tolist() == [SEP, CLS] and 16 < cut < 29
        assert now.segment.segment_id_BT[row].tolist() == [0] * (cut + 1) + [1] * (30 - cut) + [2]
        # A ends where a sentence does, and B begins where one does, in reading order.
        edge = 0 if direction == 1 else 4
        assert (token_T[cut - 1] + direction) % 5 == token_T[cut + 1] % 5 == edge
        if now.is_next_B[row]:
            assert (token_T[cut + 1] - token_T[cut - 1]) % SIZE == direction % SIZE


def test_half_of_the_second_segments_are_random(counting):
    batch = rows_of(counting, batch_size=400, bi_data=False).batch(0, 0, np.random.default_rng(0))
    follows_B = np.array(
        [
            (row[row.index(SEP) + 1] - row[row.index(SEP) - 1]) % SIZE == 1
            for row in batch.segment.token_BT.tolist()
        ]
    )
    assert 0.4 < batch.is_next_B.mean() < 0.6
    assert follows_B[batch.is_next_B == 0].mean() < 0.1


@given(generators, st.sampled_from(["plm", "mlm", "ar"]), st.booleans(), st.integers(1, 16))
def test_the_reused_part_never_sees_the_rest(counting, rng, objective, spans, perm_size):
    batch = rows_of(counting, objective=objective, spans=spans, perm_size=perm_size).batch(
        3, 0, rng
    )
    assert not batch.segment.order_BTT[:, :16, 16:].any()
    assert batch.segment.order_BTT[:, 16:, :16].all()
    assert not np.isin(batch.label, [SEP, CLS]).any()
    count_B = (batch.label != IGNORED).sum(axis=1)
    assert (count_B == 29).all() if objective == "ar" else 2 <= count_B.min() <= count_B.max() <= 6


def test_documents_end_in_one_eod(tmp_path):
    texts = tmp_path / "texts"
    (texts / "more").mkdir(parents=True)
    (texts / "a.txt").write_text("\nthe name. the type\n\n \nthe class")
    (texts / "more/b.txt").write_text("the list\n\n")
    (texts / ".hidden").write_bytes(b"\0\xff")
    ids = small_tokenizer().ids
    write_tokens(corpus_lines(corpus_files([texts])), small_tokenizer(), tmp_path / "tokens")
    corpus = Corpus.open(tmp_path / "tokens")
    sentences = [
        ids("the name."),
        ids("the type"),
        [EOD],
        ids("the class"),
        [EOD],
        ids("the list"),
        [EOD],
    ]
    token_T, starts_T = corpus.read(0, corpus.size, 1)
    assert [part.tolist() for part in np.split(token_T, np.flatnonzero(starts_T)[1:])] == sentences
    tail = Corpus.open(corpus.path, 2, corpus.size - 1)
    np.testing.assert_array_equal(tail.counts(400), np.bincount(token_T[2:-1], minlength=400))


@given(generators, st.integers(0, 50), st.booleans())
def test_a_finished_batch_predicts_whole_words_in_both_directions(tmp_path_factory, rng, step, two):
    tokenizer, path = small_tokenizer(), tmp_path_factory.mktemp("words") / "tokens"
    words = "the unbound generators of a subclass are formatted quickly and metaclasses skip it"
    write_tokens([" ".join(rng.permutation(words.split() * 12)) + "."] * 3, tokenizer, path)
    recipe = {"length": 64, "reuse_len": 32, "batch_size": 4 if two else 2, "accumulate": 1}
    batch = rows_of(Corpus.open(path), **recipe).batch(step, 0, rng)
    segment, starts_V, pieces = batch.segment, tokenizer.word_starts(), 0
    for row, token_T in enumerate(segment.token_BT):
        chosen_T = np.zeros(64, bool)
        chosen_T[segment.target_BP[row][batch.label[row] != IGNORED]] = True
        reading = slice(None, None, 1 if 2 * row < len(batch.label) else -1)
        for part in slice(32), slice(32, 64):  # each has targets of its own
            ids, chosen = token_T[part][reading], chosen_T[part][reading]
            continues = ~starts_V[ids[1:]] & ~np.isin(ids[:-1], [SEP, CLS])
            assert chosen.any() and (chosen[1:] == chosen[:-1])[continues].all()
            pieces += continues.sum()
    assert pieces > 20
