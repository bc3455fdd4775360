"""Every decoding option, against loops that do one thing at a time on paper.py."""

from copy import copy
from functools import cache
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import generators, random_checkpoint, random_model
from tests.spec.on_paper import theta_of
from xlnet_ref import Model, paper
from xlnet_ref.decoding.sampling import Sampling

WORDS = 9  # so few that tokens repeat
words = st.integers(0, WORDS - 1)
thrice = settings(max_examples=3 * settings().max_examples)


@cache
def writer(objective, mem_len):
    lm = random_model(vocab_size=WORDS, objective=objective, mem_len=mem_len)
    return lm, theta_of(lm)[0]


class Reader:
    """One text. It reads its last tokens again at each step, and the others from memory."""

    def __init__(self, lm, theta, prompt, window, reread):
        self.theta, self.causal = theta, lm.config.objective == "ar"
        self.bound, self.reread, self.memory = lm.config.mem_len or window, reread, []
        count = max(1, -(-len(prompt) // (window - 1)))
        cuts = [len(prompt) * n // count for n in range(count)]
        for start, stop in pairwise(cuts):
            self.read(prompt[start:stop], stop - start, self.bound)
        self.take(prompt[cuts[-1] :])

    def read(self, tokens, kept, bound):
        n = len(tokens)
        sees = paper.Sees(
            h={i: set(range(i + 1 if self.causal else n)) for i in range(n)}, g={n: set(range(n))}
        )
        h, g, _ = paper.two_streams(self.theta, [*tokens, 0], [0] * (n + 1), sees, self.memory)
        states = [{i: x[i] for i in range(kept)} for x in h]
        self.memory = paper.remember(self.memory, states, bound) if bound > 0 else []
        return self.theta.e @ g[n] + self.theta.bias

    def take(self, tokens):
        again = min(self.reread - 1, len(tokens))
        self.logits = self.read(tokens, len(tokens) - again, self.bound - again - 1)
        self.unread = tokens[len(tokens) - again :]

    def after(self, token):
        other = copy(self)
        other.take([*self.unread, token])
        return other


def constrained(values, prompt, new, options):
    text, penalty, size = (
        prompt + new,
        options["repetition_penalty"],
        options["no_repeat_ngram_size"],
    )
    runs = {tuple(text[n : n + size]) for n in range(len(text) - size + 1)}
    values = list(values)
    for token, value in enumerate(values):
        if token in text:
            values[token] = value / penalty if value > 0 else value * penalty
        if size and tuple([*text, token][-size:]) in runs:
            values[token] = -np.inf
        if any([*text, token][-len(word) :] == word for word in options["bad_words"]):
            values[token] = -np.inf
        if token in options["stop"] and len(new) < options["min_new_tokens"]:
            values[token] = -np.inf
    return np.array(values)


def drawn(logits, rng, temperature=None, top_k=None, top_p=None):
    if temperature == 0:
        return int(np.argmax(logits))
    p = np.exp((logits - logits.max()) / (temperature or 1))
    p[np.argsort(-p)[top_k or len(p) :]] = 0
    p, reached = p / p.sum(), 0
    for token in np.argsort(-p):
        reached, p[token] = reached + p[token], p[token] * (reached < (top_p or 2))
    return int(rng.choice(len(p), p=p / p.sum()))


writers = st.builds(writer, st.sampled_from(["plm", "ar"]), st.sampled_from([None, 3, 7]))
prompts = st.lists(st.lists(words, max_size=20), min_size=1, max_size=3)
shared = st.fixed_dictionaries(
    {
        "window": st.sampled_from([8, 9, 512]),
        "reread": st.integers(1, 4),
        "repetition_penalty": st.sampled_from([1, 1, 0.5, 1.5, 4]),
        "no_repeat_ngram_size": st.sampled_from([0, 0, 1, 2, 3]),
        "max_new_tokens": st.integers(1, 8),
        "min_new_tokens": st.integers(0, 4),
        "bad_words": st.lists(st.lists(words, min_size=1, max_size=3), max_size=4),
        "stop": st.lists(words, max_size=4),
    }
)
sampling = st.fixed_dictionaries(
    {},
    optional={
        "temperature": st.sampled_from([0, 0.5, 3]),
        "top_k": st.integers(1, WORDS + 1),
        "top_p": st.sampled_from([0.3, 0.8, 1]),
    },
)


@thrice
@given(writers, prompts, shared, sampling, st.integers(0, 99))
def test_generate_is_a_plain_loop(writer, prompts, options, sampling, seed):
    results = writer[0].generate_many(prompts, **options, **sampling, seed=seed)
    for prompt, found in zip(prompts, results, strict=True):
        reader = Reader(*writer, prompt, options["window"], options["reread"])
        new, rng = [], np.random.default_rng(seed)
        while len(new) < options["max_new_tokens"] and not set(new) & set(options["stop"]):
            logits = constrained(reader.logits, prompt, new, options)
            if logits.max() == -np.inf:
                break
            new.append(drawn(logits, rng, **sampling))
            reader = reader.after(new[-1])
        assert (found.token_ids, found.stopped) == (new, bool(set(new) & set(options["stop"])))


def searched(reader, prompt, options, width, power, early_stopping=False):
    """Beams as transformers keeps them: a text that ends counts if it is among the best."""
    beams, finished = [(0.0, [], reader)], []
    for length in range(1, options["max_new_tokens"] + 1):
        offers = [
            (total + log_p, [*new, token], reader)
            for total, new, reader in beams
            for token, log_p in enumerate(
                constrained(paper.log_softmax(reader.logits), prompt, new, options)
            )
            if log_p > -np.inf
        ]
        if not offers and not finished:
            return beams[0][1]
        beams = []
        for place, (total, new, reader) in enumerate(
            sorted(offers, key=lambda offer: -offer[0])[: 2 * width]
        ):
            if new[-1] in options["stop"] or length == options["max_new_tokens"]:
                finished += [(total / length**power, new)] * (place < width)
            elif len(beams) < width:
                beams.append((total, new, reader.after(new[-1])))
        finished = sorted(finished, reverse=True)[:width]
        longest = options["max_new_tokens"] if early_stopping == "never" and power > 0 else length
        if not beams:
            break
        is_hopeless = finished and beams[0][0] / longest**power <= finished[-1][0]
        if len(finished) == width and (early_stopping is True or is_hopeless):
            break
    return finished[0][1]


@thrice
@given(writers, prompts, shared, st.integers(2, 4), st.sampled_from([-1, 0, 1, 2]))
def test_beam_search_is_a_plain_loop(writer, prompts, options, width, power):
    results = writer[0].generate_many(prompts, **options, num_beams=width, length_penalty=power)
    for prompt, found in zip(prompts, results, strict=True):
        reader = Reader(*writer, prompt, options["window"], options["reread"])
        assert found.token_ids == searched(reader, prompt, options, width, power)


@pytest.mark.parametrize("power", [-1, 0.5, 2])
def test_a_saved_rule_for_stopping_early_is_followed(monkeypatch, power):
    lm, theta = writer("plm", None)
    options = {"repetition_penalty": 1, "no_repeat_ngram_size": 0, "bad_words": []}
    options |= {"min_new_tokens": 0, "max_new_tokens": 7, "stop": [0, 1, 2, 3]}
    prompts, found = [[n, n * n % WORDS] for n in range(WORDS)], []
    for rule in False, True, "never":
        monkeypatch.setitem(lm._backend.config.extra, "early_stopping", rule)
        results = lm.generate_many(prompts, **options, num_beams=2, length_penalty=power)
        found.append([each.token_ids for each in results])
        readers = ((Reader(lm, theta, prompt, 512, 2), prompt) for prompt in prompts)
        assert found[-1] == [searched(*each, options, 2, power, rule) for each in readers]
    assert power < 2 or found[1] != found[0] != found[2]


@cache
def filler():
    lm = Model(random_checkpoint(text=True))
    tokenizer = lm.tokenizer
    whole = [n for n in range(len(tokenizer)) if tokenizer.ids(tokenizer.decode([n])) == [n]]
    return lm, theta_of(lm)[0], [n for n in whole if tokenizer.piece(n)[1:].isalpha()]


def blank_log_p(theta, text, turns, turn, window):
    """The window's blanks are predicted in their turns. Those that were filled before it was
    opened are context.
    """
    opened, inside = window
    blanks = [place - inside.start for place in turns[opened:] if place in inside]
    context = [i for i in range(len(inside)) if i not in blanks]
    sees = paper.sees_as_released(context + blanks, len(context))
    _, g, _ = paper.two_streams(theta, [text[i] for i in inside], [0] * len(inside), sees, [])
    return paper.predict(theta, g[turns[turn] - inside.start])[0]


def windows_around(turns, length, room):
    """A window serves until a blank comes within a quarter of it from a cut."""
    window = 0, range(0)
    for turn, blank in enumerate(turns):
        if any(i not in window[1] for i in range(length) if abs(i - blank) <= room // 4):
            start = max(0, min(blank - room // 2, length - room))
            window = turn, range(start, min(start + room, length))
        yield window


@pytest.mark.parametrize("keeps_positions", [True, False], ids=["cached", "read again"])
@given(generators, st.sampled_from([10, 13, 512]), st.sampled_from([1, 6]), st.booleans())
def test_fill_is_a_plain_loop(monkeypatch, keeps_positions, rng, window, count, samples):
    lm, theta, words = filler()
    monkeypatch.setattr(lm._backend, "keeps_positions", keeps_positions)
    tokenizer, text = lm.tokenizer, rng.choice(words, rng.integers(4, 16)).tolist()
    turns = rng.permutation(len(text))[: rng.integers(1, 5)].tolist()
    shown = " ".join("<mask>" if i in turns else tokenizer.decode([n]) for i, n in enumerate(text))
    asked = {"samples": count, "seed": 5, "top_p": 0.9} if samples else {"top_k": count}
    order = [sorted(turns).index(place) for place in turns]
    (found,) = lm.fill(shown, window=window, order=order, **asked)

    beams, rng = [(0.0, text)] * (count if samples else 1), np.random.default_rng(5)
    for turn, around in enumerate(windows_around(turns, len(text), window - 2)):
        blank, offers = turns[turn], []
        barred = tokenizer.special_ids | (set() if blank + 1 in turns else tokenizer.space_ids)
        allowed = [n for n in range(len(tokenizer)) if n not in barred]
        for total, text in beams:
            log_p = blank_log_p(theta, text, turns, turn, around)
            tried = [allowed[drawn(log_p[allowed], rng, top_p=0.9)]] if samples else allowed
            offers += [(total + log_p[n], [*text[:blank], n, *text[blank + 1 :]]) for n in tried]
        beams = offers if samples else sorted(offers, reverse=True)[: max(count, 5)]
    expected = [(tuple(text[i] for i in sorted(turns)), np.exp(total)) for total, text in beams]
    assert [f.token_ids for f in found] == [ids for ids, _ in expected[:count]]
    assert [f.score for f in found] == pytest.approx([p for _, p in expected[:count]], 1e-9, 0)


def test_a_prompt_of_any_length_is_cut_where_the_plain_loop_cuts_it():
    lm, theta = writer("plm", None)
    for length in range(24):
        prompt, seen = [n * n % WORDS for n in range(length)], []
        with mock.patch.object(Sampling, "draw", lambda _, x, rng, seen=seen: seen.append(x) or 0):
            lm.generate(prompt, window=8, max_new_tokens=1)
        assert seen[0] == pytest.approx(Reader(lm, theta, prompt, 8, 2).logits)
