"""results2/ has an output with its record, of version 2. Never regenerate it."""

import shutil
from pathlib import Path

import pytest

from xlnet_onnx.cli import main

HERE = Path(__file__).parent


@pytest.mark.parametrize("folder", ["results1", "results2"])
def test_each_versions_record_tells_a_whole_output_from_a_cut_one(tmp_path, capsys, folder):
    job, bundle = shutil.copytree(HERE / folder, tmp_path / "job"), HERE / "version3/bundle"
    output = job / "vectors.npy"
    command = ["embed", str(bundle), "--input", str(job / "texts.csv"), "--output", str(output)]
    assert main([*command, "--resume"]) == 0
    output.write_bytes(output.read_bytes()[:-4])
    assert main([*command, "--resume"]) == 2
    assert "cut short" in capsys.readouterr().err
