"""The tasks on a model with another layout: [CLS] first, right padding, and no memory."""

from dataclasses import replace

import numpy as np
import pytest

import xlnet_ref
from tests.models import random_checkpoint, small_tokenizer
from tests.tasks.helpers import LONG, TAGS, TEXTS, bert, softmax, spy
from xlnet_ref import XLNetError


def by_hand(model, first, second=None):
    tokenizer = model.tokenizer
    a = [tokenizer.cls_id, *first, tokenizer.sep_id]
    b = [] if second is None else [*second, tokenizer.sep_id]
    return model([a + b], token_type_ids=[[0] * len(a) + [1] * len(b)])


def test_pairs_in_a_padded_batch():
    model, pairs = bert("sequence"), [("No.", text) for text in TEXTS[:3]]
    for pair, result in zip(pairs, model.classify(pairs), strict=True):
        logits = by_hand(model, *map(model.tokenizer.ids, pair)).logits[0]
        assert list(result.scores.values()) == pytest.approx(softmax(logits))


def test_cls_is_the_first_token():
    model = bert("bare")
    for text, vector in zip(TEXTS[:3], model.embed(TEXTS[:3], pooling="cls"), strict=True):
        expected = by_hand(model, model.tokenizer.ids(text)).last_hidden_state[0, 0]
        np.testing.assert_allclose(vector, expected, atol=1e-12)


def test_tags_skip_the_opening_token():
    model = bert("token", labels=TAGS)
    logits = by_hand(model, model.tokenizer.ids("No.")).logits[0]
    assert model.tag(TEXTS[:3])[2].words[0].score == pytest.approx(softmax(logits[1]).max())


def test_the_question_comes_first():
    model = bert("span")
    asked, (ids, spans) = model.tokenizer.ids("Who?"), model.tokenizer.spans(TEXTS[0])
    out, allowed = by_hand(model, asked, ids), [0, *(len(asked) + 2 + np.arange(len(ids)))]
    start, end = softmax(out.start_logits[0, allowed]), softmax(out.end_logits[0, allowed])
    scores = np.triu(np.outer(start[1:], end[1:]))
    first, last = np.unravel_index(scores.argmax(), scores.shape)
    result = model.answer(["Who?", "Who is it?"], context=TEXTS[0], no_answer_threshold=1)[0]
    assert (result.start, result.end) == (spans[first][0], spans[last][1])
    none = start[0] * end[0]
    assert result.no_answer_score == pytest.approx(none / (none + scores.max()))


def test_past_its_positions_each_window_stands_alone(monkeypatch):
    model = bert("bare")
    seen = spy(model, monkeypatch)
    (states,) = model.embed([LONG], pooling="none")
    assert len(states) == len(model.tokenizer.encode(LONG))
    assert len(seen) > 1 and all(s.token_BT.shape[1] <= 64 and not m for s, m in seen)
    last = seen[-1][0].token_BT[0, 1:-1].tolist()
    expected = by_hand(model, last).last_hidden_state[0, 1:]
    np.testing.assert_allclose(states[-len(expected) :], expected, atol=1e-12)
    with pytest.raises(XLNetError, match="only 64 positions"):
        model.embed([LONG], window=65)


@pytest.mark.parametrize("rows", [1, 2])
def test_a_segment_id_that_the_table_lacks_is_named_with_its_remedy(tmp_path, rows):
    """XLNet's tokenizer gives 2 to <cls>, and 3 to padding."""
    sizes = {"segment_count": rows, "vocab_size": len(small_tokenizer())}
    checkpoint = random_checkpoint("sequence", model_type="bert", **sizes)
    xlnet_ref.Model(replace(checkpoint, tokenizer=small_tokenizer())).save(folder := tmp_path / "m")
    texts, model = ["a name", "the class of an object"], xlnet_ref.load(folder)
    with pytest.raises(XLNetError, match=r"no segment id 2.*segment_ids=False"):
        model.classify(texts)
    examples = list(zip(texts, model.config.labels, strict=True))
    with pytest.raises(XLNetError, match="no segment id 2"):
        xlnet_ref.finetune("classify", examples, source=model, out=tmp_path / "run")
    model = xlnet_ref.load(folder, segment_ids=False, dtype="float64")
    alone = [model([model.tokenizer.encode(text)]).logits[0] for text in texts]
    scores = [list(each.scores.values()) for each in model.classify(texts)]
    np.testing.assert_allclose(scores, [softmax(x) for x in alone], atol=1e-12)
