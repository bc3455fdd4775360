import json
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models import random_checkpoint, small_tokenizer
from tests.tasks.helpers import LONG, model, spy
from xlnet_ref import Model, permutation_masks
from xlnet_ref.checkpoint.load import load_checkpoint
from xlnet_ref.decoding.sampling import Sampling
from xlnet_ref.decoding.streaming import TextStreamer

GREEDY = Path(__file__).with_name("greedy")
CASES = [json.loads(line) for line in (GREEDY / "tokens.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['settings']}{len(case['prompt'])}")
def test_greedy_tokens_are_those_of_transformers(case):
    checkpoint = load_checkpoint(GREEDY, dtype="float32", revision=None, overrides=case["settings"])
    lm = Model(replace(checkpoint, tokenizer=small_tokenizer()))
    found = lm.generate(case["prompt"], max_new_tokens=len(case["tokens"]), stop=[], window=512)
    assert found.token_ids == case["tokens"]


@pytest.mark.parametrize(
    ("objective", "reread", "window", "prompt"),
    [("plm", 1, 512, [20, 31, 12]), ("plm", 1, 512, []), ("ar", 3, 8, list(range(20, 45)))],
)
def test_steps_equal_the_one_pass_factorization(objective, reread, window, prompt):
    lm, new, steps = model("language", objective=objective, mem_len=100), [50, 17, 99, 23, 64], []

    def forced(_, logits, rng):
        steps.append(logits)
        return new[len(steps) - 1]

    with mock.patch.object(Sampling, "draw", forced):
        lm.generate(prompt, max_new_tokens=len(new), reread=reread, window=window)
    positions = range(len(prompt + new))
    masks = permutation_masks(positions, None if objective == "ar" else positions[len(prompt) :])
    out = lm([prompt + new], perm_mask=masks.perm_mask, target_mapping=masks.target_mapping)
    np.testing.assert_allclose(steps, out.logits[0, -len(new) :], atol=1e-10)


def sampler(*options):
    sampling = Sampling(
        **dict(zip(["temperature", "top_k", "top_p", "seed"], options, strict=False))
    )
    return partial(sampling.draw, rng=sampling.new_rng())


def test_priming_comes_before_the_prompt_and_is_reported(monkeypatch):
    lm = model("language")
    seen, ids = spy(lm, monkeypatch), lm.tokenizer.ids
    assert lm.generate("It is", priming="A name.", max_new_tokens=1).priming == "A name."
    assert lm.generate("It is", max_new_tokens=1).priming == ""
    primed, plain = (segment.token_BT[0, :-1].tolist() for segment, _ in seen)
    assert (primed, plain) == ([*ids("A name."), lm.tokenizer.eod_id, *ids("It is")], ids("It is"))


def test_sampling_repeats_with_a_seed_and_streams_its_text():
    lm, parts = model("language", vocab_size=450), []
    first = lm.generate("The", seed=1, max_new_tokens=60, stop=[], stream=parts.append)
    assert first == lm.generate("The", seed=1, max_new_tokens=60, stop=[])
    assert first != lm.generate("The", seed=2, max_new_tokens=60, stop=[])
    assert len(first.token_ids) == 60 and len(parts) > 30 and not first.stopped
    assert "".join(parts) == first.text == lm.tokenizer.decode(first.token_ids)
    assert lm.generate(LONG, top_k=1).token_ids == lm.generate(LONG, temperature=0).token_ids


def test_stop_tokens_and_strings():
    lm, parts = model("language"), []
    free = lm.generate("The", seed=1, stop=[])
    token, string = free.token_ids[5], free.text[20:29]
    by_token = lm.generate("The", seed=1, stop=[token])
    assert by_token.token_ids == free.token_ids[: free.token_ids.index(token) + 1]
    by_string = lm.generate("The", seed=1, stop=string, stream=parts.append)
    assert "".join(parts) == by_string.text == free.text[: free.text.index(string)]
    assert by_token.stopped and by_string.stopped


@pytest.mark.parametrize(("token", "stop"), [(2, None), (7, ["<eod>"])])
def test_special_tokens_stop_it(token, stop, monkeypatch):
    lm = model("language")
    bias = lm._backend.parameters.head.bias_V
    monkeypatch.setattr(lm._backend, "head", lambda *_: (np.eye(len(bias))[None, [token]],))
    assert lm.generate("The", stop=stop).token_ids == [token]


@given(st.data())
def test_text_written_token_by_token_is_the_decoded_text(data):
    tokenizer = small_tokenizer().with_tokens(["zzz"])
    awkward = st.sampled_from([0, 7, tokenizer.ids(".")[0], len(tokenizer) - 1])
    ids = data.draw(st.lists(awkward | st.integers(0, len(tokenizer) - 1), max_size=20))
    writer = TextStreamer(tokenizer, [], None)
    for token in ids:
        writer.add(token)
    assert writer.finish() == tokenizer.decode(ids)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        (1, None, None, [0.1, 0.4, 0.2, 0.3]),
        (0.5, None, None, [0.01, 0.16, 0.04, 0.09]),
        (1e-320, None, None, [0, 1, 0, 0]),
        (None, 2, None, [0, 4, 0, 3]),
        (None, None, 0.75, [0, 4, 2, 3]),
        (None, 3, 0.75, [0, 4, 0, 3]),
        (None, 99, 0.01, [0, 1, 0, 0]),
    ],
)
def test_samples_follow_the_distribution(temperature, top_k, top_p, weights):
    sample, logits = sampler(temperature, top_k, top_p, 0), np.log([0.1, 0.4, 0.2, 0.3])
    counts = Counter(sample(logits) for _ in range(2000))
    assert set(counts) == set(np.flatnonzero(weights))
    shares = [counts[token] / 2000 for token in range(4)]
    assert shares == pytest.approx(np.divide(weights, sum(weights)), abs=0.035)


@pytest.mark.parametrize(("prompt", "whole"), [("a", "a class"), ("a ", "a class"), ("", "class")])
def test_the_whole_text_has_one_space_before_a_new_word(prompt, whole):
    checkpoint = random_checkpoint("language", text=True)
    checkpoint.tensors["lm_loss.bias"][checkpoint.tokenizer.ids("class")] = 99
    assert Model(checkpoint).generate(prompt, max_new_tokens=1).generated_text == whole


def test_streamed_text_keeps_every_run_of_spaces():
    tokenizer = model("language").tokenizer
    (space,), (word,) = tokenizer.space_ids, tokenizer.ids("class")
    for tokens in product([space, word], repeat=6):
        streamer = TextStreamer(tokenizer, [], None)
        assert not any(map(streamer.add, tokens))
        assert streamer.finish() == tokenizer.decode(list(tokens))


def test_a_stop_string_may_begin_inside_a_token():
    tokenizer = model("language").tokenizer
    streamer = TextStreamer(tokenizer, ["ass", "la"], None)
    assert streamer.add(*tokenizer.ids("class")) and streamer.finish() == "c"
