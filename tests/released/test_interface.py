"""version2/interface.json is `interface.py`'s account of that release. Never regenerate it."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

import xlnet_onnx
from tests.released import interface
from xlnet_ref.cli.main import main
from xlnet_ref.text import readers

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "version2/interface.json").read_text())


@pytest.mark.parametrize("part", RELEASED)
def test_nothing_has_gone(part):
    found = getattr(interface, part)(*[HERE / "version2/bundle"] * (part == "routes"))
    # A flag may become one that can be repeated.
    found = {name: [*words, *(x.removesuffix("+") for x in words)] for name, words in found.items()}
    gone = {name: set(old) - set(found[name]) for name, old in RELEASED[part].items()}
    assert not {name: words for name, words in gone.items() if words}


def test_the_readers_log_under_their_documented_name(caplog):
    with caplog.at_level("INFO", "xlnet_ref.text.readers"):
        (row,) = readers.read_labelled([("a", "b")], readers.ReadOptions(format=None))
    assert (row.text, row.labels) == ("a", ("b",))
    assert [record.name for record in caplog.records] == ["xlnet_ref.text.readers"]


def test_a_pickled_engine_opens(monkeypatch):
    monkeypatch.chdir(HERE)  # the pickle has a relative path, so that it opens in any checkout
    engine = pickle.loads((HERE / "version2/engine.pickle").read_bytes())
    expected = xlnet_onnx.load("version2/bundle", threads=1).embed(["the Work"])
    assert engine.embed(["the Work"]) == pytest.approx(expected)


def test_a_stopped_job_with_flags_resumes(tmp_path):
    job = shutil.copytree(HERE / "job1_zero_shot", tmp_path / "job")
    words = ["zero_shot", job / "model", "--input", job / "texts.csv", "--labels", "a, b"]
    words += [
        "--max-length",
        20,
        "--output",
        job / "labels.jsonl",
        "--resume",
        "--on-error",
        "mark",
    ]
    assert main(list(map(str, words))) == 0
    rows = [json.loads(line) for line in (job / "labels.jsonl").read_text().splitlines()]
    assert [bool(row["error"]) for row in rows] == [False, True, False]
