import io
import re
import zipfile

import openpyxl
import pytest

from xlnet_ref import XLNetError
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
    found = read(read_scored, "a.xlsx", book(a=rows))
    assert [(x.text, x.value) for x in found] == [("a b", 1.234), ("c d", 5)]


def test_one_column_and_tagged_words(read):
    rows = [["text"], ["a, b; c"], [], ["d_x000D_\ne"]]
    assert read(read_texts, "a.xlsx", book(a=rows)) == ["a, b; c", "", "d\r\ne"]
    rows = [["word", "tag"], ["Ada", "B-PER"], ['"', "O"], [], ["so", "O"]]
    assert [x.words for x in read(read_tagged, "a.xlsx", book(a=rows))] == [("Ada", '"'), ("so",)]


def rewritten(content, old, new, **more):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as target:
        source = zipfile.ZipFile(io.BytesIO(content))
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
        for name, part in more.items():
            target.writestr(f"xl/{name}.xml", part)
    return file.getvalue()


def test_text_is_unescaped_once(read):
    names = ["shot_x1080_v2", "img_x005F_x0001_a"]
    content = book(a=[["text"], *([name] for name in names)])
    assert read(read_texts, "a.xlsx", content) == ["shot_x1080_v2", "img_x0001_a"]
    # Excel keeps its texts in a shared table.
    cell = b't="inlineStr"><is><t>shot_x1080_v2</t></is>'
    main = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    table = f'<sst xmlns="{main}"><si><t>a_x005F_x000D_b_x000D_c</t></si></sst>'
    content = rewritten(content, cell, b't="s"><v>0</v>', strings=table)
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    part = f'<Override PartName="/xl/strings.xml" ContentType="{kind}"/><Default Extension="rels"'
    content = rewritten(content, b'<Default Extension="rels"', part.encode())
    assert read(read_texts, "a.xlsx", content)[0] == "a_x000D_b\rc"


def test_merged_cells_read_as_the_sheet_shows_them(read):
    made = openpyxl.Workbook()
    for row in ["Tickets"], ["label", "text"], ["x", "a"], [None, "b"], ["y", "c"], [None, "d"]:
        made.active.append(row)
    for area in "A1:B1", "A3:A4", "A5:A6":
        made.active.merge_cells(area)
    made.save(file := io.BytesIO())
    assert [x.labels[0] for x in read(read_labelled, "a.xlsx", file.getvalue())] == [*"xxyy"]


def test_errors_and_unsaved_formulas_are_bad_rows_only_where_they_are_needed(tmp_path):
    rows = [["text", "label", "n"], ["#REF!", 1], ["=C3", 0], ["fine", 1, "=1/0"], ["=C5", 0]]
    saved = b'<c r="A5" t="str"><f>C5</f><v>saved</v>'
    sheet = zipfile.ZipFile(io.BytesIO(book(a=rows))).read("xl/worksheets/sheet2.xml")
    unsaved = re.search(b'<c r="A5">.*?(?=</c>)', sheet)[0]
    (tmp_path / "a.xlsx").write_bytes(rewritten(book(a=rows), unsaved, saved))
    errors = []
    found = read_labelled(tmp_path / "a.xlsx", on_error=errors.append)
    assert [x.text for x in found] == ["fine", "saved"]
    assert "cell A2 holds the error #REF!" in str(errors[0])
    assert "cell A3 is a formula with no saved value" in str(errors[1])


def test_a_far_cell_widens_only_its_own_row(read, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_CELLS", 20_000)
    content = book(a=[["text"], {"A": "a b", "XFD": "x"}, *[["c d"]] * 50])
    assert read(read_texts, "a.xlsx", content) == ["a b"] + ["c d"] * 50
    monkeypatch.setattr(workbook, "MAX_CELLS", 10_000)
    with pytest.raises(XLNetError, match="XFD2"):
        read(read_texts, "a.xlsx", content)


def test_a_sheet_of_notes_is_no_data(read):
    assert len(read(read_labelled, "a.xlsx", book(Notes=[["Exported in May"]], a=ROWS))) == 3
    with pytest.raises(XLNetError, match="--sheet Notes"):
        read(read_labelled, "a.xlsx", book(Notes=ROWS, a=ROWS))


def test_two_sheets_of_data_stop(read):
    content = book(train=ROWS, test=[["text", "label"], ["z", "c"]])
    with pytest.raises(XLNetError, match="--sheet train, or --sheet test"):
        read(read_labelled, "a.xlsx", content)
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
