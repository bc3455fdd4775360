"""The permutation objective, beside the two that it replaces.

Each says what the model is shown and which tokens it must give back. The loss is then the same
for all three: the cross-entropy of the tied language-model head on the rows that are read.
"""

from __future__ import annotations  # or they would import np.random, which is slow

from dataclasses import replace

import numpy as np

from .arrays import Ints, Mask
from .backbone import Segment
from .config import Config, Run
from .heads import Classifier, classifier, last_real
from .losses import IGNORED, cross_entropy
from .masks import visible_in_order
from .memory import Memory
from .model import Parameters, Step, forward, head


def slots(chosen_BT: Mask) -> tuple[Ints, Mask]:
    """Each text's chosen positions, packed to the left as [B, P], and which slots are in use."""
    position_BP = np.argsort(~chosen_BT, axis=1, kind="stable")[:, : chosen_BT.sum(axis=1).max()]
    return position_BP, np.take_along_axis(chosen_BT, position_BP, axis=1)


def labels_at(text: Segment, position_BP: Ints, used_BP: Mask) -> Ints:
    return np.where(used_BP, np.take_along_axis(text.token_BT, position_BP, axis=1), IGNORED)


def plm(text: Segment, rank_BT: Ints, is_target_BT: Mask) -> tuple[Segment, Ints]:
    """log p(targets | context) = sum over targets of log p(target | every lower rank).

    The loss is `paper.log_likelihood`, negated and divided by the number of targets.
    """
    target_BP, used_BP = slots(is_target_BT)
    batch, length = text.token_BT.shape
    query_rows_BP = np.tile(length + np.arange(target_BP.shape[1]), (batch, 1))
    shown = replace(
        text,
        order_BTT=visible_in_order(rank_BT, is_target_BT),
        target_BP=target_BP,
        used_BP=used_BP,
        read_BN=query_rows_BP,
    )
    return shown, labels_at(text, target_BP, used_BP)


def ar(text: Segment) -> tuple[Segment, Ints]:
    """log p(text) = sum over t of log p(token t | the tokens to its left): one fixed order."""
    rank_BT = np.broadcast_to(np.arange(text.token_BT.shape[1]), text.token_BT.shape)
    return plm(text, rank_BT, text.real_BT)


def mlm(
    text: Segment, chosen_BT: Mask, mask_id: int, random_token_BT: Ints, rng: np.random.Generator
) -> tuple[Segment, Ints]:
    """sum over chosen tokens of log p(token | corrupted text), as if they were independent.

    Of the chosen tokens 80% become `<mask>`, 10% a random token, and 10% stay as they are.
    """
    draw_BT = rng.random(chosen_BT.shape)
    corrupt_BT = np.select(
        [draw_BT < 0.8, draw_BT < 0.9], [mask_id, random_token_BT], text.token_BT
    )
    position_BP, used_BP = slots(chosen_BT)
    token_BT = np.where(chosen_BT, corrupt_BT, text.token_BT)
    shown = replace(text, token_BT=token_BT, read_BN=position_BP)
    return shown, labels_at(text, position_BP, used_BP)


def with_next_sentence(
    p: Parameters,
    config: Config,
    shown: Segment,
    memory: Memory | None,
    label_BP: Ints,
    judge: Classifier,
    is_next_B: Ints,
    run: Run,
) -> tuple[Step, Classifier]:
    """An objective's loss plus BERT's second one: does B follow A? It is only an ablation."""
    cls_B1 = last_real(shown.real_BT)[:, None]
    shown = replace(shown, read_BN=np.concatenate([shown.read_BN, cls_B1], axis=1))
    run = replace(run, differentiable=True)
    (h_BND,), next_memory, backward = forward(
        replace(p, head=None), config, shown, memory, None, run
    )
    targets_BPD, cls_B1D = h_BND[:, :-1], h_BND[:, -1:]

    (logits,), lm_backward = head(p, config, targets_BPD, label_BP != IGNORED, None, run)
    lm_loss, dlogits = cross_entropy(logits, label_BP)
    dlm, dtied_VD, dtargets_BPD = lm_backward(dlogits)

    verdict, judge_backward = classifier(judge, config, cls_B1D, np.ones(cls_B1.shape, bool), run)
    judge_loss, dverdict = cross_entropy(verdict, is_next_B)
    djudge, dcls_B1D = judge_backward(dverdict)

    dp, dembedded_BTD = backward(np.concatenate([dtargets_BPD, dcls_B1D], axis=1))
    dbackbone = replace(dp.backbone, embedding_VD=dp.backbone.embedding_VD + dtied_VD)
    step = Step(
        lm_loss + judge_loss, Parameters(dbackbone, dlm), dembedded_BTD, (logits,), next_memory
    )
    return step, djudge
