import pickle
import tracemalloc
import unicodedata
from pydoc_data.topics import topics

import pytest

from xlnet_ref.errors import XLNetError
from xlnet_ref.text.tokenizer import training
from xlnet_ref.text.tokenizer.loading import find_tokenizer
from xlnet_ref.text.tokenizer.saving import save_tokenizer
from xlnet_ref.text.tokenizer.training import train_tokenizer

LINES = topics["class"].splitlines()


def test_training_is_quiet_and_repeatable(capfd):
    first, second = train_tokenizer(LINES, 120), train_tokenizer(iter(LINES), 120)
    assert capfd.readouterr() == ("", "")
    assert len(first) == 120
    assert pickle.dumps(first) == pickle.dumps(second)
    names = " ".join(map(first.piece, range(9)))
    assert names == "<unk> <s> </s> <cls> <sep> <pad> <mask> <eod> <eop>"


@pytest.mark.parametrize("texts", [["a b"], ["a b"] * 5000, ["a b " * 20000], ["", "b", "a"]])
def test_a_small_corpus_gives_a_small_vocabulary(texts):
    tokenizer = train_tokenizer(texts, 8000)
    assert len(tokenizer) < 40
    assert tokenizer.decode(tokenizer.ids("b a")) == "b a"


@pytest.mark.parametrize("like", [None, "transformers"])
def test_accents_and_voicing_marks_are_kept_however_they_are_spelled(tmp_path, like):
    words = ["パン", "ハン", "バン", "bán", "bạn", "ban", "한국", "कुल", "कल", "й", "и"]
    save_tokenizer(train_tokenizer(words, 100), tmp_path)
    tokenizer = find_tokenizer(tmp_path, like=like)
    for word in words:
        assert tokenizer.decode(tokenizer.ids(word)) == word
        assert tokenizer.ids(unicodedata.normalize("NFD", word)) == tokenizer.ids(word)


def test_more_letters_than_tokens():
    rare = "".join(map(chr, range(0x4E00, 0x5000)))
    tokenizer = train_tokenizer([rare, "好" * 9], 64)
    assert len(tokenizer) <= 64
    assert tokenizer.unk_id not in tokenizer.ids("好")


def test_a_large_corpus_is_sampled_to_its_end(monkeypatch):
    monkeypatch.setattr(training, "SAMPLE_SIZE", 100)
    train_tokenizer(["imports are not measured"], 64)
    tracemalloc.start()
    tokenizer = train_tokenizer((f"{'az'[n // 10000]} {n}" for n in range(20000)), 64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 800_000  # the lines together take 1.3 MB
    assert tokenizer.unk_id not in tokenizer.ids("a z")


@pytest.mark.parametrize(
    ("texts", "size"), [([], 100), ([" ", ""], 100), ([None], 100), (["a"], 5)]
)
def test_bad_arguments(texts, size):
    with pytest.raises(XLNetError):
        train_tokenizer(texts, size)
