"""Files that a released version stored must open whole. Never regenerate them: add a folder.

`run` is the command below, stopped after step 3. `bundle` and `trace.npz` were made from it.
"""

import shutil
from pathlib import Path

import pytest

import xlnet_onnx
from tests.checkpoint.files import FIXTURES
from tests.training.runs import result_of
from xlnet_ref.cli.main import main

STORED = Path(__file__).parent / "version1"
PRETRAIN = [
    *("pretrain", STORED / "corpus.txt", "--config", STORED / "shape.json"),
    *("--tokenizer", FIXTURES / "sentencepiece", "--length", 16, "--batch-size", 2, "--steps", 6),
]


def test_a_stored_bundle_still_matches_its_stored_checkpoint():
    report = xlnet_onnx.verify(STORED / "bundle", STORED / "run", texts=["the Work"])
    assert report.problems == []
    assert set(report.errors) == {"model.onnx", "recurrent.onnx", "head.onnx"}


def test_a_stored_run_ends_as_one_that_was_never_stopped(tmp_path, capsys):
    shutil.copytree(STORED / "run", tmp_path / "resumed")
    resumed, _ = result_of(capsys, *PRETRAIN, "--out", tmp_path / "resumed", "--resume")
    whole, _ = result_of(capsys, *PRETRAIN, "--out", tmp_path / "whole")
    del whole["start_held_out_loss"]  # version 1 did not measure it
    assert resumed == pytest.approx(whole, rel=1e-4)  # the first steps ran on another machine
    log = (tmp_path / "resumed/log.jsonl").read_text()
    assert log.startswith((STORED / "run/log.jsonl").read_text())


def test_a_stored_trace_still_compares(tmp_path):
    fresh = str(tmp_path / "trace.npz")
    assert main(["trace", str(STORED / "run"), "the Work", "--out", fresh]) == 0
    assert main(["compare", str(STORED / "trace.npz"), fresh]) == 0
