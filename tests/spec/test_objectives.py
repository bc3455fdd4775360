from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from tests.spec.differences import assert_is_gradient, training
from tests.spec.examples import assert_close, configs, final_states, fixed, randoms, text_of
from xlnet_ref.spec.config import Run
from xlnet_ref.spec.losses import IGNORED, cross_entropy
from xlnet_ref.spec.model import LanguageHead, Parameters, loss_and_gradients, real_rows
from xlnet_ref.spec.objectives import ar, mlm, plm, with_next_sentence

TEXT = text_of(np.array([[10, 11, 12, 13], [20, 21, 22, 23]]))
CHOSEN = np.array([[0, 1, 0, 1], [0, 0, 1, 0]], bool)
LABELS = [[11, 13], [22, -100]]


def test_plm_reads_a_query_row_for_each_target_and_hides_no_token():
    shown, labels = plm(TEXT, np.array([[-1, 1, -1, 0], [-1, -1, 0, -1]]), CHOSEN)
    assert labels.tolist() == LABELS
    assert shown.token_BT.tolist() == TEXT.token_BT.tolist()
    assert shown.target_BP[shown.used_BP].tolist() == [1, 3, 2]
    assert shown.read_BN.tolist() == [[4, 5], [4, 5]]
    assert real_rows(shown).tolist() == [[True, True], [True, False]]
    assert shown.order_BTT[0, [1, 3]].tolist() == [[1, 0, 1, 1], [1, 0, 1, 0]]


@given(randoms(), configs(same_length=False))
def test_ar_predicts_each_token_from_its_prefix_alone(r, config):
    p, tokens = r.backbone(), r.tokens()
    shown, labels = ar(text_of(tokens))
    assert labels.tolist() == tokens.tolist()
    together = final_states(p, config, shown)
    for stop in range(1, r.length + 1):
        prefix = tokens[:, :stop].copy()
        prefix[:, -1] = 0
        assert_close(final_states(p, config, ar(text_of(prefix))[0])[:, -1], together[:, stop - 1])


@given(randoms())
def test_ar_has_no_label_for_padding(r):
    text = r.text(padded=True)
    _, labels = ar(text)
    assert labels[labels != IGNORED].tolist() == text.token_BT[text.real_BT].tolist()


def test_mlm_reads_the_content_rows_of_the_chosen_tokens():
    shown, labels = mlm(TEXT, CHOSEN, 6, TEXT.token_BT + 50, fixed().rng)
    assert labels.tolist() == LABELS
    assert shown.read_BN[labels != IGNORED].tolist() == [1, 3, 2]
    assert shown.order_BTT.all()
    assert shown.target_BP.size == 0


def test_mlm_masks_80_replaces_10_and_keeps_10_percent():
    r, original, mask, random = fixed(), 1, 6, 2
    tokens, chosen = np.full((2000, 50), original), r.coins(2000, 50)
    shown, labels = mlm(text_of(tokens), chosen, mask, np.full_like(tokens, random), r.rng)
    shares = [np.mean(shown.token_BT[chosen] == token) for token in (mask, random, original)]
    assert_close(shares, [0.8, 0.1, 0.1], 0.006)  # over three standard deviations
    assert (shown.token_BT[~chosen] == original).all()
    assert (labels == original).sum() == chosen.sum()


@pytest.mark.parametrize("summary_type", ["last", "mean"])  # either way, it reads `<cls>` alone
@given(randoms(), configs(summary_type="last"))
def test_next_sentence_prediction_adds_a_classifiers_loss(summary_type, r, config):
    p, judge = Parameters(r.backbone(), LanguageHead(r.normal(r.vocabulary))), r.classifier(2)
    (shown, labels), memory, is_next = r.two_streams(), r.memory(), r.positions() % 2

    def alone(p, segment, label):
        return loss_and_gradients(
            p, config, segment, memory, None, lambda x: cross_entropy(x, label), Run()
        )

    def together(trained, run):
        chosen = replace(config, summary_type=summary_type)
        return with_next_sentence(
            trained[0], chosen, shown, memory, labels, trained[1], is_next, run
        )

    language = alone(p, shown, labels)
    verdict = alone(replace(p, head=judge), replace(shown, read_BN=r.text().read_BN), is_next)
    step, _ = together((p, judge), Run())
    assert_close(step.loss, language.loss + verdict.loss)
    assert_close(step.logits, language.logits)
    step, djudge = together((p, judge), training())
    assert_is_gradient(
        lambda moved: together(moved, training())[0].loss,
        (p, judge),
        (step.gradients, djudge),
        r.rng,
    )
