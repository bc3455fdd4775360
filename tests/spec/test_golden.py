"""The public call against transformers and the authors' code."""

import hashlib
import json
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlnet_ref
from xlnet_ref.conformance.cases import GOLDEN, counted, listed_cases, read_case, result

CASES = list(listed_cases())
SHARED_CASES = [
    *("plain", "padding_segments", "relu_clamp", "mems", "uni_same_length_mems"),
    *("plm", "plm_mems_bi_data", "classification", "squad"),
]
TOLERANCE = {"float64": 1e-10, "float32": 1e-5}
both_types = pytest.mark.parametrize("dtype", TOLERANCE)
load = cache(xlnet_ref.load)


@cache
def read(folder):
    case = read_case(folder)
    return case.segments, case.loss, case.gradients


def output(out, name, inputs):
    """One of our results, in the layout that the cases store."""
    if name == "mems":
        return np.stack(out.mems.states_LBMD)
    if name == "hidden_states":
        return np.concatenate(out.hidden_states, axis=1)
    if name == "attentions" and "target_mapping" in inputs:
        return np.stack([np.concatenate(streams, axis=2) for streams in out.attentions])
    return result(out, name)


def assert_agrees(name, actual, expected, dtype):
    assert (actual.shape, actual.dtype) == (expected.shape, dtype), name
    scale = max(1, np.abs(expected).max()) if dtype == "float32" else 1
    tolerance = TOLERANCE[dtype] * scale
    np.testing.assert_allclose(actual, expected, 0, tolerance, equal_nan=False, err_msg=name)


def check(model, segments, loss, gradients, dtype="float64"):
    mems = None
    for number, (inputs, outputs) in enumerate(segments):
        assert outputs
        keywords = inputs | {"mems": mems, "use_mems": len(segments) > 1}
        keywords |= {f"output_{name}": name in outputs for name in ("attentions", "hidden_states")}
        results = [model(**keywords)]
        if loss is not None and number == len(segments) - 1:
            results.append(step := model.loss_and_gradients(**keywords))
            assert step.gradients.keys() == gradients.keys()
            assert_agrees("loss", np.array([r.loss for r in results], dtype), loss.repeat(2), dtype)
            for name, expected in gradients.items():
                assert_agrees(f"gradient of {name}", step.gradients[name], expected, dtype)
        for out in results:
            for name, expected in outputs.items():
                if name == "attentions" and "target_mapping" in inputs:
                    expected = rows_of_targets(expected, inputs["target_mapping"])
                actual, kept = output(out, name, inputs), counted(name, expected, inputs)
                assert actual.shape == expected.shape, name
                assert_agrees(name, actual[kept], expected[kept], dtype)
        mems = results[-1].mems


def rows_of_targets(attentions, target_mapping):
    """transformers has a query row for every position; we have one for each target."""
    content, query = attentions.swapaxes(0, 1)
    return np.concatenate([content, target_mapping[:, None] @ query], axis=3)


@both_types
@pytest.mark.parametrize("case", CASES)
def test_golden_case(case, dtype):
    folder = GOLDEN / "cases" / case
    check(load(folder, dtype), *read(folder), dtype)


@both_types
@pytest.mark.parametrize("case", SHARED_CASES)
def test_case_recorded_from_the_authors_code(case, dtype, shared):
    folder = shared / "authors" / case
    check(load(folder, dtype), *read(folder), dtype)


def test_golden_files_are_those_of_the_manifest():
    manifest, cases = json.loads((GOLDEN / "manifest.json").read_text()), GOLDEN / "cases"
    files = {f.relative_to(cases).as_posix(): f for f in cases.rglob("*") if f.is_file()}
    hashes = {name: hashlib.sha256(file.read_bytes()).hexdigest() for name, file in files.items()}
    assert hashes == manifest["sha256"] | manifest["masks_sha256"]
    assert sum(file.stat().st_size for file in files.values()) < 2_700_000  # they are in the wheel


def pad(array, sides, *axes, value=0):
    widths = [sides if axis - array.ndim in axes else (0, 0) for axis in range(array.ndim)]
    return np.pad(array, widths, constant_values=value)


def padded(inputs, outputs, sides):
    inputs = {"attention_mask": np.ones_like(inputs["input_ids"])} | inputs
    wide_inputs, wide_outputs = dict(inputs), {}
    for name, value in inputs.items():
        if name in ("input_ids", "token_type_ids", "p_mask"):
            wide_inputs[name] = pad(value, sides, -1, value=1)
        elif name in ("attention_mask", "target_mapping"):
            wide_inputs[name] = pad(value, sides, -1)
        elif name == "perm_mask":
            wide_inputs[name] = pad(value, sides, -1, -2)
        elif name in ("cls_index", "start_positions", "end_positions"):
            wide_inputs[name] = value + sides[0]
    for name, value in outputs.items():
        if name.endswith("_log_probs"):
            value = pad(value, sides, -1)
        elif value.ndim == 3 and "target_mapping" not in inputs:  # one row for each token
            value = pad(value, sides, -2)
            if "labels" in inputs:
                wide_inputs["labels"] = pad(inputs["labels"], sides, -1, value=-100)
        wide_outputs[name] = value
    return wide_inputs, wide_outputs


# Left out: `bi_data`, `reuse_len` and `same_length`, which count rows or positions; the simple
# answer head, whose softmax covers padding as in transformers; and the case without token ids.
FIXED_LAYOUT = ("pretraining", "causal_same_length", "simple_answers", "inputs_embeds")
SLOW = ("deep", "long")
INNER_VALUES = ("mems", "attentions", "hidden_states")


@pytest.mark.parametrize("case", [case for case in CASES if not case.endswith(FIXED_LAYOUT + SLOW)])
@given(st.data())
def test_golden_case_padded_reordered_and_rebatched(case, data):
    folder = GOLDEN / "cases" / case
    segments, loss, gradients = read(folder)
    every_row = list(range(len(segments[0][0]["input_ids"])))
    # Repeating all rows equally keeps a mean loss. Any other choice of rows keeps only outputs.
    repeated = st.permutations(every_row) | st.permutations(every_row * 2)
    rows = data.draw(repeated | st.lists(st.sampled_from(every_row), min_size=1, max_size=4))
    if len({rows.count(row) for row in every_row}) > 1:
        loss = None
    left, right = data.draw(st.tuples(st.integers(0, 3), st.integers(0, 3)))
    changed = []
    for number, (inputs, outputs) in enumerate(segments):
        sides = left * (number == 0), right * (number == len(segments) - 1)
        inputs = {name: value[rows] for name, value in inputs.items()}
        outputs = {name: value[rows] for name, value in outputs.items() if name not in INNER_VALUES}
        changed.append(padded(inputs, outputs, sides))
    check(load(folder, "float64"), changed, loss, gradients)
