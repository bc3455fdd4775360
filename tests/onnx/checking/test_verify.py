"""`verify`: alone, against a checkpoint, and against a pipeline's saved results."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import xlnet_onnx
import xlnet_ref
from tests.models import random_checkpoint
from tests.onnx.bundles import RELEASED, edit_manifest
from xlnet_onnx.cli import main
from xlnet_onnx.running.backend import OnnxBackend
from xlnet_onnx.running.bundle import describe_file, read_manifest
from xlnet_ref import XLNetError
from xlnet_ref.tasks.task import TASKS

TEXTS = ["a fine film", "the value of a name", "an object"]


def test_verify_names_the_first_layer_at_fault(exported, tmp_path, capsys):
    pair, texts = exported(), tmp_path / "texts.txt"
    texts.write_text("one text\n\n" + "a long one " * 200)
    arguments = ["verify", str(pair.bundle), "--input", str(texts), "--against"]
    assert main([*arguments, str(pair.source)]) == 0
    changed = xlnet_ref.load(pair.source)
    changed.tensors["transformer.layer.1.rel_attn.r_r_bias"][0] += 0.5
    changed.save(tmp_path / "changed")
    assert main([*arguments, str(tmp_path / "changed")]) == 1
    assert "First at fault: layer1/attention/output" in capsys.readouterr().out


def test_verify_notices_other_heads_labels_and_damaged_weights(exported, bundle, tmp_path):
    assert "differ in shape" in xlnet_onnx.verify(bundle, exported("token").source).problems[0]
    swapped = random_checkpoint("sequence", dtype="float32", text=True)
    config = replace(swapped.config, labels=("LABEL_1", "LABEL_0"))
    xlnet_ref.Model(replace(swapped, config=config)).save(tmp_path / "swapped")
    assert "labels are not" in xlnet_onnx.verify(bundle, tmp_path / "swapped").problems[0]
    weights = bundle / "weights.bin"
    weights.write_bytes(b"\xff" * weights.stat().st_size)
    problems = xlnet_onnx.verify(bundle, exported().source).problems
    assert "NaN" in problems[0]
    assert "weights.bin has changed" in problems[1]


@pytest.mark.parametrize("name", ["weights.bin", "model.onnx", "tokenizer.json"])
@pytest.mark.parametrize("version", [1, 2])
def test_verify_alone_finds_one_flipped_bit(exported, tmp_path, capsys, name, version):
    bundle = shutil.copytree(RELEASED if version == 1 else exported().bundle, tmp_path / "bundle")
    assert main(["verify", str(bundle)]) == 0
    content = bytearray((bundle / name).read_bytes())
    content[len(content) // 2] ^= 1
    (bundle / name).write_bytes(content)
    assert main(["verify", str(bundle)]) == 1
    assert f"{name} has changed" in capsys.readouterr().out


def test_verify_alone_finds_labels_that_changed_places(bundle):
    config = json.loads((bundle / "manifest.json").read_text())["config"]
    edit_manifest(bundle, config=config | {"id2label": {"0": "LABEL_1", "1": "LABEL_0"}})
    assert xlnet_onnx.verify(bundle).problems == ["manifest.json has changed since the export."]


def test_verify_alone_finds_a_runtime_that_computes_otherwise(bundle, monkeypatch):
    right = OnnxBackend._logits
    monkeypatch.setattr(OnnxBackend, "_logits", lambda *a: (right(*a)[0] + 0.01,))
    (problem,) = xlnet_onnx.verify(bundle).problems
    assert problem.startswith("The logits differ from the stored ones")


def test_verify_finds_a_tokenizer_json_that_was_written_wrongly(exported, bundle):
    description = json.loads((bundle / "tokenizer.json").read_text())
    description["model"]["vocab"][20][1] -= 100
    (bundle / "tokenizer.json").write_text(json.dumps(description))
    files = {name: describe_file(bundle / name) for name in read_manifest(exported().bundle).files}
    edit_manifest(bundle, files=files)
    manifest = read_manifest(bundle)
    edit_manifest(bundle, stored=manifest.stored | {"fingerprint": manifest.fingerprint})
    (problem,) = xlnet_onnx.verify(bundle, exported().source).problems
    assert problem.startswith("tokenizer.json")


def top(result):
    return {"label": result.label, "score": result.score}


def ranked(result):
    return [{"label": label, "score": score} for label, score in result.scores.items()]


def lines(shape):
    return lambda results: "".join(json.dumps(shape(result)) + "\n" for result in results)


@pytest.mark.parametrize(
    "dump",
    [
        lines(top),
        lines(lambda result: [top(result)]),
        lines(lambda result: [ranked(result)]),
        lines(lambda result: {"text": "...", "prediction": ranked(result)}),
        lines(lambda result: {"label": result.label, "score": round(result.score, 3)}),
        lines(lambda result: {"label": result.label, "score": str(result.score)}),
        lines(lambda result: result.label),
        lambda results: "\ufeff" + json.dumps([top(result) for result in results], indent=2),
    ],
)
def test_expect_reads_what_people_dump_and_lists_the_rows(exported, tmp_path, capsys, dump):
    pair, texts, old = exported(), tmp_path / "texts.txt", tmp_path / "old.jsonl"
    texts.write_text("\n".join(TEXTS))
    command = ["verify", str(pair.bundle), "--input", str(texts), "--expect", str(old)]
    results = pair.model.classify(TEXTS)
    old.write_text(dump(results), encoding="utf-8")
    assert main(command) == 0
    right, wrong = sorted(results[1].scores, key=results[1].scores.get, reverse=True)
    results[1] = replace(results[1], label=wrong, scores={right: 0.1, wrong: 0.9})
    old.write_text(dump(results), encoding="utf-8")
    assert main(command) == 1
    out = capsys.readouterr().out
    assert "1 of 3 rows differ" in out
    assert f"row 2: expected {wrong}, found {right}" in out


def test_expect_notices_a_score_that_moved(exported):
    rows = [top(result) for result in exported().model.classify(TEXTS)]
    rows[2]["score"] -= 0.003
    report = xlnet_onnx.verify(exported().bundle, texts=TEXTS, expect=rows)
    assert ([each.row for each in report.differences], report.ok) == ([3], False)


@pytest.mark.parametrize(
    ("head", "task", "inputs", "options"),
    [
        ("token", "tag", TEXTS, {"aggregation": "simple"}),
        ("span", "answer", [("why", text) for text in TEXTS], {"no_answer_threshold": 1}),
        ("language", "fill", [f"{text} <mask>" for text in TEXTS], {}),
        ("sequence", "embed", TEXTS, {}),
        ("sequence", "embed", TEXTS, {"pooling": "none"}),
    ],
)
def test_expect_compares_each_task(exported, head, task, inputs, options):
    pair = exported(head, **{"labels": ("O", "B-PER", "I-PER")} if head == "token" else {})
    rows = [TASKS[task].json(result) for result in getattr(pair.model, task)(inputs, **options)]
    assert xlnet_onnx.verify(pair.bundle, texts=inputs, expect=rows).ok
    report = xlnet_onnx.verify(pair.bundle, texts=inputs, expect=[rows[1], rows[0], rows[2]])
    assert [each.row for each in report.differences] == [1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('"LABEL_0"\n', "3 inputs, and 1 results"),
        ("{'label': 'LABEL_0'}\n" * 3, "not JSON Lines"),
        ('{"label": "LABEL_0"}\n{"answer": "a"}\n{}', "Expected result 2 is"),
        ("[]\n" * 3, "Expected result 1 is"),
    ],
)
def test_a_dump_that_cannot_be_compared_is_refused(exported, tmp_path, content, message):
    (tmp_path / "old.jsonl").write_text(content)
    with pytest.raises(XLNetError, match=message):
        xlnet_onnx.verify(exported().bundle, texts=TEXTS, expect=tmp_path / "old.jsonl")


def test_texts_may_be_an_array_and_threads_may_be_given(exported, capsys):
    pair, texts = exported(), np.array(["the class", "a name"])
    expect = [each.label for each in pair.model.classify(texts)]
    report = xlnet_onnx.verify(pair.bundle, texts=texts, expect=expect, threads=1)
    assert (report.ok, report.expected_rows) == (True, 2)
    assert main(["verify", str(pair.bundle), "--threads", "0"]) == 2
    assert "--threads is 0" in capsys.readouterr().err
