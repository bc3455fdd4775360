"""seq2seq and beams on the engine's cache."""

import pytest

import xlnet_onnx
from tests.devices import DEVICE
from tests.tasks.helpers import LONG, TEXTS
from tests.tasks.test_seq2seq import TEMPLATE, writer

INPUTS = [TEXTS[0], "", LONG[:150], (TEXTS[2], TEMPLATE)]


def engine_of(folder, *precision, device="cpu"):
    writer("plm").save(folder / "model")
    xlnet_onnx.export(folder / "model", folder / "bundle", *precision)
    return xlnet_onnx.load(folder / "bundle", device=device, threads=1)


def test_the_engine_writes_what_numpy_does(tmp_path):
    engine, model = engine_of(tmp_path, device=DEVICE), writer("plm")
    for found, expected in zip(engine.seq2seq(INPUTS), model.seq2seq(INPUTS), strict=True):
        assert found.token_ids == expected.token_ids
        assert found.score == pytest.approx(expected.score, abs=1e-4)
    options = {"num_beams": 3, "max_new_tokens": 4}
    assert engine.generate_many(TEXTS, **options) == model.generate_many(TEXTS, **options)


@pytest.mark.parametrize(("precision", "apart"), [(["int8"], 0.1), (["fp16", "portable"], 0.01)])
def test_every_precision_scores_its_best_about_as_high(tmp_path, precision, apart):
    found = [each.score for each in engine_of(tmp_path, *precision).seq2seq(INPUTS)]
    assert found == pytest.approx([x.score for x in writer("plm").seq2seq(INPUTS)], abs=apart)
