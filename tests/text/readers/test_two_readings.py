"""One reading is taken. Two stop the reader, whose message has the options for each."""

import json
import shlex

import pytest

from xlnet_ref.cli.common import Parser, add_flags, from_flags
from xlnet_ref.errors import XLNetError
from xlnet_ref.text import readers
from xlnet_ref.text.readers import ReadOptions, read_labelled, read_texts
from xlnet_ref.text.readers.opening import read_source
from xlnet_ref.text.readers.source import Source
from xlnet_ref.text.readers.texts import texts

pytestmark = pytest.mark.filterwarnings("error")

A, B, C, D = "who sells a pot", "we sell every pot", "how to fix a pot", "we fix no pot"
SEARCH = f"query,text,label\n{A},{B},1\n{C},{D},0\n"
OBJECTS = [{"title": A, "text": B}, {"title": C, "text": D}]
COLUMNS = {"--text-column 1": [A, C], "--text-column 1 --pair-column 2": [(A, B), (C, D)]}
CASES = {
    "query.csv": (
        SEARCH,
        {"--text-column text": [B, D], "--text-column query --pair-column text": [(A, B), (C, D)]},
    ),
    "short-query.csv": (f"query,text\npot,{B}\npan,{D}\n", {"--text-column text": [B, D]}),
    "title.jsonl": ("\n".join(map(json.dumps, OBJECTS)), {"--text-column title": [A, C]}),
    "no-header.tsv": (f"{A}\t{B}\n{C}\t{D}\n", COLUMNS),
    "author.csv": (f"Ana Reyes,{B}\nTom Baker,{D}\n", {"--text-column 2": [B, D]}),
    "one-word.csv": (f"remarks\n{A}\n", {"--header": [A], "--no-header": ["remarks", A]}),
    "question.csv": (f"How did you like your stay?\n{A}\n{B}\n", {"--header": [A, B]}),
    "title.tsv": (f"Our May report\t\n\n{A}\t1\n{B}\t0\n", {"--skip-lines 2": [A, B]}),
    "two-headers.csv": (
        f"UserId,text\nUser ID,Your remarks\nu1,{A}\nu2,{B}\n",
        {"--skip-lines 1 --header": [A, B], "--header": ["Your remarks", A, B]},
    ),
    "quotes.csv": (
        'id,text\n1,"a nail\n2,a screw\n3,a pipe of 2"\n',
        {
            "--quotes": ["a nail\n2,a screw\n3,a pipe of 2"],
            "--no-quotes": ['"a nail', "a screw", 'a pipe of 2"'],
        },
    ),
    "quotes.tsv": (
        f'{A}\t1\n"{B}"\t0\n{C}\t1\n',
        {"--quotes": [A, B, C], "--no-quotes": [A, f'"{B}"', C]},
    ),
    "tabs.txt": (
        f"Re\t{A}\nFwd\t{B}\n",
        {"--format text": [f"Re\t{A}", f"Fwd\t{B}"], "--text-column 2": [A, B]},
    ),
    "commas.csv": (
        f"Well, {A}\nOh, {B}\n",
        {"--format text": [f"Well, {A}", f"Oh, {B}"], "--delimiter comma": [f" {A}", f" {B}"]},
    ),
    "totals.csv": (f"text,n\n{A},4\nTotal,4\n", {"--header": [A, "Total"]}),
}


def options_of(flags):
    add_flags(parser := Parser(), ReadOptions)
    return from_flags(ReadOptions, parser.parse_args(shlex.split(flags)))


@pytest.mark.parametrize("name", CASES)
def test_the_message_has_the_options_for_each_reading(tmp_path, name):
    content, expected = CASES[name]
    (path := tmp_path / name).write_text(content)
    with pytest.raises(XLNetError, match=rf"{name}, line \d") as caught:
        list(read_texts(path))
    for flags, rows in expected.items():
        assert flags in str(caught.value)
        assert list(read_texts(path, options_of(flags))) == rows


def test_a_file_with_two_readings_is_not_skipped_row_by_row():
    with pytest.raises(XLNetError, match="--text-column title"):
        list(read_labelled([row | {"label": 1} for row in OBJECTS], on_error=print))


def test_unused_prose_in_parquet(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.Table.from_pylist(OBJECTS), tmp_path / "a.parquet")
    with pytest.raises(XLNetError, match="--text-column title"):
        list(read_texts(tmp_path / "a.parquet"))


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (read_labelled, f"{A}\t{B}\t{C}\n{A}\t{D}\t{B}\n" * 2, "--text-column 3"),
        (readers.read_paired, f"instruction\tinput\toutput\n{A}\t{B}\t{C}\n", "instruction"),
        (readers.read_choices, f"story\tquestion\tA\tB\n{A}\tWho?\tx\ty\n", "--text-column story"),
    ],
)
def test_every_reader_stops_at_unused_prose(read, reader, content, message):
    with pytest.raises(XLNetError, match=message):
        read(reader, "a.tsv", content)


def test_class_columns_do_not_settle_the_text(read):
    with pytest.raises(XLNetError, match="--text-column abstract"):
        read(read_labelled, "a.csv", f"title,abstract,x,y\n{A},{B},0,1\n", class_columns=["x", "y"])


def test_a_kept_column_is_not_unused(tmp_path):
    (tmp_path / "a.csv").write_text(SEARCH)
    assert list(read_source(Source(None, ["query"]), tmp_path / "a.csv", texts)) == [B, D]


@pytest.mark.parametrize(
    "other",
    ["R_17 a", "31 Jan 2024", "Mon Apr 06 22:19:45 PDT 2009", "May 5th 2024 at 9:30 AM", "Al Roy"],
)
def test_ids_dates_and_codes_beside_a_text_never_stop(read, other):
    assert read(read_texts, "a.csv", f"x,text\n{other},{A}\n{other},{B}\n") == [A, B]


@pytest.mark.parametrize("name", ["remarks", "0"])
def test_a_pandas_index_shows_the_header(read, name):
    assert read(read_texts, "a.csv", f",{name}\n0,{A}\n1,{B}\n") == [A, B]


def test_a_stray_note_is_no_column_of_prose(read):
    assert len(read(read_texts, "a.csv", f"text,notes\n{A},{B}\n" + f"{C},\n" * 20)) == 21


def test_a_known_pair_leaves_other_prose_aside(read):
    content = f"sentence1_parse\tsentence1\tsentence2\n( {A} )\t{A}\t{B}\n"
    assert read(read_texts, "a.tsv", content) == [(A, B)]


def test_a_survey_exports_further_headers_are_no_classes(read):
    ids = '"{""ImportId"":""a""}","{""ImportId"":""b""}"'
    content = f"Comment,Sentiment\nYour view?,How was it?\n{ids}\n{A},good\n{B},poor\n"
    assert [x.labels for x in read(read_labelled, "a.csv", content)] == [("good",), ("poor",)]


def labels(cells, options=None, **keywords):
    return [x.labels for x in read_labelled([(A, cell) for cell in cells], options, **keywords)]


@pytest.mark.parametrize("joined", ["a; b", "a,b", "a|b", "a、b"])
def test_joined_labels_that_also_stand_alone_are_split(joined):
    assert labels([joined, "a", "b"]) == [("a", "b"), ("a",), ("b",)]


@pytest.mark.parametrize(
    ("cells", "mark"),
    [(["art, music", "art"], ","), (["x;y", "y;z"], ";"), (["0,1", "0", "1"], ","),
     (["1,0", "0", "1"], ","), (["up/down", "up", "down"], "/")],
)  # fmt: skip
def test_other_joined_labels_stop(cells, mark):
    with pytest.raises(XLNetError, match=f"separator '?{mark}'? .*--label-separator none"):
        labels(cells, on_error=print)
    several = labels(cells, ReadOptions(label_separator=mark, label_flags=False))[0]
    assert several == tuple(part.strip() for part in cells[0].split(mark))
    assert len(labels(cells, ReadOptions(label_separator="none"))[0]) == 1
    assert len(labels(cells, classes=cells)[0]) == 1


def test_a_class_has_its_commonest_spelling():
    cells = ["Bad", "bad", "bad.", "bad", "Sci/Tech", "a", "A"]
    assert labels(cells) == [(x,) for x in ["bad"] * 4 + cells[4:]]
    assert labels(["bad"], classes=["Bad"]) == [("Bad",)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", f'{{"text": "{A}"}}\n\n{{"text": null}}\n'),
        ("a.jsonl", f'{{"title": "x", "text": "{A}"}}\n\n{{"title": "y"}}\n'),
        ("a.csv", f"id,n,text\n1,2,{A}\n2,3\n"),
        ("a.csv", f"id,text\n1,{A}\n2,#REF!\n"),
    ],
)
def test_a_text_that_is_not_there_makes_a_bad_row(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    errors = []
    assert list(read_source(Source(None, on_error=errors.append), tmp_path / name, texts)) == [A]
    assert [str(error).count(f"{name}, line 3: ") for error in errors] == [1]


def test_half_of_a_pair_makes_a_bad_row():
    with pytest.raises(XLNetError, match=r"row 2: .*missing"):
        list(read_texts([{"question": A, "sentence": B}, {"question": C}]))


def test_a_fault_in_an_unused_column_spoils_nothing(read):
    assert read(read_texts, "a.csv", f"id,text,n\n#REF!,{A},1\n2,{B}\n") == [A, B]


def test_fasta(read):
    content = ">p1 a chain\nMDSLPQNVVDHR\nTCNQ\n\n>p2\nNTYC\n"
    assert read(read_texts, "a.txt", content) == ["MDSLPQNVVDHRTCNQ", "NTYC"]
    assert read(read_texts, "a.txt", "> a quote\nyes\n") == ["> a quote", "yes"]
