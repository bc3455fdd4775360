"""Whatever the bytes, a reader gives rows or our own error."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzzing import works_or_raises_our_error
from xlnet_ref.text import readers

READERS = [getattr(readers, name) for name in readers.__all__ if name.startswith("read_")]
KEYS = st.sampled_from(
    [
        *("text", "label", "sentence1", "sentence2", "tokens", "tags", "word", "sentence", "id"),
        *("question", "questions", "context", "answers", "answer_start", "is_impossible"),
        *("data", "paragraphs", "qas", "options", "A", "B", "option1"),
    ]
)
CELLS = KEYS | st.sampled_from(
    [
        *("", " ", '"', '""', "0", "1", "1,5", "1.000", "1e999", "²", "O", "B-X", "a b c d e", "é"),
        *("[]", "[1, 'a']", "{1: 2}", "{[]}", "[b'a', 1j]", "\r", "\0", "\x85", "# a = b", "sep=;"),
    ]
)
VALUES = st.recursive(
    CELLS | st.none() | st.booleans() | st.integers(-1, 3) | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
SHAPES = [
    ("text", "label"),
    ("tokens", "tags"),
    ("question", "context", "answers", "answer_start"),
    ("question", "options", "answer"),
    ("questions", "options", "answers"),
]
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "header": st.booleans(),
        "quotes": st.booleans(),
        "delimiter": st.sampled_from("\t, "),
        "text_column": st.sampled_from([1, "2", "text", ""]),
        "label_column": st.sampled_from([1, "3", "label"]),
        "label_separator": st.just(" "),
    },
)
NAMES = st.sampled_from(["a.txt", "a.csv", "a.tsv", "a.conll", "a.json", "a.jsonl", "a.parquet"])


def read_with_each(read, name, content, options):
    for reader in READERS:
        with works_or_raises_our_error():
            read(reader, name, content, **options)


@given(
    NAMES,
    st.sampled_from([b"", b"\xff\xfe", b"\xef\xbb\xbf", b"PAR1\x15", b'{"a":']),
    st.binary(),
    st.sampled_from([None, "utf-16", "utf-7", "idna", "shift_jis"]),
)
def test_any_bytes(read, name, start, content, encoding):
    read_with_each(read, name, start + content, {"encoding": encoding})


@given(
    st.sampled_from(["a.txt", "a.csv", "a.tsv", "a.conll"]),
    st.sampled_from([(), *SHAPES]),
    st.lists(st.lists(CELLS, max_size=4), max_size=6),
    st.sampled_from("\t,; "),
    st.just({}) | OPTIONS,
)
def test_any_table(read, name, header, rows, delimiter, options):
    read_with_each(read, name, "\n".join(map(delimiter.join, [header, *rows])), options)


@given(st.sampled_from(SHAPES), st.lists(VALUES, min_size=4, max_size=4), VALUES)
def test_any_json(read, keys, values, other):
    for value in (dict(zip(keys, values, strict=False)), other):
        read_with_each(read, "a.json", json.dumps(value), {})


@pytest.mark.parametrize(
    "content",
    [
        "[" * 100_000,
        '{"text": "a", "label": ' + "9" * 5000 + "}",
        "text\tlabel\na\t" + "[" * 50_000 + "]" * 50_000,
        "text\tlabel\na\t[0x" + "f" * 9000 + "]",
        "\n" * 50_000 + "a\t1",
        '"a,' * 20_000,
        "1" * 100_000 + "x\t1",
    ],
    ids=["nested", "digits", "nested-cell", "hex-cell", "blank", "quotes", "long-number"],
)
def test_extreme_content(read, content):
    for name in ("a.txt", "a.json"):
        read_with_each(read, name, content, {})
