from pathlib import Path

import numpy as np
import pytest

from tests.models import random_checkpoint
from tests.tasks.helpers import model, softmax
from xlnet_ref import Model, load, permutation_masks
from xlnet_ref.decoding import blanks

TEXT = "The <mask> is <mask> object"


def with_blanks(tokenizer, first, second):
    """The ids of TEXT with these tokens in its blanks, and where the blanks are."""
    a, b, c = (tokenizer.ids(part) for part in TEXT.split("<mask>"))
    return [*a, first, *b, second, *c], [len(a), len(a) + len(b) + 1]


def test_one_blank_gives_the_most_likely_words():
    lm = model("language")
    ids = [*lm.tokenizer.ids("The"), 0, lm.tokenizer.ids("a.")[-1]]  # no "▁" before the stop
    masks = permutation_masks(range(len(ids)), [len(ids) - 2])
    p = softmax(lm([ids], perm_mask=masks.perm_mask, target_mapping=masks.target_mapping).logits)[
        0, 0
    ]
    words = [n for n in np.argsort(-p).tolist() if lm.tokenizer.decode([n])]
    (found,) = lm.fill("The <mask>.", top_k=1000)
    assert [f.token_ids for f in found] == [(n,) for n in words]
    assert [f.score for f in found] == pytest.approx(p[words])


def test_blanks_are_scored_jointly(monkeypatch):
    lm = model("language")
    (found,) = lm.fill([TEXT], top_k=7)
    assert len({f.token_ids for f in found}) == 7
    assert [f.score for f in found] == sorted((f.score for f in found), reverse=True)
    for filling in found:
        ids, blanks = with_blanks(lm.tokenizer, *filling.token_ids)
        masks = permutation_masks(range(len(ids)), blanks)
        out = lm([ids], perm_mask=masks.perm_mask, target_mapping=masks.target_mapping)
        assert filling.score == pytest.approx(
            softmax(out.logits[0])[[0, 1], filling.token_ids].prod()
        )
    monkeypatch.setattr("xlnet_ref.decoding.decoder.MAX_LOGITS", 1000)
    monkeypatch.setattr(lm._backend, "batch_tokens", 20)
    assert [f.token_ids for f in lm.fill([TEXT], top_k=7)[0]] == [f.token_ids for f in found]


def test_a_lone_space_only_begins_the_word_of_the_next_blank():
    checkpoint = random_checkpoint("language", text=True)
    (space,) = checkpoint.tokenizer.space_ids
    checkpoint.tensors["lm_loss.bias"][space] = 50
    (found,) = Model(checkpoint).fill("The <mask> <mask> is <mask>.")
    assert [[bool(token) for token in f.tokens] for f in found] == [[False, True, True]] * 5


def test_a_masked_model_reads_mask_tokens():
    lm = model("language", objective="mlm")
    ((best,),) = lm.fill([TEXT], top_k=1)
    expected, mask = 1, lm.tokenizer.mask_id
    for n, shown in enumerate([mask, best.token_ids[0]]):
        ids, blanks = with_blanks(lm.tokenizer, shown, mask)
        out = lm([[*ids, 4, 3]], token_type_ids=[[0] * (len(ids) + 1) + [2]])
        expected *= softmax(out.logits[0, blanks[n]])[best.token_ids[n]]
    assert best.score == pytest.approx(expected)


def test_the_filled_text_reads_as_its_tokens_decode():
    lm = model("language", vocab_size=450)  # more rows than the tokenizer has tokens
    found, blank = lm.fill(["The <mask> object", ""], top_k=1000)
    assert blank == [] and len(found) == len(lm.tokenizer) - len(lm.tokenizer.special_ids) - 1
    for filling in found:
        ids = [*lm.tokenizer.ids("The"), *filling.token_ids, *lm.tokenizer.ids("object")]
        assert filling.text == lm.tokenizer.decode(ids)


def test_a_blank_takes_the_space_before_it_unless_a_pipeline_would_not():
    folder = Path(__file__).parents[1] / "parity/transformers5/roberta-MaskedLM"
    plain, like = (load(folder, like=x).tokenizer for x in (None, "transformers"))
    assert blanks.with_blanks(plain, ["a ", ""])[0] == [*plain.ids("a"), plain.mask_id]
    assert blanks.with_blanks(like, ["a ", ""])[0] == like.ids("a <mask>")
