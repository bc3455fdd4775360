import io
import tracemalloc
from itertools import islice
from types import SimpleNamespace

import pytest

from xlnet_ref.errors import XLNetError
from xlnet_ref.text.readers import ReadOptions, read_labelled, read_lines, read_texts, source

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("reader", [read_lines, read_texts])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_plain_text_is_kept_as_it_is(read, reader, encoding):
    lines = ["", "text", ' "Well, <sep> 😀', "", "中文\x00\x0b\x1c\x85\u2028 a\rb", "\tx, y", ""]
    assert read(reader, "a.txt", "".join(f"{x}\r\n" for x in lines).encode(encoding)) == lines


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.tsv", "a good film\t1\n\t0\nso very dull\t0\n", ["a good film", "", "so very dull"]),
        ("a.txt", "a good film\t1\nso very dull\t0\n", ["a good film", "so very dull"]),
        ("a.csv", 'text\nwell, yes\n\n"a ""b"""\n""\n\n', ["well, yes", "", 'a "b"', ""]),
        (
            "a.csv",
            "\nIt was a good film.\nSo, no.\nYes\n",
            ["", "It was a good film.", "So, no.", "Yes"],
        ),
        ("a.tsv", "a fine, warm film;1\nso very dull;0\n", ["a fine, warm film", "so very dull"]),
        ("a.tsv", "A fine, warm film\nOh, so dull\n", ["A fine, warm film", "Oh, so dull"]),
        ("a.txt", "id,text\n1,good\n2,\n", ["good", ""]),
        ("a.txt", "input, text\nis prose\nas well\n", ["input, text", "is prose", "as well"]),
        ("a.conll", "Zoë B-PER\nran O\n\nHi O\n", ["Zoë ran", "Hi"]),
        (
            "a.jsonl",
            '"one"\n{"Text": "", "data": []}\n{"tokens": ["a", "b"]}',
            ["one", "", "a b"],
        ),
        ("a.json", '["one", "two"]', ["one", "two"]),
        ("a.csv", "", []),
    ],
)
def test_texts_line_up_with_their_rows(read, name, content, texts):
    assert read(read_texts, name, content) == texts


def test_arrays_on_several_lines_are_not_run_together(read):
    with pytest.raises(XLNetError, match=r"line 1: .*Write an object"):
        read(read_texts, "a", '["a", "b"]\n["c", "d"]\n')


def test_a_corpus_in_json_lines_has_a_document_for_each_object(read):
    assert read(read_lines, "a.jsonl", '{"text": "a\\nb"}\n{"text": "c"}') == [
        "a",
        "b",
        "",
        "c",
        "",
    ]


@pytest.mark.parametrize(("text", "encoding"), [("这部电影很好", "gb18030"), ("Привет", "cp1251")])
def test_other_code_pages_are_not_taken_for_windows_1252(read, text, encoding):
    with pytest.raises(XLNetError, match=r"line 1: .*--encoding"):
        read(read_lines, "a.txt", text.encode(encoding))
    assert read(read_lines, "a.txt", text.encode(encoding), encoding=encoding) == [text]


def test_a_byte_that_does_not_fit_is_named_by_its_line(read):
    with pytest.raises(XLNetError, match=r"line 9001: .*--encoding"):
        read(read_lines, "a.txt", "un café noir\n".encode() * 9000 + "é\n".encode("cp1252"))
    with pytest.raises(XLNetError, match=r"line 9001: .*--encoding"):
        read(read_lines, "a.txt", ("un café noir\n" * 9000 + "fin").encode("utf-16")[:-1])


@pytest.mark.parametrize("symbol", "€°−→™\u200b")
def test_utf_8_with_symbols_is_not_taken_for_windows_1252(read, symbol):
    assert read(read_lines, "a.txt", f"text,label\n{symbol},1\n") == ["text,label", f"{symbol},1"]


@pytest.mark.parametrize("shift", range(3))
def test_a_chunk_may_end_inside_a_character(read, shift):
    lines = ["a" * shift] + ["这部电影很好看，我们都很喜欢。"] * 2000
    assert read(read_lines, "a.txt", "\n".join(lines).encode()) == lines


def test_paths_that_cannot_be_read(tmp_path):
    for path in (tmp_path, tmp_path / "absent.txt"):
        with pytest.raises(XLNetError, match="Cannot read"):
            list(read_lines(path))


@pytest.mark.parametrize(
    "options",
    [
        {"format": "xls"},
        {"encoding": "zip"},
        {"delimiter": "ab"},
        {"skip_lines": -1},
        {"decimal": ";"},
    ],
)
def test_bad_options(options):
    with pytest.raises(XLNetError):
        ReadOptions(**options)


def endless_input(monkeypatch, chunk):
    monkeypatch.setattr("sys.stdin", SimpleNamespace(read=lambda size: chunk))


@pytest.mark.parametrize("reader", [read_lines, read_texts, read_labelled])
def test_standard_input_is_streamed(monkeypatch, reader):
    endless_input(monkeypatch, b'{"text": "some words", "label": 1}\n')
    assert len(list(islice(reader("-"), 3))) == 3


def test_an_endless_line_is_refused(monkeypatch):
    endless_input(monkeypatch, b"x" * 2**16)
    with pytest.raises(XLNetError, match=f"standard input, line 1: .*{source.MAX_LINE:,}"):
        list(read_lines("-"))


def test_characters_may_straddle_reads(monkeypatch):
    stream = io.BytesIO("é😀\r\n中\r\n".encode("utf-16"))
    monkeypatch.setattr("sys.stdin", SimpleNamespace(read=lambda size: stream.read(1)))
    assert list(read_lines("-")) == ["é😀", "中"]


def test_memory_does_not_grow_with_the_rows(tmp_path):
    def peak(rows):
        path = tmp_path / "a.tsv"
        path.write_text(("many words " * 30 + "\t1\n") * rows)
        tracemalloc.start()
        try:
            assert sum(1 for _ in read_labelled(path)) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10_000) < 1.5 * peak(1_000)


def test_a_title_above_one_column_must_be_settled(read):
    content = "My reviews\ntext\nIt was a good film.\n"
    with pytest.raises(XLNetError, match=r"line 1: cannot tell .* --skip-lines 1"):
        read(read_texts, "a.csv", content)
    assert read(read_texts, "a.csv", content, skip_lines=1) == ["It was a good film."]
