"""The cache for any order, sampled fillings, spans, and decoding many prompts together."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlnet_onnx
from tests.models import random_checkpoint, random_model
from tests.tasks.helpers import LONG, TEXTS, model, softmax, spy
from xlnet_ref import Model, XLNetError, permutation_masks
from xlnet_ref.decoding.decoder import KEPT_TOKENS
from xlnet_ref.tasks.filler import Filler
from xlnet_ref.tasks.generate import GenerateOptions, generate_each


@pytest.fixture(scope="module", params=["numpy", "onnx"])
def either(request, tmp_path_factory):
    if request.param == "numpy":
        return model("language"), 1e-10
    folder = tmp_path_factory.mktemp("any_order")
    random_model("language", text=True, dtype="float32").save(folder / "model")
    xlnet_onnx.export(folder / "model", folder / "bundle")
    return xlnet_onnx.load(folder / "bundle", threads=1), 1e-4


@given(data=st.data())
def test_the_cache_gives_the_logits_of_the_whole_pass(either, data):
    lm, tolerance = either
    backend, length = lm._backend, data.draw(st.integers(1, 12))
    assert backend.keeps_positions
    order = data.draw(st.lists(st.integers(0, length - 1), min_size=1, unique=True))
    ids = list(range(20, 20 + length))
    # Too many beams for the cache make the second one read the whole text again at each step.
    cached, plain = (Filler(backend, [ids], [order], beams, 99) for beams in (3, KEPT_TOKENS + 1))
    for turn in range(len(order)):
        (expected,), (found,) = plain.next_logits(), cached.next_logits()
        np.testing.assert_allclose(found, expected, atol=tolerance)
        parents = st.lists(st.integers(0, len(found) - 1), min_size=1, max_size=3)
        parent_B = np.array(data.draw(parents))
        for filler in (cached, plain):
            filler.advance(parent_B, 50 + 3 * turn + np.arange(len(parent_B)))


def test_fill_reads_its_context_once(monkeypatch):
    lm = model("language")
    seen = spy(lm, monkeypatch)
    lm.fill("The <mask> is <mask> object of a <mask> kind")
    assert [segment.token_BT.shape for segment, _ in seen[1:]] == [(1, 10), (1, 10)]  # 5 beams


def joint(lm, ids, order):
    masks = permutation_masks([*(n for n in range(len(ids)) if n not in order), *order], order)
    out = lm([ids], perm_mask=masks.perm_mask, target_mapping=masks.target_mapping)
    return softmax(out.logits[0])[range(len(order)), np.array(ids)[sorted(order)]]


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_samples_follow_the_exact_joint_distribution(order):
    checkpoint = random_checkpoint("language", text=True)
    words, bias = [30, 41, 52], checkpoint.tensors["lm_loss.bias"]
    bias[:] = -100
    bias[words] = 0
    checkpoint.tensors["transformer.word_embedding.weight"][words] *= 2
    lm, exact = Model(checkpoint), {}
    middle = lm.tokenizer.ids("is")
    places = [0, len(middle) + 1]
    for a, b in product(words, repeat=2):
        exact[a, b] = joint(lm, [a, *middle, b], [places[n] for n in order]).prod()
    drawn = [
        filling
        for seed in range(4)
        for filling in lm.fill("<mask> is <mask>", samples=1000, seed=seed, order=order)[0]
    ]
    assert all(f.score == pytest.approx(exact[f.token_ids]) for f in drawn[:50])
    counts = Counter(filling.token_ids for filling in drawn)

    def chi_squared(p):
        return sum((counts[pair] - 4000 * p[pair]) ** 2 / (4000 * p[pair]) for pair in p)

    table = np.reshape(list(exact.values()), (3, 3))
    independent = dict(zip(exact, np.outer(table.sum(1), table.sum(0)).ravel(), strict=True))
    # 26.1 is passed by one sample in a thousand. Blanks drawn apart from each other would fail.
    assert chi_squared(exact) < 26.1 < chi_squared(independent)


def test_sampling_options_and_seeds():
    lm, text = model("language"), "The <mask> is <mask>"
    (best,) = lm.fill(text.removesuffix(" is <mask>"), top_k=3)
    (limited,) = lm.fill(text.removesuffix(" is <mask>"), top_k=3, samples=200, seed=0)
    assert {f.token_ids for f in limited} == {f.token_ids for f in best}
    assert lm.fill(["<mask>", text], seed=1)[1] == lm.fill(text, temperature=1.0, seed=1)[0]
    assert lm.fill(text, top_p=1e-6) == lm.fill(text, temperature=0) != lm.fill(text, seed=1)
    orders = [lm.fill(text, order=order) for order in ([0, 1], [1, 0])]
    shuffled = [lm.fill(text, order="random", seed=seed) for seed in range(6)]
    assert all(each in orders for each in shuffled) and all(each in shuffled for each in orders)
    many = "<mask> a <mask> is <mask> <mask>"
    unseeded, *seeded = (lm.fill(many, order="random", seed=seed) for seed in (None, 0, 1))
    assert unseeded == seeded[0] != seeded[1]
    with pytest.raises(XLNetError, match="there are 2 blanks"):
        lm.fill(text, order=[0, 2, 1])


def test_a_long_text_is_read_around_each_blank():
    lm = model("language")
    ((filling, *_),) = lm.fill(f"<mask> {LONG} <mask>", window=22)
    ids = [filling.token_ids[0], *lm.tokenizer.ids(LONG), filling.token_ids[1]]
    assert filling.score == pytest.approx(
        (joint(lm, ids[:20], [0]) * joint(lm, ids[-20:], [19]))[0]
    )


def test_spans_are_scored_given_the_rest():
    lm, text = model("language"), "The object is a class"
    ids, places = lm.tokenizer.spans(text)
    targets = [n for n, (start, _) in enumerate(places) if 4 <= start < 10 or start >= 16]
    found, whole = lm.score([text, "No."], spans=[[(4, 10), (16, 21)], [(0, 3)]])
    assert lm.tokenizer.decode(found.token_ids) == "object class"
    assert found.log_probabilities == pytest.approx(np.log(joint(lm, ids, targets)))
    assert whole.log_likelihood == pytest.approx(lm.score("No.")[0].log_likelihood)
    by_token = lm.score([ids], spans=[[(n, n + 1) for n in targets]])
    assert by_token[0].log_likelihood == pytest.approx(found.log_likelihood)
    for spans in [[(3, 99)]], [[(5, 5)]], [[(0, 1)], [(0, 1)]]:
        with pytest.raises(XLNetError, match="spans"):
            lm.score([text], spans=spans)


@pytest.mark.parametrize("options", [{}, {"seed": 3, "reread": 4}, {"window": 16, "reread": 1}])
def test_each_prompt_gets_the_tokens_that_it_would_get_alone(either, options):
    lm, options = either[0], options | {"max_new_tokens": 20}
    options["stop"] = [lm.generate(TEXTS[0], **options, stop=[]).token_ids[3]]
    together = lm.generate_many(TEXTS, **options)
    assert together == [lm.generate(text, **options) for text in TEXTS]
    assert len({len(result.token_ids) for result in together}) > 1


@pytest.mark.parametrize("settings", [{"mem_len": 6}, {"attn_type": "uni", "same_length": True}])
def test_padding_changes_no_limit_on_memory(settings):
    lm = model("language", **settings)
    options = {"max_new_tokens": 12, "seed": 0}
    assert lm.generate_many(TEXTS, **options) == [lm.generate(text, **options) for text in TEXTS]


def test_rows_leave_as_they_stop(monkeypatch):
    lm = model("language")
    seen, limits = spy(lm, monkeypatch), [4, 1, 9]

    def is_wanted(index, written):
        return written < limits[index] and (index < 2 or len(seen) < 2)

    found = generate_each(lm._backend, ["a", "b", "c"], GenerateOptions(), is_wanted)
    assert [(n, len(result.token_ids)) for n, result in found] == [(1, 1), (2, 2), (0, 4)]
    assert [len(segment.token_BT) for segment, _ in seen] == [3, 2, 1, 1]


def test_a_repetition_penalty_shrinks_the_logits_of_seen_tokens():
    lm, prompt = model("language"), [30, 31, 32]
    assert len(set(lm.generate(prompt, stop=[]).token_ids)) < 20
    tokens = prompt + lm.generate(prompt, stop=[], repetition_penalty=1e6).token_ids
    assert len(set(tokens)) == len(tokens) == 35


def test_a_model_without_a_tokenizer_works_on_ids():
    lm, ids = random_model("language"), [5, 9, 2, 30]
    (found,) = lm.score(np.array([ids]))
    assert found.log_probabilities == pytest.approx(np.log(joint(lm, ids, [0, 1, 2, 3])))
    (token,) = lm.generate(ids, max_new_tokens=1).token_ids
    assert token == np.argmax([joint(lm, [*ids, n], [4]) for n in range(40)])
    with pytest.raises(XLNetError, match="holds 40"):
        lm.generate([40])
    with pytest.raises(XLNetError, match="no tokenizer"):
        lm.score(["text"])


def test_bert_fills_but_neither_scores_nor_generates():
    bert = model("language", model_type="bert")
    ids = bert.tokenizer.encode("The a is")
    ids[place := 1 + len(bert.tokenizer.ids("The"))] = bert.tokenizer.mask_id
    p = softmax(bert([ids]).logits[0, place])
    for mark in "<mask>", "[MASK]":
        ((best, *_),) = bert.fill(f"The {mark} is")
        assert best.score == pytest.approx(p[best.token_ids[0]])
    for task in bert.score, bert.generate:
        with pytest.raises(XLNetError, match="masked language model"):
            task("The")


@pytest.mark.parametrize(
    "settings", [{}, {"objective": "ar"}, {"objective": "mlm"}, {"model_type": "bert"}]
)
@pytest.mark.parametrize("blanks", ["<mask>", "<mask> <mask>", "<mask> of <mask>"])
def test_texts_that_are_filled_together_get_what_they_would_alone(monkeypatch, settings, blanks):
    lm = random_model("language", text=True, **settings)
    texts = [f"{start} {blanks}" for start in ("", "a", "the name is", "it")] + ["", "a <mask>"]
    if settings == {"objective": "ar"}:
        texts = [text.replace(" of ", " <mask> ") for text in texts]
    else:
        texts[1] += " is bound"
    alone, seen = [lm.fill([text])[0] for text in texts], spy(lm, monkeypatch)
    for found, expected in zip(lm.fill(texts), alone, strict=True):
        assert [x.text for x in found] == [x.text for x in expected]
        assert [x.score for x in found] == pytest.approx([x.score for x in expected], 1e-9, 0)
    assert len(seen[0][0].token_BT) >= 4
