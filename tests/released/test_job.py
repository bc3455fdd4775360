"""job1/ is a journal of version 1, as a bad row left it. Never regenerate it."""

import shutil
from pathlib import Path

import numpy as np

import xlnet_onnx
from xlnet_onnx.cli import main

HERE = Path(__file__).parent


def test_a_stopped_job_resumes(tmp_path):
    job, bundle = shutil.copytree(HERE / "job1", tmp_path / "job"), HERE / "version1/bundle"
    paths = ["--input", str(job / "texts.csv"), "--output", str(job / "vectors.npy")]
    assert main(["embed", str(bundle), *paths, "--resume", "--on-error", "mark"]) == 0
    first, bad, last = np.load(job / "vectors.npy")
    expected = xlnet_onnx.load(bundle, threads=1).embed(["New York is a city.", "The end."])
    np.testing.assert_allclose([first, last], expected, atol=1e-5)
    assert np.isnan(bad).all()


def test_a_finished_job_is_known_by_its_record(tmp_path, capsys):
    """results1/ has an output with its record, of version 1."""
    job, bundle = shutil.copytree(HERE / "results1", tmp_path / "job"), HERE / "version3/bundle"
    paths = ["--input", str(job / "texts.csv"), "--output", str(job / "vectors.npy"), "--resume"]
    assert main(["embed", str(bundle), *paths]) == 0
    assert "nothing to resume. " in capsys.readouterr().err
    assert main(["embed", str(bundle), *paths, "--normalize"]) == 2
