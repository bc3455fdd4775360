"""Files that invite a wrong guess, folders, fastText, data in memory, and the report."""

import json
import logging

import numpy as np
import pytest

from xlnet_ref.errors import FLAGS, XLNetError
from xlnet_ref.text import readers
from xlnet_ref.text.readers import ReadOptions, Span, read_labelled, read_texts

pytestmark = pytest.mark.filterwarnings("error")


def pairs(examples):
    return [(example.text, *example.labels) for example in examples]


def folder(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


@pytest.mark.parametrize("conll", [False, True])
@pytest.mark.parametrize(
    "lines",
    [
        ["Send an E-card", "Play the B-side", "Make a U-turn"],
        ["Title, text", "Well, maybe", "Oh, no"],
        ["red,green", "up,down"],
        ['"Half a quote', "", 'and its end"'],
    ],
)
def test_a_text_file_is_one_text_a_line(tmp_path, lines, conll):
    (tmp_path / "a.txt").write_text("\n".join(lines))
    assert list(read_texts(tmp_path / "a.txt", conll=conll)) == lines


def test_only_tagging_looks_for_conll_in_a_text_file(tmp_path):
    (tmp_path / "a.txt").write_text("Zoë B-PER\nran O\n")
    assert list(read_texts(tmp_path / "a.txt")) == ["Zoë B-PER", "ran O"]
    assert list(read_texts(tmp_path / "a.txt", conll=True)) == ["Zoë ran"]


@pytest.mark.parametrize("name", ["words", "tokens", "comment"])
def test_a_count_is_not_the_text(read, name):
    content = f"id,report,{name}\n1,It rained all day.,4\n2,The sun came out late.,5\n"
    assert read(read_texts, "a.csv", content) == ["It rained all day.", "The sun came out late."]


def test_a_question_above_dates_must_be_settled(read):
    content = "Sent,How was your stay?\n2024-01-05 09:30,Very quiet.\n2024-01-06 11:00,Too cold.\n"
    with pytest.raises(XLNetError, match=r"line 1: .*--header"):
        read(read_texts, "a.csv", content)
    assert read(read_texts, "a.csv", content, header=True) == ["Very quiet.", "Too cold."]


@pytest.mark.parametrize("order", [1, -1])
def test_one_plain_quote_shows_that_a_tsv_has_no_quoting(read, order):
    rows = [('"Go," he said.', "1"), ('"Stay."', "0")][::order]
    lines = [f"{text}\t{label}\n" for text, label in rows]
    assert pairs(read(read_labelled, "a.tsv", "".join(lines))) == rows


def test_quotes_are_judged_where_they_first_come(read):
    content = "so so\t1\n" * 300 + '"Stay."\t0\n"Go," he said.\t1\n'
    assert read(read_texts, "a.tsv", content)[300:] == ['"Stay."', '"Go," he said.']


def test_fasttext(read):
    content = "__label__a __label__b so, so\n\n__label__a very good\n"
    assert pairs(read(read_labelled, "a.txt", content)) == [
        ("so, so", "a", "b"),
        ("very good", "a"),
    ]
    assert read(read_texts, "train", content) == ["so, so", "", "very good"]
    assert read(read_texts, "a.txt", content, format="text") == content.splitlines()


def test_the_report_counts_what_was_left_out(read, caplog):
    content = "Pairs\t\t\ngold_label\tsentence1\tsentence2\nneutral\ta\tb\n\n-\tc\td\n"
    with caplog.at_level(logging.INFO):
        assert pairs(read(read_labelled, "a.tsv", content)) == [(("a", "b"), "neutral")]
    assert caplog.messages[0].partition("a.tsv: ")[2] == (
        "tsv; text from column 'sentence1', pair from column 'sentence2', label from column "
        "'gold_label'; 1 row; skipped 1 title row(s), 1 empty row(s), 1 row(s) with no gold label"
    )
    assert pairs(read(read_labelled, "b.tsv", "text\tlabel\na\t-\n")) == [("a", "-")]


def test_a_folder_for_each_class(tmp_path):
    files = {"pos/1.txt": "Fine,\nreally.\n", "neg/2.txt": "id,text", "unsup/3.txt": "Hm."}
    train = folder(
        tmp_path / "train", files | {"urls_pos.txt": "x", "README": "x", "pos/.DS_Store": "x"}
    )
    assert pairs(read_labelled(train)) == [("id,text", "neg"), ("Fine,\nreally.", "pos")]
    assert list(read_texts(train)) == ["id,text", "Fine,\nreally.", "Hm."]
    for wrong in (tmp_path, train / "pos"):
        with pytest.raises(XLNetError, match="subfolder for each class"):
            list(read_labelled(wrong))


def test_no_file_of_a_folder_is_left_out(tmp_path):
    files = {"today.csv": "text\nc\n", "archive/old.csv": "text\nb\n", "_new.csv": "text\na\n"}
    assert list(read_texts(folder(tmp_path / "tables", files))) == ["a", "b", "c"]
    with pytest.raises(XLNetError, match=r"loose\.txt.*no class"):
        list(read_labelled(folder(tmp_path / "texts", {"pos/1.txt": "a", "loose.txt": "b"})))


def test_folders_of_exams_and_of_tables(tmp_path):
    exam = {"article": "A.", "questions": ["Q?", "R?"], "options": [["x", "y"]] * 2}
    exam = json.dumps(exam | {"answers": ["B", "A"]})
    race = folder(tmp_path / "race", {"high/1.txt": exam, "middle/1.txt": exam})
    assert [each.answer for each in readers.read_choices(race)] == [1, 0, 1, 0]
    parts = {"0.csv": "text,label\na,1\n", "1.jsonl": '{"text": "b", "label": 0}', "_SUCCESS": ""}
    assert pairs(read_labelled(folder(tmp_path / "parts", parts))) == [("a", "1"), ("b", "0")]


def test_one_gold_answer_in_the_context_is_enough():
    row = {"question": "Where?", "context": "In old Rome.", "answers": ["in Rome", "Rome"]}
    assert next(readers.read_questions([row])).answers == (Span("Rome", 7), Span("in Rome", -1))


def test_data_in_memory():
    pandas, arrow = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    columns = {"sentence": ["a", "b"], "label": np.array([1.0, 0.0])}
    rows = [("a", np.int64(1)), {"text": "b", "label": 0}]
    for data in (columns, pandas.DataFrame(columns), arrow.table(columns), rows, iter(rows)):
        assert pairs(read_labelled(data)) == [("a", "1"), ("b", "0")]
    assert pairs(read_labelled([("a", "b", 1), (("a", "b"), 1)])) == [(("a", "b"), "1")] * 2
    assert next(readers.read_tagged([(["a"], np.array([3]))])).tags == ("3",)
    assert next(readers.read_choices([("", "Q?", ("x", "y"), "y")])).answer == 1
    named = ReadOptions(text_column="x", label_column="y")
    assert pairs(read_labelled([{"x": "a", "y": ["p", "q"]}], named)) == [("a", "p", "q")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([("a", 1), ("b",)], r"the data, row 2: .*\(text, label\)"),
        ([{"x": "a", "label": 1}], "Name it with `text_column`"),
        ({"text": ["a"], "label": []}, "columns of one length"),
        (None, "Give a path"),
    ],
)
def test_faults_in_memory_name_rows_and_keywords(data, message):
    FLAGS.set(None)
    with pytest.raises(XLNetError, match=message):
        list(read_labelled(data))


@pytest.mark.parametrize("line", ["Hyvää päivää", "£5", "ação não é"])
def test_windows_1252_after_much_ascii(read, line):
    assert read(read_texts, "a.txt", ("plain\n" * 20_000 + line).encode("cp1252"))[-1] == line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_unusual_characters_do_not_change_the_encoding(read, encoding):
    long = "a " * 16_000 + "😀" * 9_000  # at one of two offsets, a read ends inside an emoji
    for text in ("abc\na\u200bb", "\x1b[31mé", long, "x" + long):
        assert read(read_texts, "a.txt", text.encode(encoding)) == text.split("\n")
