import csv
import datetime
import errno
import io
import json
import math
import os
import subprocess
import sys
import tracemalloc
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from tests.cli.test_tasks import load
from tests.models import random_model
from tests.tasks.helpers import model
from xlnet_ref.bulk import chunks
from xlnet_ref.bulk.job import BulkJob
from xlnet_ref.bulk.journal import open_journal
from xlnet_ref.cli import tasks
from xlnet_ref.cli.common import new_program, run_program
from xlnet_ref.text.formatting import as_spreadsheet_text, line, to_json

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

TEXTS = [f"The <mask> number {n}" + " of blocks" * (n % 4) for n in range(12)]
TABLE = "id,text,label\n" + "".join(f"{n:03},{text},x\n" for n, text in enumerate(TEXTS))
COMMANDS = [
    "classify judge",
    "classify several",
    "zero_shot judge --labels a,b",
    "embed bare",
    "embed bare --pooling none",
    "tag tagger",
    "answer beam --context blocks",
    "choose choice --option a --option b",
    "fill language",
    "score language",
    "generate language --max-new-tokens 2",
]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs in a folder that has in.csv, in chunks of about three rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 160)
    Path("in.csv").write_text(TABLE)

    def run(line, status=0, load=load):
        parser, commands = new_program("xl", "", "")
        tasks.register(commands, "xl", lambda args: load(args.model)._backend, lambda parser: None)
        found, printed = run_program(parser, line.split()), capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_format_holds_what_json_prints(run, command):
    Path("in.csv").write_text("".join(TABLE.splitlines(keepends=True)[:5]))
    command += " --input in.csv --keep id"
    rows = json_lines(run(f"{command} --json").out)
    assert [row["id"] for row in rows] == ["000", "001", "002", "003"]
    for name in ("a.jsonl", "a.parquet", "a.csv"):
        assert run(f"{command} --output {name}").out == ""
        run(f"{command} --output {name} --overwrite")
    assert json_lines(Path("a.jsonl").read_text()) == pq.read_table("a.parquet").to_pylist() == rows
    with open("a.csv", newline="") as file:
        for cells, row in zip(csv.DictReader(file), rows, strict=True):
            for name, value in row.items():
                if isinstance(value, str):
                    assert cells[name] == as_spreadsheet_text(value)
                else:
                    is_bool = isinstance(value, bool)
                    assert json.loads(cells[name].lower() if is_bool else cells[name]) == value
    outputs = {"a.csv", "a.jsonl", "a.parquet"}
    assert set(os.listdir()) == {"in.csv", *outputs, *(f".{name}.job" for name in outputs)}


def test_vectors_as_npy(run):
    run("embed bare --input in.csv --output a.npy")
    run("embed bare --input in.csv --output a.npy --overwrite")
    np.testing.assert_allclose(
        np.load("a.npy", mmap_mode="r"), load("bare").embed(TEXTS), atol=1e-6
    )


def test_kept_parquet_columns_keep_their_types_and_clashing_names_their_values(run):
    kept = {
        "id": pa.array([None] * 11 + [2**63], pa.uint64()),
        "day": [datetime.date(2020, 1, 2)] * 12,
        "price": [Decimal("1.50")] * 12,
    }
    pq.write_table(pa.table(kept | {"text": TEXTS, "label": range(12)}), "in.parquet")
    keep = "--keep id --keep day --keep price --keep label"
    run(f"classify judge --input in.parquet --output a.parquet {keep}")
    found = pq.read_table("a.parquet")
    assert found.select([*kept]).to_pydict() == pa.table(kept).to_pydict()
    assert found.schema.types[:3] == pa.table(kept).schema.types
    assert found["input_label"].to_pylist() == list(range(12))
    row = json_lines(run(f"classify judge --input in.parquet --json {keep}").out)[0]
    assert (row["day"], row["price"]) == ("2020-01-02", "1.50")


def test_plain_text_has_one_column_to_keep(run):
    Path("in.txt").write_text("one\n\nthree\n")
    rows = json_lines(run("tag tagger --input in.txt --keep text --json").out)
    assert [row["text"] for row in rows] == ["one", "", "three"]
    assert "no table" in run("tag tagger --input in.txt --keep id", 2).err


def test_no_rows_give_a_file_with_columns(run):
    Path("in.csv").write_text("id,text\n")
    run("tag tagger --input in.csv --output a.parquet --keep id")
    assert pq.read_table("a.parquet").to_pydict() == {"id": [], "entities": []}


BAD = {"unreadable": "7,too,many,cells", "refused-by-the-task": "007,short,x"}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_row_stops_after_the_earlier_results_or_is_marked(run, kind):
    lines = TABLE.splitlines()
    Path("bad.csv").write_text("\n".join([*lines[:8], BAD[kind], *lines[9:]]))
    command = "score language --span 0:15 --keep id --input"
    whole = [row["tokens"] for row in json_lines(run(f"{command} in.csv --json").out)]

    def written():
        return [row["tokens"] for row in json_lines(Path("a.jsonl").read_text())]

    printed = run(f"{command} bad.csv", 2)
    assert len(printed.out.splitlines()) == 7 and "error: bad.csv, line 9: " in printed.err
    assert "--resume" in run(f"{command} bad.csv --output a.jsonl", 2).err
    assert written() == whole[:7]
    assert "1 of 12 rows" in run(f"{command} bad.csv --output a.jsonl --resume --on-error mark").err
    assert written() == [*whole[:7], None, *whole[8:]]
    errors = [row["error"] for row in json_lines(Path("a.jsonl").read_text())]
    assert errors.pop(7).startswith("bad.csv, line 9: ") and not any(errors)

    run(f"{command} bad.csv --output a.jsonl --overwrite", 2)
    run(f"{command} in.csv --output a.jsonl --resume")
    assert written() == whole and not Path("a.jsonl.unfinished").exists()


def test_a_marked_vector_is_nan(run):
    Path("in.jsonl").write_text('{"text": "a"}\n{"text": \n{"text": []}\n{"text": "b"}\n')
    run("embed bare --input in.jsonl --output a.npy --on-error mark")
    assert np.isnan(np.load("a.npy")).all(1).tolist() == [False, True, True, False]


KILLED = """
import os, sys
from xlnet_ref.cli import main
from xlnet_ref.bulk import chunks, journal
chunks.CHUNK_CHARACTERS, append, count = 160, journal.Journal._append, iter(range(9))
def dying(self, entry):
    if next(count) == 3:
        self._file.write(b'{"inputs": "12'), self._file.flush()
        os._exit(9)  # as a kill does, it cleans up nothing
    append(self, entry)
journal.Journal._append = dying
main.main(sys.argv[1:])
"""


def test_a_killed_job_resumes_to_the_same_bytes(run, monkeypatch):
    import xlnet_ref

    load("bare").save("model")
    root = os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])
    monkeypatch.setenv("PYTHONPATH", root)
    command = "embed model --input in.csv --keep id --output"
    argv = f"{command} a.parquet".split()
    assert subprocess.run([sys.executable, "-c", KILLED, *argv]).returncode == 9
    assert not Path("a.parquet").exists()

    from xlnet_ref.cli.main import main

    Path("other.csv").write_text(TABLE.replace("number 1 ", "number one "))
    other = xlnet_ref.load("model")
    next(iter(other.tensors.values()))[...] += 1
    other.save("other")
    for refused in ([], ["--resume", "--pooling", "cls"], ["--resume", "--input", "other.csv"]):
        assert main(argv + refused) == 2
    assert main(["embed", "other", *argv[2:], "--resume"]) == 2

    seen, embed = [], BulkJob._run
    monkeypatch.setattr(BulkJob, "_run", lambda job, texts: seen.extend(texts) or embed(job, texts))
    assert main([*argv, "--resume"]) == 0
    assert TEXTS[0] not in seen and TEXTS[-1] in seen
    assert main(f"{command} b.parquet".split()) == 0
    assert Path("a.parquet").read_bytes() == Path("b.parquet").read_bytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--output in.csv --overwrite", "also an input"),
        ("--output mine.csv --overwrite", "already exists"),
        ("--output mine.csv --resume", "already exists"),
        ("--output mine.npy --overwrite", "already exists"),
        ("--output mine.parquet --overwrite", "already exists"),
        ("--output ours.csv", "--overwrite"),
        ("--output taken.csv --resume", "did not write"),
        ("--output a.xlsx", ".parquet"),
        ("--output a.npy --keep id", "no other column"),
        ("--output a.csv --keep idd", "'id', 'text'"),
        ("--output a.csv --input absent.csv", "Cannot read"),
        ("--resume", "--output"),
    ],
)
def test_what_is_refused_changes_nothing(run, line, message):
    Path("mine.csv").write_text("text,label,score\na,b,1\n")
    np.save("mine.npy", np.zeros((2, 2)))
    pq.write_table(pa.table({"embedding": [[1.0]]}), "mine.parquet")
    Path("taken.csv.unfinished").mkdir()
    Path("taken.csv.unfinished/notes").write_text("mine")
    run("embed bare a --output ours.csv")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = contents()
    assert message in run(f"embed bare --input in.csv {line}", 2).err
    assert contents() == before


def test_two_jobs_do_not_share_an_output(run):
    with open_journal(Path("a.csv"), may_exist=False):
        assert "Another job" in run("embed bare --input in.csv --output a.csv --resume", 2).err


def test_a_bar_shows_on_a_terminal_only(run, monkeypatch):
    assert "12/12" not in run("embed bare --input in.csv --output a.csv").err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "12/12" in run("embed bare --input in.csv --output b.csv").err


def test_printed_cells_survive_a_csv_reader_and_stay_text():
    cells = ['"open', 'a "b"', "=1+1", " @SUM(A1)", "-", "-1.5", "-0.5 1e-07", "a\tb\n"]
    (found,) = csv.reader(io.StringIO(line(cells, ["-4Xk", "=A1"])), delimiter="\t")
    assert found == ["-4Xk", "'=A1", *cells[:2], "'=1+1", "' @SUM(A1)", *cells[4:7], "a b "]


def test_csv_cells_stay_text(run):
    Path("in.csv").write_text("id,text\n=cmd(),a\n")
    run("choose choice --option =a --option =b --input in.csv --keep id --output a.csv")
    (row,) = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert row["id"] == "'=cmd()" and row["answer"][:2] == "'="


@pytest.mark.parametrize(
    "cell",
    [
        "-A1 good",
        "+1+1",
        "-A1",
        "@A1",
        "=1",
        "\t=1",
        "-1 -2",
        "-1e5-A1",
        "@ada hi",
        "-4X|cmd",
        "-so",
    ],
)
def test_one_rule_escapes_formulas_in_kept_columns_and_results(run, cell):
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), (cell, "a")])
    run("classify judge --input in.csv --keep id --output a.csv")
    (row,) = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert row["id"] == as_spreadsheet_text(cell) == "'" + cell


@pytest.mark.parametrize("cell", ["-4Xk", "-4Xk-9_a", "@ada", "-3", "+1.5e3", "--", "a=b"])
def test_what_cannot_be_a_formula_stays(cell):
    assert as_spreadsheet_text(cell) == cell


def test_redirected_output_is_utf_8(run, monkeypatch):
    Path("in.csv").write_text("id,text\n中é,a\n", "utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe := io.BytesIO(), "cp1252"))
    run("classify judge --input in.csv --keep id")
    assert pipe.getvalue().startswith("中é\t".encode())


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.npy", "a.parquet"])
def test_resume_refuses_an_output_that_is_not_whole(run, name, version):
    command = f"embed bare --input in.csv --output {name} --resume"
    run(command)
    if version == 1:
        record = json.loads(Path(f".{name}.job").read_text()) | {"xlnet_ref_results": 1}
        del record["output"], record["errors"]
        Path(f".{name}.job").write_text(json.dumps(record))
    assert "nothing to resume" in run(command).err
    whole = Path(name).read_bytes()
    for cut in 0, len(whole) - 3, whole.rfind(b"\n", 0, -1) + 1:
        Path(name).write_bytes(whole[:cut])
        assert name in run(command, 2).err and Path(name).read_bytes() == whole[:cut]


def test_resume_does_not_pass_marked_rows_off_as_results(run):
    Path("in.csv").write_text(TABLE + "1,too,many,cells\n")
    command = "classify judge --input in.csv --output a.csv --resume"
    run(f"{command} --on-error mark")
    assert "1 of its rows" in run(f"{command} --on-error mark").err
    assert "--on-error mark" in run(command, 2).err


@pytest.mark.parametrize("failing", range(1, 8))
def test_a_full_disk_names_the_file_and_loses_nothing(run, monkeypatch, failing):
    run("classify judge --input in.csv --output whole.csv")
    calls = iter(range(1, 99))

    def fsync(_):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    command = "classify judge --input in.csv --output a.csv --resume"
    message = run(command, 2).err
    assert "Cannot write a.csv: No space" in message and "--resume" in message
    run(command)
    assert Path("a.csv").read_bytes() == Path("whole.csv").read_bytes()


def test_no_open_file_is_deleted_or_renamed(run, monkeypatch):
    if not Path("/proc/self/fd").is_dir():
        pytest.skip("only Linux lists a process's open files")
    touched = []

    def checking(act):
        def checked(path, *others, **keywords):
            held = {os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()}
            touched.append((path.name, os.path.realpath(path) in held))
            return act(path, *others, **keywords)

        return checked

    for name in "unlink", "replace":
        monkeypatch.setattr(Path, name, checking(getattr(Path, name)))
    run("classify judge --input in.csv --output a.csv")
    assert ("results.jsonl", False) in touched and not any(is_open for _, is_open in touched)


def test_json_has_no_infinity():
    value = {"a": [math.inf, (math.nan, 1.5)], "b": np.array([-math.inf])}
    assert json.loads(to_json(value)) == {"a": [None, [None, 1.5]], "b": [None]}


def test_many_labels_do_not_multiply_by_the_rows(run, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 131_072)
    monkeypatch.setattr(chunks, "CHUNK_SCORES", 5_000)
    wide = model("sequence", labels=tuple(map(str, range(1000))))

    def peak(rows):
        Path("in.txt").write_text("a\n" * rows)
        tracemalloc.start()
        run("classify wide --input in.txt", load=lambda _: wide)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(100) < 2 * peak(10)


@pytest.mark.parametrize(
    ("line", "table", "other"),
    [
        ("embed judge", TABLE, "task"),
        ("classify several", TABLE, "model"),
        ("classify judge --max-length 5", TABLE, "--max-length"),
        ("classify judge", TABLE + "012,one more,x\n", "input"),
        ("classify judge", TABLE.replace("003", "903"), "input"),
    ],
)
def test_resume_does_not_keep_another_jobs_results(run, line, table, other):
    flags = "--input in.csv --output a.csv --keep id --resume"
    run(f"classify judge {flags}")
    before = Path("a.csv").read_bytes()
    assert "nothing to resume. " in run(f"classify judge {flags}").err
    Path("in.csv").write_text(table)
    assert f"made with another {other}" in run(f"{line} {flags}", 2).err
    Path(".a.csv.job").unlink()
    assert "Cannot tell if a.csv is this job's" in run(f"{line} {flags}", 2).err
    assert Path("a.csv").read_bytes() == before


def test_standard_input_is_not_overwritten(run):
    load("judge").save("model")
    run("classify judge --input in.csv --output a.csv --keep text")
    before, flags = Path("a.csv").read_bytes(), ["--input", "-", "--output", "a.csv", "--overwrite"]
    with open("a.csv") as stdin:
        command = [sys.executable, "-m", "xlnet_ref", "classify", "model", *flags]
        ended = subprocess.run(command, stdin=stdin, capture_output=True, text=True)
    assert (ended.returncode, Path("a.csv").read_bytes()) == (2, before)
    assert "also an input" in ended.stderr


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        (5, 4.5, 5.0),
        (None, 3, None),
        ({"a": 1}, {"a": 2, "b": "x"}, {"a": 1, "b": None}),
        ([], [1], []),
    ],
)
def test_a_kept_column_may_widen_late(run, early, late, expected):
    rows = [
        {"text": text, "price": price}
        for text, price in zip(TEXTS, [early] * 11 + [late], strict=True)
    ]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run("classify judge --input in.jsonl --output a.parquet --keep price")
    assert pq.read_table("a.parquet")["price"].to_pylist() == [expected] * 11 + [late]


def test_a_kept_column_of_two_types_is_named(run):
    rows = [{"text": text, "price": 5 if n < 11 else "five"} for n, text in enumerate(TEXTS)]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert (
        "'price'" in run("classify judge --input in.jsonl --output a.parquet --keep price", 2).err
    )


def test_only_the_parquet_columns_in_use_are_read(run):
    times = pa.array(range(12), pa.timestamp("ns"))
    beyond = pa.array([2**31 - 1] * 12, pa.date32())  # no Python date is that late
    pq.write_table(pa.table({"when": times, "odd": beyond, "text": TEXTS}), "in.parquet")
    run("classify judge --input in.parquet --output a.parquet --keep when")
    assert pq.read_table("a.parquet")["when"].combine_chunks() == times
    assert "column 'odd'" in run("classify judge --input in.parquet --keep odd", 2).err


def test_two_columns_of_text_without_a_header_are_not_paired_in_silence(run):
    Path("in.csv").write_text(
        "Ana Reyes,The soup was cold when it came.\nTom Baker,We liked the view from the top.\n"
    )
    assert "--text-column 2" in run("classify judge --input in.csv", 2).err
    assert "warning" not in run("classify judge --input in.csv --text-column 2").err


def test_the_output_goes_to_its_place_in_one_rename(run, monkeypatch):
    moves, replace = [], Path.replace
    monkeypatch.setattr(
        Path, "replace", lambda a, b: moves.append((a.name, b.name)) or replace(a, b)
    )
    run("classify judge --input in.csv --output a.csv")
    assert moves[0] == ("output.partial", "a.csv")


def test_a_running_job_is_not_called_unfinished(run):
    with open_journal(Path("a.csv"), may_exist=False) as journal:
        journal.start({}, resume=False)
        assert (
            "Another job is writing" in run("classify judge --input in.csv --output a.csv", 2).err
        )


def test_outputs_that_are_not_finite_are_an_error(run):
    broken = random_model("sequence", text=True, dtype="float32")
    broken.tensors["transformer.word_embedding.weight"][...] *= 1e37
    failed = run("classify m --input in.csv --output a.csv", 2, load=lambda _: broken)
    assert "NaN or infinity" in failed.err and not Path("a.csv").exists()
