"""Words that are banned or asked for, ids in place of text, and a folder's saved settings."""

import json
from dataclasses import replace

import numpy as np
import pytest

import xlnet_ref
from tests.models import random_checkpoint, random_model
from tests.tasks.helpers import LONG, bert, model
from xlnet_ref import Model, XLNetError
from xlnet_ref.tasks.generate_options import GenerateOptions, with_saved


def test_a_bad_word_is_text_a_special_token_or_ids():
    lm = model("language")
    ids, options = lm.tokenizer.ids("class object"), {"max_new_tokens": 1}
    for word, prompt, banned in [
        ("class object", ids[:-1], ids[-1]),
        (ids, ids[:-1], ids[-1]),
        ("<eod>", [30], lm.tokenizer.eod_id),
        (np.int64(40), [30], 40),
    ]:
        checkpoint = random_checkpoint("language", text=True)
        checkpoint.tensors["lm_loss.bias"][banned] = 99
        eager = Model(checkpoint)
        assert eager.generate(prompt, **options).token_ids == [banned]
        assert eager.generate(prompt, bad_words=[word], **options).token_ids != [banned]


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("generate", {"bad_words": [" "]}, "`bad_words` has an empty entry"),
        ("generate", {"bad_words": ["😀"]}, "cannot spell '😀'"),
        ("generate", {"bad_words": [10**6]}, "out of range"),
        ("fill", {"candidates": ["class object"]}, "a blank takes one"),
        ("fill", {"candidates": [[30, 31]]}, "has 2 tokens"),
        ("fill", {"candidates": []}, "`candidates` is empty"),
    ],
)
def test_a_word_that_cannot_serve_is_named(task, options, message):
    with pytest.raises(XLNetError, match=message):
        getattr(model("language"), task)("a <mask>", **options)


@pytest.mark.parametrize("lm", [model, bert])
def test_candidates_keep_their_probabilities_and_ids_serve_as_text(lm):
    lm = lm("language")
    the, is_ = map(lm.tokenizer.ids, ["the", "is"])
    (every,) = lm.fill("the <mask> is", top_k=1000)
    expected = [x for x in every if list(x.token_ids) in (the, is_)]
    (found,) = lm.fill("the <mask> is", candidates=["the", *is_])
    assert found == expected and len(found) == 2
    assert lm.fill([[*the, None, *is_], []], candidates=["the", "is"]) == [expected, []]
    with pytest.raises(XLNetError, match=r"no blank\. Write None"):
        lm.fill([the])


@pytest.mark.parametrize("blanks", [1, 2])
@pytest.mark.parametrize("settings", [{"objective": "ar"}, {"attn_type": "uni"}])
def test_a_causal_model_without_a_tokenizer_names_its_best_next_items(settings, blanks):
    lm, session = random_model(vocab_size=5, **settings), [4, 1, 3]
    (found,) = lm.fill([[*session, *[None] * blanks]], top_k=25)
    scores = lm.score([[*session, *each.token_ids] for each in found])
    expected = [np.exp(sum(each.log_probabilities[3:])) for each in scores]
    assert [each.score for each in found] == pytest.approx(expected) == sorted(expected)[::-1]
    assert (len(found), found[0].text, found[0].tokens) == (5**blanks, "", ())
    for ids, order in ([None, 1], [0]), ([1, None, None], [1, 0]):
        with pytest.raises(XLNetError, match="Put the blanks last"):
            lm.fill([ids], order=order)


@pytest.mark.parametrize("options", [{}, {"window": 16, "pooling": "none"}, {"max_length": 9}])
def test_ids_are_embedded_as_their_text(options):
    for lm in model("language"), bert("language"):
        texts = ["the class", "", LONG]
        found = lm.embed([lm.tokenizer.ids(text) for text in texts], **options)
        for ours, expected in zip(found, lm.embed(texts, **options), strict=True):
            np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("model_type", ["xlnet", "bert"])
def test_without_a_tokenizer_ids_are_embedded_as_they_are(model_type):
    lm, rows = random_model("bare", model_type=model_type, text=False), [[4, 5], [6, 7, 8, 9]]
    states = [lm([row]).last_hidden_state[0] for row in rows]
    np.testing.assert_allclose(lm.embed(rows), [x.mean(axis=0) for x in states], atol=1e-10)
    np.testing.assert_allclose(lm.embed(rows, pooling="none")[0], states[0], atol=1e-10)


@pytest.fixture
def saved(tmp_path):
    random_model(vocab_size=9, extra={"eos_token_id": 2}).save(tmp_path)

    def load(**settings):
        (tmp_path / "generation_config.json").write_text(json.dumps(settings))
        return xlnet_ref.load(tmp_path)

    return load


def test_saved_settings_are_defaults_that_an_option_overrides(saved):
    beams = {"num_beams": 3, "length_penalty": 2.0, "no_repeat_ngram_size": 2, "min_new_tokens": 4}
    backend = saved(**beams, bad_words_ids=[[2], [5], [2, 6]])._backend
    usual = {"max_new_tokens": 32, "repetition_penalty": 1, "bad_words": [[5], [2, 6]]}
    assert with_saved(backend, GenerateOptions()).given() == beams | usual
    plain = {"num_beams": 1, "length_penalty": 1, "no_repeat_ngram_size": 0, "min_new_tokens": 0}
    assert with_saved(backend, GenerateOptions(**plain)).given() == plain | usual
    assert with_saved(backend, GenerateOptions(top_p=0.5)).num_beams == 1
    assert with_saved(backend, GenerateOptions(temperature=0)).num_beams == 3


@pytest.mark.parametrize(("given", "top_k"), [({}, 50), ({"top_k": 0}, None), ({"top_k": 3}, 3)])
def test_saved_sampling_has_the_top_k_of_transformers(saved, given, top_k):
    assert with_saved(saved(do_sample=True, **given)._backend, GenerateOptions()).top_k == top_k


def test_a_saved_search_that_we_lack_is_refused(saved):
    for other in {"do_sample": True}, {"num_beam_groups": 2}:
        with pytest.raises(XLNetError, match=r"saved with num_beam.*ignore_generation_config"):
            saved(num_beams=4, **other).generate([1])
    assert saved(num_beams=4, do_sample=True).generate([1], temperature=0).token_ids
    # Bundles used to store num_beams without its length_penalty.
    backend = saved()._backend
    backend.config = replace(backend.config, extra={"xlnet_ref_generation": {"num_beams": 4}})
    with pytest.raises(XLNetError, match="saved with num_beams=4"):
        with_saved(backend, GenerateOptions())


@pytest.mark.peers
@pytest.mark.parametrize("early_stopping", [False, True, "never"])
@pytest.mark.parametrize("beams", [1, 3])
def test_saved_settings_give_the_tokens_of_transformers(saved, tmp_path, beams, early_stopping):
    import torch
    import transformers

    settings = {"num_beams": beams, "min_new_tokens": 2, "max_new_tokens": 9, "eos_token_id": 2}
    settings |= {"early_stopping": early_stopping, "length_penalty": 1.5} if beams > 1 else {}
    ours = saved(**settings, bad_words_ids=[[2], [5], [3, 3], [7, 7]])
    theirs = transformers.XLNetLMHeadModel.from_pretrained(tmp_path, dtype=torch.float32)
    for prompt in np.random.default_rng(0).integers(3, 9, (20, 3)).tolist():
        expected = theirs.generate(torch.tensor([prompt]))[0, 3:].tolist()
        assert ours.generate(prompt).token_ids == expected


def test_a_saved_max_length_yields_only_to_max_new_tokens(saved):
    assert len(saved(max_length=50).generate([1], max_new_tokens=2, stop=[]).token_ids) == 2
    assert len(saved(max_length=50, max_new_tokens=3).generate([1], stop=[]).token_ids) == 3
    with pytest.raises(XLNetError, match="saved with max_length=50"):
        saved(max_length=50).generate([1])


def test_a_stop_token_is_one_of_the_vocabulary(saved):
    assert saved().generate([1], stop=range(9)).stopped
    for token in -1, 9:
        with pytest.raises(XLNetError, match="stop is"):
            saved().generate([1], stop=[token])


@pytest.mark.parametrize("settings", [{"objective": "ar"}, {"attn_type": "uni"}])
def test_a_saved_causal_model_takes_no_order_span_or_inner_blank(tmp_path, settings):
    random_model(**settings).save(tmp_path)
    lm = xlnet_ref.load(tmp_path)
    for options in {"order": "random"}, {"order": [1, 0]}, {"spans": [[(0, 1)]]}:
        with pytest.raises(XLNetError, match="only from left to right"):
            lm.score([[5, 6]], **options)
    with pytest.raises(XLNetError, match="only from left to right"):
        lm.fill([[None, 6]])


def test_a_saved_masked_model_fills_as_before(tmp_path):
    (lm := random_model(text=True, objective="mlm")).save(tmp_path)
    found = xlnet_ref.load(tmp_path, dtype="float64").fill("a <mask> of <mask>")
    expected = lm.fill("a <mask> of <mask>")
    assert [x.score for x in found[0]] == pytest.approx([x.score for x in expected[0]], 1e-4, 0)
