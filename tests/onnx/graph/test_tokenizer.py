"""tokenizer.onnx gives the engine's ids."""

import unicodedata
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budgets import core
from tests.checkpoint.files import FIXTURES
from tests.models import authors_tokenizer, small_tokenizer
from tests.text.tokenizer.vocabularies import LINES, small_wordpiece
from xlnet_onnx.checking.standalone import INPUTS, row_for
from xlnet_onnx.graph.tokenizer.model import tokenizer_graph
from xlnet_ref.text.tokenizer.loading import load_tokenizer
from xlnet_ref.text.tokenizer.training import train_tokenizer

PARITY = Path(__file__).parents[2] / "parity"
WORLD = "नमस्ते क़िला น้ำ ปุ่ม 한국어 ㅋㅋ Tiếng Việt がぎ ﾊﾟﾝ 今天，好 مَرْحَبًّا ёж ᾧ தமிழ் கொ ❤️ İ ﬁ ½"
ADDED = ["[E1]", "New York", "the c", "class"]
BITS = [
    *" \n\t`'\xa0\x85\x1c\x01\u200b\u0301\u0323▁,.-!1aeA",
    *("  ", "``", "''", "2008,", "the", "<sep>", "<mask>", "<eop>", "<unk>", *ADDED),
    *WORLD.split(),
    *unicodedata.normalize("NFD", WORLD).split(),
]
# The libraries know other versions of Unicode than Python does.
letters = st.characters(exclude_categories=["Cs", "Cn"])
texts = st.lists(st.sampled_from(BITS) | letters, max_size=16).map("".join)


def with_special_tokens(tokenizer):
    return tokenizer.with_settings(replace(tokenizer.manner, special_tokens=True))


TOKENIZERS = {
    "learned": lambda: train_tokenizer([*LINES[:300], *[WORLD, WORLD[::-1]]], 600),
    "authors": lambda: load_tokenizer(FIXTURES / "sentencepiece"),
    "added": lambda: with_special_tokens(authors_tokenizer()).with_tokens(ADDED),
    "transformers 4": lambda: load_tokenizer(
        PARITY / "transformers4/xlnet-SequenceClassification", like="transformers"
    ).with_tokens(ADDED),
    "transformers 5": lambda: load_tokenizer(PARITY / "transformers5/xlnet-cuts-left"),
    "albert": lambda: load_tokenizer(PARITY / "transformers5/albert-MaskedLM").with_tokens(ADDED),
}


@cache
def opened(tokenizer, max_length=None):
    graph = tokenizer_graph(tokenizer, INPUTS, max_length)
    onnx.checker.check_model(graph, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)

    def run(text, pair=b""):
        given = {"text": np.frombuffer(text, np.uint8), "text_pair": np.frombuffer(pair, np.uint8)}
        return [value.tolist() for value in session.run(None, given)]

    return run


@cache
def named(name):
    return TOKENIZERS[name]()


def assert_same(tokenizer, text, pair="", max_length=None):
    expected = row_for(tokenizer, (text, pair), max_length)
    found = opened(tokenizer, max_length)(text.encode(), pair.encode())
    assert found == [value.tolist() for value in expected.values()]


@pytest.mark.parametrize("name", TOKENIZERS)
@core
@given(text=texts, pair=st.just("") | texts)
def test_the_graph_gives_the_engines_inputs(name, text, pair):
    assert_same(named(name), text, pair)


@pytest.mark.parametrize("name", ["authors", "transformers 4", "transformers 5"])
@given(first=st.integers(0, 9), second=st.integers(0, 9), max_length=st.sampled_from([10, 11]))
def test_it_cuts_as_the_engine_does(name, first, second, max_length):
    assert_same(named(name), LINES[3][: 4 * first], LINES[4][: 4 * second], max_length)


@core
@given(
    st.lists(st.sampled_from([*b"a \x80\xa0\xbf\xc0\xc3\xe0\xe2\xed\xf0\xf4\xff\x90"])).map(bytes)
)
def test_invalid_utf8_is_read_as_python_replaces_it(text):
    expected = small_tokenizer().encode(text.decode(errors="replace"))
    assert opened(small_tokenizer())(text)[0] == [expected]


def test_a_long_text_and_a_long_word():
    for text in " ".join(LINES[:400]), "今天" * 20_000 + "x":
        assert_same(named("transformers 5"), text)


def test_another_kind_of_vocabulary_has_no_graph():
    assert tokenizer_graph(small_wordpiece(), INPUTS, None) is None


@pytest.mark.parametrize("folder", ["xlnet-base-cased", "chinese", "saved-by-transformers-5"])
def test_the_released_vocabularies(shared, folder):
    tokenizer = load_tokenizer(shared / "data" / folder)
    assert tokenizer_graph(tokenizer, INPUTS, None).ByteSize() < 3e6
    for line in [*(shared / "data/wikitext2/valid.txt").read_text().splitlines()[:600], *BITS]:
        assert_same(tokenizer, line)
