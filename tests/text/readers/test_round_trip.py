"""What a standard writer wrote comes back, or else a stop's advice brings it back."""

import csv
import io
import json
import re
import shlex

import openpyxl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from xlnet_ref.cli.common import Parser, add_flags, from_flags
from xlnet_ref.errors import XLNetError
from xlnet_ref.text.readers import ReadOptions, read_labelled, read_paired, read_scored, read_texts

pytestmark = pytest.mark.filterwarnings("error")
MANY = settings(max_examples=10 * settings().max_examples)

PARSER = Parser()
add_flags(PARSER, ReadOptions)
FLAG = r"--(?:(?:no-)?(?:header|quotes)|[a-z-]+ (?:'[^']*'|[\w-]+|,))"
WORDS = ["the", "film", "was", "slow", "café", "and", "rather", "long", "Zoë", "liked"]
ODD = [", ", ",", ";", "; ", "|", "\t", '"', '""', ' "so" ', "\n", "\n\n", "'", " 12", "1,5", "?"]
PLAIN = st.lists(st.sampled_from(WORDS), min_size=4, max_size=7).map(" ".join)
EDGE = st.sampled_from(["", "", "", '"', ".", "="])
TEXTS = PLAIN | st.tuples(EDGE, PLAIN, st.sampled_from(ODD), PLAIN, EDGE).map("".join)
LABELS = [["0", "1"], ["positive", "negative"], ["billing", "late delivery"]]
HEADERS = [None, ("text", "label"), ("Review", "CLASS"), ("Kritik", "Urteil")]


def readings(reader, path, flags=(), depth=4):
    """The rows without any option or, if that stops, by each way of following the advice."""
    try:
        yield reader(path, from_flags(ReadOptions, PARSER.parse_args(flags)))
    except XLNetError as error:
        assert "ass --" in str(error) or "with --" in str(error) or flags, error
        for step in re.findall(f"{FLAG}(?: {FLAG})*", str(error)) if depth else ():
            step = re.sub("--encoding,", "", step)
            if not re.match(r"--(skip-lines|text-column|label-column) (passes|and)", step):
                yield from readings(reader, path, [*flags, *shlex.split(step)], depth - 1)


def labelled(path, options):
    return [(row.text, *row.labels) for row in read_labelled(path, options)]


def texts(path, options):
    return list(read_texts(path, options))


@st.composite
def tables(draw):
    """Texts with labels, and the cells of a table that holds them among other columns."""
    labels = draw(st.sampled_from(LABELS))
    found = draw(st.lists(TEXTS, min_size=4, max_size=8, unique=True))
    rows = [(text, labels[n % 2]) for n, text in enumerate(found)]
    header, order = draw(st.sampled_from(HEADERS)), draw(st.sampled_from([1, -1]))
    cells = [[*row][::order] for row in ([header] if header else []) + rows]
    extra = draw(st.sampled_from([None, "id", "", "date"]))
    for n, row in enumerate(cells, 0 if header else 1) if extra is not None else ():
        row.insert(0, extra if n == 0 else f"2024-01-{n:02}" if extra == "date" else str(n + 1))
    if draw(st.booleans()):
        cells.insert(2, [])
    if header and draw(st.booleans()):
        cells[:0] = [["Reviews of May"], []]
    return rows, cells


@st.composite
def dialects(draw):
    """A file's name, and a function that writes cells to bytes."""
    delimiter, end = draw(st.sampled_from("\t,;|")), draw(st.sampled_from(["\n", "\r\n"]))
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))

    def written(cells):
        file = io.StringIO()
        csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=end).writerows(cells)
        return file.getvalue().encode(encoding)

    return "a.tsv" if delimiter == "\t" else "a.csv", written, ["--encoding", encoding]


def check(reader, path, expected, encoding=()):
    """A message cannot know the encoding, so the user gives that."""
    try:
        reader(path, ReadOptions())
    except XLNetError as error:
        flags = encoding if "is encoded" in str(error) else ()
        assert expected in readings(reader, path, flags), error
    else:
        assert reader(path, ReadOptions()) == expected


@MANY
@given(tables(), dialects())
def test_what_the_csv_module_writes(tmp_path, table, dialect):
    (rows, cells), (name, written, encoding) = table, dialect
    (path := tmp_path / name).write_bytes(written(cells))
    check(labelled, path, rows, encoding)
    check(texts, path, [text for text, _ in rows], encoding)


@MANY
@given(tables())
def test_a_tsv_without_quoting(tmp_path, table):
    rows, cells = table
    assume(not any(re.search("[\t\n]", text) for text, _ in rows))
    # A program that quotes would have written these very bytes for other texts.
    assume(not any(re.fullmatch('".*("".*|[,;].*)"', text) for text, _ in rows))
    assume(not all(text[0] == text[-1] == '"' for text, _ in rows[:2]))
    (path := tmp_path / "a.tsv").write_text("".join("\t".join(x) + "\n" for x in cells), "utf-8")
    check(labelled, path, rows)


@given(tables())
def test_what_openpyxl_writes(tmp_path, table):
    (rows, cells), book = table, openpyxl.Workbook()
    for row in cells:
        book.active.append(row)
    for row in book.active.iter_rows():
        for cell in row:
            cell.data_type = "s" if cell.data_type == "f" else cell.data_type
    book.save(tmp_path / "a.xlsx")
    check(labelled, tmp_path / "a.xlsx", rows)


@given(st.lists(st.tuples(st.text(), st.sampled_from(LABELS[2])), min_size=1), st.booleans())
def test_what_the_json_module_writes(tmp_path, rows, as_lines):
    objects = [{"label": label, "id": n, "text": text} for n, (text, label) in enumerate(rows)]
    content = "\n".join(map(json.dumps, objects)) if as_lines else json.dumps(objects, indent=1)
    (tmp_path / "a.json").write_text(content)
    assert labelled(tmp_path / "a.json", None) == rows


@given(st.lists(TEXTS, min_size=3, max_size=6, unique=True), dialects(), st.data())
def test_numbers_and_pairs(tmp_path, found, dialect, data):
    name, written, encoding = dialect
    values = [data.draw(st.integers(-999, 999)) / 100 for _ in found]
    mark, path = data.draw(st.sampled_from(".,")), tmp_path / name
    cells = [(text, str(x).replace(".", mark)) for text, x in zip(found, values, strict=True)]
    path.write_bytes(written([("text", "score"), *cells]))
    check(lambda *given: [x.value for x in read_scored(*given)], path, values, encoding)
    pairs = list(zip(found, found[::-1], strict=True))
    path.write_bytes(written([("source", "target"), *pairs]))
    check(lambda *given: [x.text for x in read_paired(*given)], path, pairs, encoding)
