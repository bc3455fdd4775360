import io
import zipfile

import openpyxl
import pytest

from xlnet_ref import XLNetError, XLNetWarning
from xlnet_ref.text.readers import read_labelled, read_scored, read_tagged, read_texts, workbook

ROWS = [
    ["text", "label"],
    ['He said "no",\nand\tleft; twice', 1.0],
    [],
    [2024, True],
    ["é 中", "b"],
]


def book(**sheets):
    made, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():  # after the empty sheet that a new workbook has
        sheet = made.create_sheet(name)
        for row in rows:
            sheet.append(row)
    made.save(file)
    return file.getvalue()


def test_cells_stay_whole_and_rows_keep_their_numbers(read):
    found = [(x.line, x.text, *x.labels) for x in read(read_labelled, "a.XLSX", book(a=ROWS))]
    assert found == [(2, ROWS[1][0], "1"), (4, "2024", "true"), (5, "é 中", "b")]


def test_a_title_a_margin_and_a_stray_note(read):
    rows = [
        [None, "Tickets"],
        [],
        [None, "Text", "Score"],
        [None, "a b", 1.234],
        [None, "c d", 5, None, "?"],
    ]
    with pytest.warns(XLNetWarning, match="row 1: skipped"):
        found = read(read_scored, "a.xlsx", book(a=rows))
    assert [(x.text, x.value) for x in found] == [("a b", 1.234), ("c d", 5)]


def test_one_column_and_tagged_words(read):
    rows = [["text"], ["a, b; c"], [], ["d_x000D_\ne"]]
    assert read(read_texts, "a.xlsx", book(a=rows)) == ["a, b; c", "", "d\r\ne"]
    rows = [["word", "tag"], ["Ada", "B-PER"], ['"', "O"], [], ["so", "O"]]
    assert [x.words for x in read(read_tagged, "a.xlsx", book(a=rows))] == [("Ada", '"'), ("so",)]


def test_sheets_that_are_left_unread_are_named(read):
    content = book(train=ROWS, test=[["text", "label"], ["z", "c"]])
    with pytest.warns(XLNetWarning, match=r"'train', and not \['test'\].*--sheet"):
        assert len(read(read_labelled, "a.xlsx", content)) == 3
    for sheet in ("test", 3):
        assert [x.text for x in read(read_labelled, "a.xlsx", content, sheet=sheet)] == ["z"]
    with pytest.raises(XLNetError, match=r"no sheet 'dev'.*'train', 'test'"):
        read(read_labelled, "a.xlsx", content, sheet="dev")


def test_a_folder_may_mix_formats_and_hold_excels_lock(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(book(a=ROWS))
    (tmp_path / "~$a.xlsx").write_bytes(b"\x03Ada")
    (tmp_path / "b.csv").write_text("text,label\nz,c\n")
    assert [x.labels[0] for x in read_labelled(tmp_path)] == ["1", "true", "b", "c"]


def test_damaged_foreign_and_huge_files_are_refused(read, monkeypatch):
    with zipfile.ZipFile(foreign := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "no workbook")
    for content in (book(a=ROWS)[:-200], foreign.getvalue()):
        with pytest.raises(XLNetError, match="not a whole workbook"):
            read(read_labelled, "a.xlsx", content)
    with pytest.raises(XLNetError, match="row 2: the label is missing"):
        read(read_labelled, "a.xlsx", book(a=[["text", "label"], ["x", "#N/A"]]))
    monkeypatch.setattr(workbook, "MAX_UNPACKED", 1000)
    with pytest.raises(XLNetError, match="over 1,000 bytes"):
        read(read_labelled, "a.xlsx", book(a=ROWS))
