"""A bundle of format version 3 must go on opening. Never regenerate it: add a folder.

xlnet-onnx export version1/run version3/bundle
"""

from pathlib import Path

import xlnet_onnx

BUNDLE, SOURCE = (Path(__file__).parent / name for name in ("version3/bundle", "version1/run"))


def test_it_gives_its_stored_answers_and_matches_its_checkpoint():
    assert xlnet_onnx.verify(BUNDLE).problems == []
    report = xlnet_onnx.verify(BUNDLE, SOURCE, texts=["the Work"])
    assert report.problems == []
    assert {"model.onnx", "engine.onnx", "gpu.onnx"} < set(report.errors)
