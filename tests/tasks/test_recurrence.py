import numpy as np
import pytest

from tests.tasks.helpers import LONG, call, model, softmax, spy


def test_the_first_sentence_of_a_long_document_still_counts():
    classifier, texts = model("sequence", mem_len=4), [f"It is {w}. {LONG}" for w in ("a", "the")]
    a, b = classifier.classify(texts, window=16)
    assert abs(a.score - b.score) > 1e-6
    for pooling in ("cls", "mean"):
        a, b = classifier.embed(texts, window=16, pooling=pooling)
        assert np.abs(a - b).max() > 1e-4


def test_two_windows_equal_the_array_call_with_memory():
    classifier = model("sequence")
    *ids, sep, cls = classifier.tokenizer.encode(LONG)
    half, mems, logits = len(ids) // 2, None, []
    for part in (ids[:half], ids[half:]):
        # reuse_len keeps <sep> <cls> out of the array call's memory.
        out = model("sequence", reuse_len=len(part))(
            [[*part, sep, cls]],
            token_type_ids=[[0] * (len(part) + 1) + [2]],
            mems=mems,
            use_mems=True,
        )
        mems = out.mems
        logits.append(out.logits[0] * (len(part) + 2) / (len(ids) + 4))
    (result,) = classifier.classify([LONG], window=len(ids))
    np.testing.assert_allclose(list(result.scores.values()), softmax(sum(logits)), atol=1e-12)


def test_causal_windows_with_full_memory_equal_one_pass():
    causal = model("bare", attn_type="uni", mem_len=1000)
    (states,) = causal.embed([LONG], pooling="none", window=16)
    np.testing.assert_allclose(states, call(causal, LONG).last_hidden_state[0], atol=1e-10)


@pytest.mark.filterwarnings("ignore:A text of more than")
@pytest.mark.parametrize(("mem_len", "bound"), [(None, 16), (0, 16), (5, 5), (40, 40)])
@pytest.mark.parametrize(
    ("head", "task"),
    [
        ("sequence", "classify"),
        ("bare", "embed"),
        ("token", "tag"),
        ("language", "score"),
        ("language", "generate"),
    ],
)
def test_windows_and_memory_are_bounded_and_never_padded(head, task, mem_len, bound, monkeypatch):
    reader = model(head, mem_len=mem_len)
    seen = spy(reader, monkeypatch)
    getattr(reader, task)(LONG, window=16)
    assert max(memory for _, memory in seen) == bound
    assert all(s.token_BT.shape[1] <= 16 and s.real_BT.all() for s, _ in seen)


def test_only_max_length_cuts_a_text_off():
    classifier, texts = model("sequence"), [LONG + " Yes.", LONG + " Not at all."]
    a, b = classifier.classify(texts, window=32)
    assert a.score != b.score
    a, b = classifier.classify(texts, max_length=20)
    assert a.score == pytest.approx(b.score, abs=1e-12)


def test_token_states_of_a_long_pair_line_up_with_its_ids():
    bare = model("bare")
    (states,) = bare.embed([("Why?", LONG)], pooling="none", window=32)
    assert states.shape == (len(bare.tokenizer.encode("Why?", LONG)), 16)
