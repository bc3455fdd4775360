"""Beam search, against greedy and exhaustive search."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models import random_model
from tests.tasks.helpers import model
from xlnet_ref import XLNetError
from xlnet_ref.decoding.beams import BeamOptions, Goal, beam_search
from xlnet_ref.decoding.constraints import Constraints, banned_by_ngrams
from xlnet_ref.spec.losses import log_softmax

WORDS, END = 4, 0
seeds = st.lists(st.integers(0, 999), min_size=1, max_size=3)
penalties = st.sampled_from([-1.0, 0.0, 0.6, 1.0, 2.0])


def log_p(prefix):
    return log_softmax(np.random.default_rng([len(prefix), *prefix]).normal(0, 1.5, WORDS))


class Table:
    """A model whose next token follows from its text's seed and all that has been written."""

    def __init__(self, seeds):
        self.rows = [[seed] for seed in seeds]

    def next_logits(self):
        logits = np.array([log_p(row) + 3 for row in self.rows])
        return iter(np.split(logits, range(3, len(logits), 3)))  # a block may part a text's beams

    def advance(self, parents, tokens):
        self.rows = [[*self.rows[n], token] for n, token in zip(parents, tokens, strict=True)]


def search(seeds, limit, size=0, **options):
    def adjust(_, tokens, values):
        values[banned_by_ngrams(tokens, size)] = -np.inf

    constraints = Constraints(lambda _: np.ones(WORDS, bool), adjust)
    goal = Goal(limit + np.arange(len(seeds)), lambda new: new[:, -1] == END, constraints)
    return [best for best, *_ in beam_search(Table(seeds), goal, BeamOptions(**options))]


def every_text(limit, size=0):
    for length in range(1, limit + 1):
        for text in product(range(WORDS), repeat=length):
            runs = [text[n : n + size] for n in range(length - size + 1)] if size else []
            is_whole = END not in text[:-1] and (text[-1] == END or length == limit)
            if is_whole and len(set(runs)) == len(runs):
                yield list(text)


@given(seeds, st.integers(1, 8), penalties)
def test_a_beam_of_one_is_greedy(seeds, limit, penalty):
    for n, found in enumerate(search(seeds, limit, num_beams=1, length_penalty=penalty)):
        text = []
        while len(text) < limit + n and END not in text:
            text.append(int(log_p([seeds[n], *text]).argmax()))
        assert found.tokens == text


@given(seeds, st.integers(1, 2), penalties, st.integers(0, 2))
def test_a_wide_beam_is_exhaustive(seeds, limit, penalty, size):
    for n, found in enumerate(search(seeds, limit, size, num_beams=256, length_penalty=penalty)):

        def score(text, seed=seeds[n]):
            total = sum(log_p([seed, *text[:at]])[token] for at, token in enumerate(text))
            return total / len(text) ** penalty

        best = max(every_text(limit + n, size), key=score)
        assert (found.tokens, found.score) == (best, pytest.approx(score(best)))


@pytest.mark.parametrize("penalty", [0, 1, 2])
def test_generate_with_a_wide_beam_finds_the_text_that_score_ranks_first(penalty):
    writer, prompts = random_model(vocab_size=WORDS, objective="ar"), [[1, 2, 3], [2], [3, 3]]
    options = {"num_beams": 64, "max_new_tokens": 3, "stop": [END], "length_penalty": penalty}
    texts = list(every_text(3))
    for prompt, found in zip(prompts, writer.generate_many(prompts, **options), strict=True):
        scores = writer.score([prompt + text for text in texts])
        own = [each.log_probabilities[len(prompt) :] for each in scores]
        assert found.token_ids == texts[np.argmax([sum(x) / len(x) ** penalty for x in own])]


@pytest.mark.parametrize("beams", [1, 3])
def test_generate_repeats_no_run_and_ends_when_none_is_left(beams):
    writer, options = random_model(vocab_size=3), {"num_beams": beams, "max_new_tokens": 20}
    text = [0, 1, *writer.generate([0, 1], no_repeat_ngram_size=2, **options).token_ids]
    pairs = [tuple(text[n : n + 2]) for n in range(len(text) - 1)]
    assert len(set(pairs)) == len(pairs) and {(text[-1], n) for n in range(3)} <= set(pairs)


def test_beams_stop_at_a_string_and_stream_their_text():
    writer, parts = model("language"), []
    options = {"num_beams": 3, "max_new_tokens": 8, "length_penalty": -3}
    whole = writer.generate("The", stop=[], **options).text
    stop = whole.split()[-1]
    found = writer.generate("The", stop=[stop], stream=parts.append, **options)
    assert found.stopped and stop not in found.text and "".join(parts) == found.text
    assert stop in writer.tokenizer.decode(found.token_ids)


def test_beams_that_would_not_fit_in_memory_are_refused():
    writer = random_model(d_model=64, n_layer=4)
    with pytest.raises(XLNetError, match="4,096 beams of 2,001 tokens"):
        writer.generate([1], num_beams=4096, max_new_tokens=2000)


def test_beams_do_not_sample():
    with pytest.raises(XLNetError, match=r"does not sample\. Leave out `num_beams`, or `top_p`"):
        model("language").generate("The", num_beams=2, top_p=0.9)


@pytest.mark.peers
@given(st.integers(0, 99), st.integers(2, 5), penalties, st.sampled_from([0, 2]))
def test_beams_give_the_tokens_of_transformers(tmp_path_factory, seed, beams, penalty, size):
    import torch
    import transformers

    ours, folder = random_model(seed=seed, vocab_size=12), tmp_path_factory.mktemp("beams") / "lm"
    ours.save(folder)
    theirs = transformers.XLNetLMHeadModel.from_pretrained(folder, dtype=torch.float32)
    options = {"num_beams": beams, "length_penalty": penalty, "no_repeat_ngram_size": size}
    options |= {"max_new_tokens": 6, "repetition_penalty": 1.2}
    expected = theirs.generate(torch.tensor([[7, 3, 9]]), eos_token_id=2, **options)
    found = ours.generate([7, 3, 9], stop=[2], **options)
    assert found.token_ids == expected[0, 3:].tolist()


@pytest.mark.parametrize("beams", [1, 2])
def test_a_stop_string_is_found_however_it_is_spelled(monkeypatch, beams):
    writer = model("language")
    pieces = [writer.tokenizer.piece(n) for n in range(len(writer.tokenizer))]
    letters, head = map(pieces.index, "astatementxyz"), writer._backend.head

    def spelling(*states):
        return (head(*states)[0] + 99 * (np.arange(len(pieces)) == next(letters)),)

    monkeypatch.setattr(writer._backend, "head", spelling)
    found = writer.generate("The", stop=["statement"], num_beams=beams, max_new_tokens=12)
    assert (found.text, len(found.token_ids), found.stopped) == ("a", 10, True)


def test_texts_may_have_unlike_numbers_of_beams():
    """The second text has one token to choose from at each step, and so one beam."""

    def adjust(text, _, values):
        values[[0, 1, 3] * text] = -np.inf

    constraints = Constraints(lambda _: np.ones(WORDS, bool), adjust)
    goal = Goal(np.array([3, 3]), lambda new: new[:, -1] == END, constraints)
    wide, narrow = beam_search(Table([5, 6]), goal, BeamOptions(num_beams=3))
    assert (wide[0], len(wide)) == (search([5], 3, num_beams=3)[0], 3)
    assert [each.tokens for each in narrow] == [[2, 2, 2]]
