"""The graphs against the golden tensors, with no NumPy model between them."""

import numpy as np
import pytest

import xlnet_onnx
from tests.devices import DEVICE
from xlnet_ref.conformance.cases import GOLDEN, counted, listed_cases, read_case, result

# The engine takes token ids, masks no heads, and has no reversed text as pretraining does.
LEFT_OUT = {"inputs_embeds", "head_mask"}
INNER_VALUES = ("mems", "attentions", "hidden_states")
FOLDERS = [GOLDEN / "cases" / name for name in listed_cases() if "pretraining" not in name]
FOLDERS += sorted(path for path in (GOLDEN / "bert_cases").iterdir() if path.is_dir())
CASES = [x for x in FOLDERS if LEFT_OUT.isdisjoint(read_case(x).segments[0][0])]


@pytest.mark.parametrize("folder", CASES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_golden_case(folder, tmp_path):
    xlnet_onnx.export(folder, tmp_path)
    engine, case, mems = xlnet_onnx.load(tmp_path, DEVICE, threads=1), read_case(folder), None
    for inputs, outputs in case.segments:
        found = engine(**inputs, mems=mems, use_mems=len(case.segments) > 1)
        for name in outputs.keys() - INNER_VALUES:
            kept, expected = counted(name, outputs[name], inputs), outputs[name]
            tolerance = 1e-5 * max(1, np.abs(expected[kept]).max())
            np.testing.assert_allclose(result(found, name)[kept], expected[kept], 0, tolerance)
        mems = found.mems
    if case.loss is not None:
        assert found.loss == pytest.approx(float(case.loss), abs=1e-5, rel=1e-5)
