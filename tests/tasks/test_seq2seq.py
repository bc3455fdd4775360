"""seq2seq on its cache, against the array call with the masks of training."""

import json
import sys
from functools import cache

import numpy as np
import pytest
import sacrebleu

from tests.models import random_model
from tests.tasks.helpers import LONG, TEXTS, model
from xlnet_ref import XLNetError, XLNetWarning, load, permutation_masks
from xlnet_ref.checkpoint.config import Seq2Seq
from xlnet_ref.cli.main import main
from xlnet_ref.evaluation.text_metrics import text_metrics
from xlnet_ref.spec.losses import log_softmax
from xlnet_ref.tasks import seq2seq as task

WINDOW = 24
TEMPLATE = "The <mask> is<mask><mask> a value <mask>."


@cache
def writer(objective="ar", segment_ids=True):
    how = Seq2Seq(WINDOW, 3, segment_ids)
    return random_model(text=True, objective=objective, seq2seq=how)


def log_probabilities(writer, text, target, order=None):
    """[the target's positions, V], in one pass after the source's earlier windows."""
    source, mems = [*writer.tokenizer.ids(text), writer.tokenizer.sep_id], None
    *early, last = (source[max(n - WINDOW, 0) : n] for n in range(len(source), 0, -WINDOW)[::-1])
    for part in early:
        mems = writer([part], mems=mems, use_mems=True).mems
    places = [len(last) + at for at in order or range(len(target))]
    masks = permutation_masks([*range(len(last)), *places], places)
    segments = [0] * len(last) + [int(writer.config.seq2seq.segment_ids)] * len(target)
    keywords = {"perm_mask": masks.perm_mask, "target_mapping": masks.target_mapping}
    logits = writer([last + target], token_type_ids=[segments], mems=mems, **keywords).logits
    return log_softmax(logits[0])


@pytest.mark.parametrize("segment_ids", [True, False])
def test_one_beam_takes_the_most_likely_ordinary_token_each_time(segment_ids):
    own, texts = writer(segment_ids=segment_ids), [*filter(None, TEXTS), LONG]
    for text, found in zip(texts, own.seq2seq(texts, num_beams=1), strict=True):
        log_p = log_probabilities(own, text, found.token_ids)
        log_p[:, [*own.tokenizer.special_ids - {own.tokenizer.sep_id}]] = -np.inf
        assert found.token_ids == log_p.argmax(axis=1).tolist()
        assert found.score == pytest.approx(log_p.max(axis=1).mean())
        assert found.text == own.tokenizer.decode(found.token_ids)
        assert found.stopped or len(found.token_ids) == 6


def test_beams_keep_their_own_memory_and_ignore_their_neighbours():
    texts, options = [*TEXTS, LONG], {"length_penalty": 0.5, "no_repeat_ngram_size": 1}
    for text, found in zip(texts, writer().seq2seq(texts, **options), strict=True):
        ids = found.token_ids
        total = log_probabilities(writer(), text, ids)[range(len(ids)), ids].sum()
        assert found.score == pytest.approx(total / len(ids) ** 0.5)
        assert writer().seq2seq([text], **options)[0].token_ids == ids
        assert len(set(ids)) == len(ids)


def test_a_beam_as_wide_as_the_vocabulary_finds_the_best_two_tokens():
    own, end = writer(), writer().tokenizer.sep_id
    words = [n for n in range(len(own.tokenizer)) if n not in own.tokenizer.special_ids]
    scores = {(end,): log_probabilities(own, "No.", [end])[0, end]}
    for first in words:
        log_p = log_probabilities(own, "No.", [first, 0])
        scores |= {(first, n): (log_p[0, first] + log_p[1, n]) / 2 for n in [*words, end]}
    (found,) = own.seq2seq(["No."], num_beams=400, max_new_tokens=2)
    assert tuple(found.token_ids) == max(scores, key=scores.get)


@pytest.mark.parametrize("objective", ["plm", "ar"])
def test_a_template_keeps_its_words_and_only_any_order_sees_them_first(objective):
    own = writer(objective)
    inputs = [TEXTS[0], (TEXTS[0], TEMPLATE), {"text": LONG, "template": "<mask> name"}]
    free, *filled = own.seq2seq(inputs)
    assert free.token_ids == own.seq2seq(inputs[:1])[0].token_ids
    for text, template, found in zip(
        [TEXTS[0], LONG], [TEMPLATE, "<mask> name"], filled, strict=True
    ):
        given, blanks = task._template(own.tokenizer, template)
        ids, fixed = found.token_ids, [at for at in range(len(given)) if at not in blanks]
        assert [ids[at] for at in fixed] == [given[at] for at in fixed] and found.stopped
        assert len(blanks) == template.count("<mask>") and len(ids) == len(given)
        assert own.tokenizer.special_ids.isdisjoint(ids[:-1])
        order, scored = (fixed + blanks, blanks) if objective == "plm" else (None, range(len(ids)))
        log_p = log_probabilities(own, text, ids, order)
        assert found.score == pytest.approx(np.mean([log_p[at, ids[at]] for at in scored]))
    assert filled[0].text.startswith("The") and " a value" in filled[0].text


@pytest.mark.parametrize("beams", [1, 3])
def test_a_target_stops_at_its_first_end(monkeypatch, beams):
    own, end = writer(), writer().tokenizer.sep_id
    most_likely, head = iter([50, 60, end, 70, 80, 90]), own._backend.head
    monkeypatch.setattr(
        own._backend, "head", lambda *x: (head(*x)[0] + 99 * (np.arange(400) == next(most_likely)),)
    )
    (found,) = own.seq2seq(["No."], num_beams=beams)
    assert (found.token_ids, found.stopped) == ([50, 60, end], True)


def test_only_a_key_named_template_gives_a_template():
    assert writer().seq2seq([{"text": "A template."}]) == writer().seq2seq(["A template."])


@pytest.mark.parametrize("length", range(1, 10))
def test_the_windows_hold_the_whole_source(length):
    windows = task.source_windows([range(length)], 4)
    assert [token for x in windows for token in x.token_BT[0]] == list(range(length))


def test_a_blank_source_gets_an_empty_target():
    blank, other = writer().seq2seq([" ", "No."])
    assert (blank.text, blank.token_ids) == ("", [writer().tokenizer.sep_id]) and other.text


def test_max_length_cuts_the_source():
    head = writer().tokenizer.decode(writer().tokenizer.ids(TEXTS[4])[:8])
    assert writer().seq2seq([TEXTS[4]], max_length=9) == writer().seq2seq([head])


def test_memory_is_bounded_and_the_target_sees_it_with_the_last_window(monkeypatch):
    monkeypatch.setattr(task, "MEMORY", 10)
    windows = list(task.source_windows([range(27)], 8))
    assert [x.token_BT[0, 0] for x in windows] == [0, 3, 11, 19]
    assert [(x.keep.start, x.keep.stop) for x in windows] == [(0, 3), (1, 11), (8, 18), (0, 18)]


@pytest.mark.parametrize(
    ("own", "text", "message"),
    [
        (model("language"), "a", "finetune seq2seq"),
        (model("sequence"), "a", "needs a language-model head"),
        (writer(), ("a", "a reference"), "has no blank"),
        (writer(), ("a", "中 <mask>"), "vocabulary lacks"),
        (writer(), ("a", "<mask>" * 2048), "fewer than 2,048"),
    ],
)
def test_what_cannot_be_written_is_refused(own, text, message):
    with pytest.raises(XLNetError, match=message):
        own.seq2seq([text])


def test_the_measures_are_their_libraries_own():
    gold, written = ["The cat sat on the mat.", "A dog"], ["The cat sat on a mat.", "A  dog"]
    found = text_metrics(gold, written)
    assert found["bleu"] == sacrebleu.corpus_bleu(written, [gold]).score > 30
    assert found["chrf"] == sacrebleu.corpus_chrf(written, [gold]).score
    assert found["rouge1"] == pytest.approx(100 * (5 / 6 + 1) / 2)
    assert found["rouge2"] == pytest.approx(100 * (3 / 5 + 1) / 2)
    assert found["exact_match"] == 0.5


def test_without_sacrebleu_a_warning_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sacrebleu", None)
    with pytest.warns(XLNetWarning, match=r"\[seq2seq\] extra"):
        assert "bleu" not in text_metrics(["a"], ["a"])


def test_the_commands_read_a_table_or_two_files(tmp_path, capsys):
    writer().save(folder := tmp_path / "model")
    sources, table = [TEXTS[0], "with\ta tab", TEXTS[4]], tmp_path / "pairs.jsonl"
    written = [each.text for each in writer().seq2seq(sources)]
    targets = [*written[:2], "Another text."]
    rows = [{"target": b, "source": a} for a, b in zip(sources, targets, strict=True)]
    table.write_text("\n".join(map(json.dumps, rows)))
    for name, lines in ("in", sources), ("out", targets):
        (tmp_path / name).write_text("\n".join(lines))

    def printed(*words):
        assert main([words[0], str(folder), *map(str, words[1:]), "--json"]) == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    expected = [text_metrics(targets, written) | {"count": 3}]
    assert printed("evaluate", table, "--errors", tmp_path / "wrong.jsonl") == expected
    assert printed("evaluate", tmp_path / "in", "--targets", tmp_path / "out") == expected
    assert json.loads((tmp_path / "wrong.jsonl").read_text())["predicted"] == written[2]
    for file in table, tmp_path / "in":
        assert [row["text"] for row in printed("seq2seq", "--input", file)] == written
    (found,) = printed("seq2seq", sources[0], "--template", TEMPLATE)
    assert found["text"] == writer().seq2seq([(sources[0], TEMPLATE)])[0].text
    with pytest.raises(XLNetError, match="targets has no effect"):
        model("language").evaluate(tmp_path / "in", targets=tmp_path / "out")


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 2}, "newer"), ({"window": "8"}, "needs window")]
)
def test_a_record_that_cannot_be_followed_stops_the_load(tmp_path, change, message):
    writer().save(tmp_path / "model")
    values = json.loads((path := tmp_path / "model/config.json").read_text())
    values["xlnet_ref_seq2seq"] |= change
    path.write_text(json.dumps(values))
    with pytest.raises(XLNetError, match=message):
        load(tmp_path / "model")
