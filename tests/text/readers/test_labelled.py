import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xlnet_ref.errors import XLNetError
from xlnet_ref.text.readers import read_labelled, read_scored

pytestmark = pytest.mark.filterwarnings("error")

ROWS = [("a fine, warm film", "1"), ("the café was dull", "0"), ("best of the year", "1")]
OBJECTS = [{"text": text, "label": int(label)} for text, label in ROWS]


def table(pattern, header=""):
    return header + "".join(pattern.format(t=t, l=label, i=i) for i, (t, label) in enumerate(ROWS))


def pairs(examples):
    return [(example.text, *example.labels) for example in examples]


TSV = table("{t}\t{l}\n")
SAME = {
    "plain.tsv": TSV,
    "no-suffix": TSV,
    "bom.tsv": ("text\tlabel\n" + TSV).encode("utf-8-sig"),
    "utf16.txt": TSV.replace("\n", "\r\n").encode("utf-16"),
    "cp1252.tsv": TSV.encode("cp1252"),
    "title.tsv": "Reviews of May\t\n\ntext\tlabel\n" + TSV,
    "german.tsv": "Kritik\tNote\n" + TSV,
    "joined.tsv": "text\tlabel\n" + TSV + "text\tlabel\n",
    "utf32.tsv": TSV.encode("utf-32"),
    "cr.tsv": TSV.replace("\n", "\r"),
    "no-last-newline.tsv": TSV.rstrip(),
    "label-first.tsv": table("{l}\t{t}\n"),
    "numbered.tsv": table("{i}\t{t}\t{l}\n"),
    "floats.tsv": table("{t}\t {l}.0\n"),
    "savetxt.tsv": table("{t}\t{l}.000e+00\n"),
    "empty-rows.tsv": table("\n{t}\t{l}\n\t\n"),
    "extra-tabs.tsv": table("{t}\t{l}\t\t\n"),
    "quoted.csv": table('"{t}",{l}\n', "Text,LABEL\n"),
    "spaced.csv": table('{l}, "{t}"\n', "label, text\n"),
    "semicolons.csv": table("{t};{l},0\n"),
    "hint.csv": table("{t};{l}\n", "sep=;\nreview;class\n"),
    "pandas.csv": table('{i},"{t}",{l}\n', ",0,1\n"),
    "tabs.csv": table("{l}\t{i}\t{t}\n", "Gold Label\tid\tSentence\n"),
    "lines.jsonl": "\n\n".join(map(json.dumps, OBJECTS)),
    "lines.json": "\n".join(map(json.dumps, OBJECTS)),
    "array.json": json.dumps(OBJECTS),
    "indented": json.dumps({"data": OBJECTS}, indent=2),
}


@pytest.mark.parametrize("name", SAME)
def test_ways_of_saving_give_the_same_rows(read, name):
    assert pairs(read(read_labelled, name, SAME[name])) == ROWS


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        ("What did you think of it?\tStars given\n" + TSV, "line 1.*--header", {"header": True}),
        (TSV.encode("utf-16-be"), "line 1.*--encoding utf-16-be", {"encoding": "utf-16-be"}),
        ("Reviews of May\n" + TSV, "line 1.*--skip-lines", {"skip_lines": 1}),
        (table("7\t{l}\t{t}\n"), "line 1.*--label-column", {"label_column": 2}),
        (
            table("{t}\tsome other words\t{l}\n", "review\tcomment\tlabel\n"),
            "line 1.*'review', 'comment'.*--text-column",
            {"text_column": "Review"},
        ),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, content, message, options):
    with pytest.raises(XLNetError, match=r"a\.tsv, " + message):
        read(read_labelled, "a.tsv", content)
    assert pairs(read(read_labelled, "a.tsv", content, **options)) == ROWS


def test_unknown_header_over_word_labels_is_not_data(read):
    rows = "ein guter Film\tgut\nsehr lang\tschlecht\n" * 3
    with pytest.raises(XLNetError, match="header or data"):
        read(read_labelled, "a.tsv", "Kritik\tUrteil\n" + rows)
    assert len(read(read_labelled, "a.tsv", rows)) == 6


def test_a_text_that_is_a_column_name_is_not_a_header(read):
    assert pairs(read(read_labelled, "a.tsv", "text\t0\n" + TSV)) == [("text", "0"), *ROWS]


def test_stray_quotes_in_a_tsv_are_text(read):
    rows = [('"an open quote', "1"), ("in the middle", "0"), ('it is 12"', "1"), ('"so" bad', "0")]
    content = "".join(f"{text}\t{label}\n" for text, label in rows)
    assert pairs(read(read_labelled, "a.tsv", content)) == rows


def test_quoted_line_breaks_keep_line_numbers(read):
    content = 'label\ttext\r\n1\t"one\r\n\r\n""two"""\r\n0\tthree\r\n'
    found = [(e.text, e.line) for e in read(read_labelled, "a.tsv", content)]
    assert found == [('one\n\n"two"', 2), ("three", 5)]


@given(
    st.lists(st.text("ab ,;\"\n'é中😀\x0b\x85\u2028", min_size=1), min_size=1, max_size=6),
    st.sampled_from("\t,;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_reads_what_the_csv_module_writes(read, texts, delimiter, quoting):
    rows = [(text, str(index % 2)) for index, text in enumerate(texts)]
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter, quoting=quoting).writerows([("text", "label"), *rows])
    assert pairs(read(read_labelled, "a.csv", saved.getvalue())) == rows


@pytest.mark.parametrize(
    "content",
    [
        "index\tsentence1\tsentence2\tgenre\tlabel\n7\ta man sings\tsomeone makes music\tx\t1\n",
        "Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t7\t8\ta man sings\tsomeone makes music\n",
        "id\tqid1\tquestion1\tquestion2\tis_duplicate\n7\t8\ta man sings\tsomeone makes music\t1\n",
        '{"hypothesis": "someone makes music", "premise": "a man sings", "label": 1.0}',
    ],
)
def test_pairs(read, content):
    assert pairs(read(read_labelled, "a", content)) == [
        (("a man sings", "someone makes music"), "1")
    ]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.jsonl", '{"text": "x", "labels": ["a", 2.0]}\n{"text": "y", "labels": []}', {}),
        ("a.tsv", "text\tlabels\nx\t['a', 2]\ny\t[]\n", {}),
        ("a.csv", "text,labels\nx,a| 2\ny,\n", {"label_separator": "|"}),
    ],
)
def test_several_labels(read, name, content, options):
    found = read(read_labelled, name, content, **options)
    assert [(e.labels, e.multi) for e in found] == [(("a", "2"), True), ((), True)]


FLAG_COLUMNS = "id,comment_text,Toxic,insult\n7,go away,1,1.0\n8,well done,0,FALSE\n9,bah,yes,0\n"


@pytest.mark.parametrize("columns", [["toxic", "insult"], [3, "4"]])
def test_a_column_of_flags_for_each_class(read, columns):
    found = read(read_labelled, "a.csv", FLAG_COLUMNS, class_columns=columns)
    assert pairs(found) == [("go away", "Toxic", "insult"), ("well done",), ("bah", "Toxic")]
    assert all(example.multi for example in found)
    objects = '{"text": "a", "x": 0, "y": true}\n{"y": 0, "x": 1, "text": "b"}'
    found = read(read_labelled, "a.jsonl", objects, class_columns=["x", "y"])
    assert pairs(found) == [("a", "y"), ("b", "x")]


@pytest.mark.parametrize(
    ("flags", "labels"), [(True, [("1",), ("0",)]), (False, [("0", "1"), ("1", "0")])]
)
def test_an_option_says_whether_a_list_holds_flags(read, flags, labels):
    content = '{"text": "a", "labels": [0.0, 1.0]}\n{"text": "b", "labels": [1.0, 0.0]}'
    assert [e.labels for e in read(read_labelled, "a.jsonl", content, label_flags=flags)] == labels
    with pytest.raises(XLNetError, match=r"line 2: .*--label-flags"):
        read(read_labelled, "a.jsonl", content)


@pytest.mark.parametrize(
    ("reader", "options", "message"),
    [
        (read_labelled, {}, "line 1: .*--class-columns"),
        (read_labelled, {"class_columns": ["toxic", "id"]}, "line 2: .*class 'id' is '7'"),
        (read_labelled, {"class_columns": ["toxic", "rude"]}, "--class-columns rude"),
        (read_labelled, {"class_columns": ["toxic", 3]}, "--class-columns 3"),
        (read_labelled, {"class_columns": "toxic"}, "two or more"),
        (read_labelled, {"label_column": "toxic", "label_flags": True}, "no list of flags"),
        (read_scored, {"class_columns": [3, 4]}, "for each target"),
    ],
)
def test_flags_that_do_not_fit_are_refused(read, reader, options, message):
    with pytest.raises(XLNetError, match=message):
        read(reader, "a.csv", FLAG_COLUMNS, **options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\ngood,1\nwell, no,0\n", "line 3: 3 column"),
        ("a.csv", "text,label\ngood,1\nhalf\nof it,0\n", "line 3: 1 column"),
        ("a.csv", 'label,text\n1,good\n0,"cut sho', "line 3: a quote is never closed"),
        ("a.csv", "text,label\ngood,\n", "line 2: the label is missing"),
        ("a.csv", "sentence2,label\ngood,1\n", "--pair-column"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b"}', "line 2: .*label"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": ', "line 2: not valid JSON"),
        ("a.json", '[\n{"text": "a", "label": 1},\n{"text": [], "label": 1}]', "line 3: the text"),
        ("a.jsonl", '{"text": "a", "label": [0, 1, 0]}', "one flag for each class"),
        ("a.jsonl", '{"text": "\\ud83d", "label": 1}', "surrogate"),
        ("a.tsv", "text\tlabels\nx\t['a' 'b']\n", "no commas"),
        ("a.ods", b"PK\x03\x04....", "save it as CSV"),
        ("a.xls", b"\xd0\xcf\x11\xe0....", "old or encrypted"),
    ],
)
def test_faults_name_their_line(read, name, content, message):
    with pytest.raises(XLNetError, match=message):
        read(read_labelled, name, content)


def scores(read, cells, **options):
    content = "text;score\n" + "".join(f"some text;{cell}\n" for cell in cells)
    return [example.value for example in read(read_scored, "a.csv", content, **options)]


def test_decimal_marks(read):
    assert scores(read, ["1,250", "3,5", "−2", "1.234,5", "1e-2"]) == [1.25, 3.5, -2, 1234.5, 0.01]
    assert scores(read, ["1,250", "3.5", "４．５"]) == [1250, 3.5, 4.5]
    assert scores(read, ["1.250"]) == scores(read, ["1,250"], decimal=",") == [1.25]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,250"], "line 2: .*--decimal"),
        (["1,5", "2.5"], "line 3: .*--decimal"),
        (["1", "inf"], "line 3: .*not a finite number"),
        (["1", "high"], "line 3: .*not a finite number"),
    ],
)
def test_doubtful_numbers_are_refused(read, cells, message):
    with pytest.raises(XLNetError, match=message):
        scores(read, cells)


def test_parquet(read):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    saved = io.BytesIO()
    parquet.write_table(arrow.Table.from_pylist(OBJECTS), saved)
    assert pairs(read(read_labelled, "no-suffix", saved.getvalue())) == ROWS
    with pytest.raises(XLNetError, match="not a whole Parquet file"):
        read(read_labelled, "a.parquet", saved.getvalue()[:-20])


def test_sst2(shared):
    path = shared / "data/sst2/train.tsv"
    lines = path.read_text(encoding="utf-8").splitlines()
    assert pairs(read_labelled(path)) == [tuple(line.split("\t")) for line in lines]
