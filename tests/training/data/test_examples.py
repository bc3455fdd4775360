"""Labelled files as they arrive: several targets, joined labels, bad rows and empty texts."""

import numpy as np
import pytest

import xlnet_ref
from tests.models import random_model
from tests.training.runs import THINGS, refusal, result_of, small_model
from xlnet_ref import XLNetError
from xlnet_ref.text.readers import ReadOptions


@pytest.fixture
def command(tmp_path):
    def command(task, name, content, *more):
        (tmp_path / name).write_text(content)
        options = [*small_model(tmp_path), "--steps", 1, "--out", tmp_path / "out", "--overwrite"]
        return ["finetune", task, tmp_path / name, *options, *more]

    return command


def test_several_targets_are_learned_and_measured_by_name(command, tmp_path, capsys):
    rows = "".join(f"the {thing},{n % 2},{10 + n // 4}\n" for n, thing in enumerate(THINGS))
    words = command("regress", "a.csv", "text,odd,late\n" + rows, "--eval", tmp_path / "a.csv")
    words += ["--label-column", "late", "--label-column", 2, "--dropout", 0]
    result, _ = result_of(capsys, *words, "--steps", 80, "--learning-rate", 0.01)
    model = xlnet_ref.load(tmp_path / "out")
    assert model.classify(["the list"])[0].scores == pytest.approx({"late": 11, "odd": 1}, abs=0.2)
    for options in (None, ReadOptions(label_column=["odd", "late"])):
        measures = model.evaluate(tmp_path / "a.csv", options=options, per_class=True)
        assert measures["mse"] == pytest.approx(result["mse"]) and measures["mse"] < 0.02
        assert measures["mse"] == pytest.approx(
            np.mean([x["mse"] for x in measures["per_class"].values()])
        )
    with pytest.raises(XLNetError, match=r"line 2: 1 target.*the model gives 2"):
        model.evaluate(tmp_path / "a.csv", options=ReadOptions(label_column="odd"))
    assert "only regression" in refusal(capsys, "finetune", "classify", *words[2:])


@pytest.mark.filterwarnings("ignore:The checkpoint")
@pytest.mark.parametrize(
    ("names", "is_kept"), [(["b", "a"], True), (["a"], False), ([*"abc"], False)]
)
def test_a_regressors_head_is_kept_for_the_same_targets(tmp_path, names, is_kept):
    start = random_model("sequence", text=True, labels=("a", "b"), problem_type="regression")
    table = {"text": THINGS} | {name: range(8) for name in names}
    options = {"source": start, "label_column": names, "steps": 1, "quiet": True}
    labels = xlnet_ref.finetune("regress", table, out=tmp_path, **options).model.config.labels
    assert labels == (("a", "b") if is_kept else tuple(names) if names[1:] else ("score",))


@pytest.mark.parametrize("joined", ["0,1", "0; 1", "0|1", "1,0"])
def test_joined_labels_are_split_or_refused(command, capsys, tmp_path, joined):
    words = command("classify", "a.tsv", f"text\tlabel\nthe name\t0\nthe code\t1\nboth\t{joined}\n")
    if joined[1] == ",":  # it may be a decimal comma
        assert "--label-separator" in refusal(capsys, *words)
        words += ["--no-label-flags", "--label-separator", ","]
    assert "warning" not in result_of(capsys, *words)[1]
    assert xlnet_ref.load(tmp_path / "out").config.labels == ("0", "1")


@pytest.mark.parametrize(
    ("task", "name", "content", "counts"),
    [
        ("classify", "a.csv", "text,label\nx,a\ny,\n,b\nz,b,c\n ,a\nw,b\n", (2, 2, 4)),
        ("regress", "a.csv", "text,score\nx,1\ny,many\nz,2\n", (1, None, 2)),
        (
            "classify",
            "a.jsonl",
            '{"text": "x", "label": 0}\n{"te\n{"text": "y", "label": 1}',
            (1, None, 2),
        ),
        ("tag", "a.conll", "the O\nname B-X\n\nis O\nlost\nhere O\n\ncode B-X\n", (1, None, 2)),
        (
            "answer",
            "a.csv",
            "question,context,answer\nq,the name,name\nq,the code,name\n",
            (1, None, 1),
        ),
        ("choose", "a.csv", "question,A,B,answer\nq,x,y,A\nq,x,y,\nq,x,y,F\n", (2, None, 1)),
    ],
)
def test_bad_rows_stop_the_run_or_are_counted(
    command, capsys, tmp_path, task, name, content, counts
):
    assert f"{name}, line" in refusal(capsys, *command(task, name, content))
    result, warnings = result_of(capsys, *command(task, name, content, "--on-error", "skip"))
    assert (result["skipped_rows"], result.get("empty_texts")) == counts[:2]
    assert warnings.count("warning: Skipped") == counts[0]
    with pytest.warns(xlnet_ref.XLNetWarning):
        measures = xlnet_ref.load(tmp_path / "out").evaluate(tmp_path / name, on_error="skip")
    assert (measures["skipped_rows"], measures.get("empty_texts"), measures["count"]) == counts
