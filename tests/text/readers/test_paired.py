"""Sources with their targets."""

import pytest

from xlnet_ref import XLNetError
from xlnet_ref.text.readers import ReadOptions, read_paired
from xlnet_ref.text.readers.opening import read_source
from xlnet_ref.text.readers.paired import sources
from xlnet_ref.text.readers.source import Source

PAIRS = [("A dog runs, fast.", "Ein Hund läuft."), ("Two men sit.", "Zwei Männer sitzen.")]


def lines(form, head=""):
    return head + "".join(form.format(a, b, n) + "\n" for n, (a, b) in enumerate(PAIRS))


TABLES = [
    ("a.tsv", lines("{}\t{}"), {}),
    ("a.txt", lines("{}\t{}"), {"text_column": 1}),
    ("a.tsv", lines("{}\t{}\t"), {}),
    ("a.tsv", lines("{}\t{}", "en\tde\n"), {}),
    ("a.tsv", lines("{1}\t{0}", "de\ten\n"), {"text_column": "en"}),
    ("a.csv", lines('{2},{1},"{0}"', "id,Target,Source\n"), {}),
    ("a.csv", lines('"{}",{},x', "article,highlights,url\n"), {}),
    ("a.jsonl", lines('{{"summary": "{1}", "document": "{0}"}}'), {}),
    (
        "a.jsonl",
        lines('{{"id": {2}, "translation": {{"de": "{1}", "en": "{0}"}}}}'),
        {"text_column": "en"},
    ),
]


@pytest.mark.filterwarnings("error:.*(header|data)")
@pytest.mark.parametrize(("name", "content", "options"), TABLES)
def test_tables_give_their_pairs_and_their_sources(tmp_path, name, content, options):
    (path := tmp_path / name).write_text(content, "utf-8")
    assert [pair.text for pair in read_paired(path, ReadOptions(**options))] == PAIRS
    assert list(read_source(Source(ReadOptions(**options)), path, sources)) == [a for a, _ in PAIRS]


def test_a_template_is_read_by_its_name():
    rows = [{"template": "Ein <mask>", "source": "A dog", "target": "Ein Hund"}]
    assert list(read_source(Source(None), rows, sources)) == [("A dog", "Ein <mask>")]


def test_two_files_go_line_by_line(tmp_path):
    (tmp_path / "en").write_text("a\tb\n\nc\u2028d\n\n\n", "utf-8")
    (tmp_path / "de").write_bytes('x\ty\r\n\r\n"ä, z'.encode("utf-16"))
    found = [(x.line, *x.text) for x in read_paired(tmp_path / "en", targets=tmp_path / "de")]
    assert found == [(1, "a\tb", "x\ty"), (3, "c\u2028d", '"ä, z')]
    assert [pair.text for pair in read_paired(["a"], targets=["x"])] == [("a", "x")]


@pytest.mark.parametrize(
    ("name", "content", "targets", "message"),
    [
        ("en", "a\nb\nc\n", "x\ny\n", r"en has 3 line\(s\), but .*de has 2"),
        ("en", "a\nb\nc\n", "x\n\nz\n", "de, line 2: the line is blank"),
        ("a.tsv", "source\ttarget\na\t\n", None, "line 2: a source or target is empty"),
        ("en", "a\n", "x\ny\n", r"has 1 line\(s\), but"),
        ("en.txt", "One, two.\nThree, four.\n", None, "no targets.*`targets`"),
        ("en.csv", "text\na\n", "x\n", "two plain files"),
        ("en.csv", "source\na\nb\n", None, "there is no target"),
        ("a.jsonl", '{"de": "x", "en": "a"}', None, "which column holds the source"),
        ("a.tsv", "en\tde\tfr\na\tb\tc\n", None, "which column holds the source"),
    ],
)
def test_what_does_not_pair_up_is_refused(tmp_path, name, content, targets, message):
    (tmp_path / name).write_text(content)
    (tmp_path / "de").write_text(targets or "")
    with pytest.raises(XLNetError, match=message):
        list(read_paired(tmp_path / name, targets=targets and tmp_path / "de"))


def test_a_line_that_is_blank_in_one_file_can_be_skipped():
    errors = []
    found = read_paired(["a", "", "c"], targets=["x", "y", "z"], on_error=errors.append)
    assert [pair.text for pair in found] == [("a", "x"), ("c", "z")] and len(errors) == 1


def test_several_targets_are_read_only_for_a_caller_that_uses_them():
    rows, options = (
        [{"dialogue": "a", "s1": "x", "s2": "y"}],
        ReadOptions(label_column=["s1", "s2"]),
    )
    (pair,) = read_paired(rows, options, several_targets=True)
    assert (pair.text, pair.other_targets) == (("a", "x"), ("y",))
    with pytest.raises(XLNetError, match="several"):
        list(read_paired(rows, options))
