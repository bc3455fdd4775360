"""Version 1 of a standalone folder, exported from version4/run. Never regenerate it."""

from pathlib import Path

import xlnet_onnx

HERE = Path(__file__).parent


def test_it_gives_its_examples_and_its_sources_answers():
    report = xlnet_onnx.verify(HERE / "standalone1", HERE / "version4/run", texts=["a name，1"])
    assert report.problems == [] and report.text_rows == 1
