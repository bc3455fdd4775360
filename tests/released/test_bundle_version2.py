"""A bundle of format version 2 must go on opening. Never regenerate it: add a folder.

xlnet-onnx export version1/run version2/bundle --no-segment-ids
"""

from pathlib import Path

import pytest

import xlnet_onnx
import xlnet_ref

BUNDLE, SOURCE = (Path(__file__).parent / name for name in ("version2/bundle", "version1/run"))


def test_it_gives_its_stored_answers_and_matches_its_checkpoint():
    assert xlnet_onnx.verify(BUNDLE).problems == []
    report = xlnet_onnx.verify(BUNDLE, SOURCE, texts=["the Work"])
    assert report.problems == []
    assert set(report.errors) == {"model.onnx", "recurrent.onnx", "head.onnx", "engine.onnx"}


def test_it_keeps_its_manner_and_decodes_in_any_order():
    engine, model = xlnet_onnx.load(BUNDLE), xlnet_ref.load(SOURCE, segment_ids=False)
    assert engine.embed([("the", "Work")]) == pytest.approx(
        model.embed([("the", "Work")]), abs=1e-5
    )
    found, expected = (each.fill(["the <mask> of <mask>"])[0] for each in (engine, model))
    assert [each.token_ids for each in found] == [each.token_ids for each in expected]
    prompts = ["the", "the Work of"]
    assert engine.generate_many(prompts) == model.generate_many(prompts)
