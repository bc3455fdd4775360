"""Training a trained model again never loses what it knows."""

import json
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlnet_onnx
import xlnet_ref
from tests.models import generators, random_checkpoint, random_model
from xlnet_ref import Model, XLNetError, XLNetWarning
from xlnet_ref.cli.main import main
from xlnet_ref.training.heads import best_assignment

TEXTS = [f"the {a} of {b}" for a in ("class", "name", "value", "object") for b in "abcdefgh"]
STILL = {"steps": 1, "learning_rate": 1e-12}  # so the first model is saved
BACKENDS = pytest.mark.parametrize("package", [xlnet_ref, xlnet_onnx], ids=["numpy", "onnx"])


def classifier(*labels, **settings):
    """Its logits are centred, so that each class has some of the texts."""
    model = random_model("sequence", text=True, dtype="float32", labels=labels, **settings)
    plain = Model(
        replace(model._checkpoint, config=replace(model.config, problem_type="regression"))
    )
    logits = [list(x.scores.values()) for x in plain.classify(TEXTS)]
    model.tensors["logits_proj.bias"][...] -= np.mean(logits, axis=0)
    return model


def trained(out, source, labels, task="classify", package=xlnet_ref, **options):
    examples = list(zip(TEXTS, labels * len(TEXTS), strict=False))
    return package.finetune(task, examples, source=source, out=out, **options)


def rows(model):
    (name,) = {"logits_proj.weight", "classifier.weight"} & model.tensors.keys()
    return dict(zip(model.config.labels, model.tensors[name].round(6).tolist(), strict=True))


@pytest.mark.parametrize(
    ("head", "file", "names", "labels", "kept", "said"),
    [
        ("neg pos", "Neg POS", None, "neg pos", "neg pos", "head."),
        ("neg pos", "pos", None, "neg pos", "neg pos", "head."),
        ("neg pos", "pos mixed", None, "neg pos mixed", "neg pos", "new label(s) mixed"),
        ("neg pos", "0 1", None, "neg pos", "neg pos", "0 is neg, 1 is pos"),
        ("LABEL_0 LABEL_1", "0 1", None, "0 1", "LABEL_0 LABEL_1", "head."),
        ("1 2 3", "3 1 2", None, "1 2 3", "1 2 3", "head."),
        ("a b c", "a", "c a", "c a", "c a", "without b"),
        ("LABEL_0 LABEL_1", "a b", "b a", "b a", "LABEL_0 LABEL_1", "LABEL_0 is b"),
        ("neg pos", "ham spam", None, "ham spam", "", "new head"),
        ("a b c", "0 1", None, "0 1", "", "new head"),
        ("0 1", "0 1 2", None, "0 1 2", "", "new head"),
        ("0 1", "1 2", None, "1 2", "", "new head"),
    ],
)
@pytest.mark.filterwarnings("ignore:The checkpoint")
def test_which_head_a_run_starts_from(tmp_path, capsys, head, file, names, labels, kept, said):
    source, names = classifier(*head.split()), names and names.split()
    model = trained(tmp_path, source, file.split(), label_names=names, **STILL).model
    assert model.config.labels == tuple(labels.split())
    old, new = rows(source), [*rows(model).values()]
    assert [x for x in new if x in old.values()] == [old[name] for name in kept.split()]
    assert said in capsys.readouterr().err


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_a_new_label_changes_no_answer_until_it_is_learned(tmp_path, problem):
    source = classifier("a", "b", "c", problem_type=problem)
    model = trained(tmp_path, source, ["a", "new"], **STILL).model
    assert [x.labels for x in model.classify(TEXTS)] == [x.labels for x in source.classify(TEXTS)]


def test_a_tagger_keeps_its_tags_unless_only_o_is_shared(tmp_path):
    source = random_model("token", text=True, dtype="float32", labels=("O", "B-PER", "B-LOC"))

    def labels(*tags):
        examples = [(["a", "class", "name"], tags)]
        run = xlnet_ref.finetune("tag", examples, source=source, out=tmp_path / tags[1], **STILL)
        return run.model.config.labels, rows(run.model)["O"] == rows(source)["O"]

    assert labels("O", "b-per", "B-ORG") == (("O", "B-PER", "B-LOC", "B-ORG"), True)
    with pytest.warns(XLNetWarning, match="no head that fits"):
        assert labels("O", "B-DRUG", "O") == (("B-DRUG", "O"), False)


@pytest.mark.parametrize("names", list(permutations("abc")))
def test_numbered_labels_take_the_names_that_fit_their_predictions(tmp_path, capsys, names):
    source = classifier("LABEL_0", "LABEL_1", "LABEL_2")
    labels = [names[int(x.label[-1])] for x in source.classify(TEXTS)]
    labels[0] = next(name for name in names if name != labels[0])
    assert trained(tmp_path, source, labels, **STILL).model.config.labels == names
    assert f"LABEL_0 is {names[0]}, LABEL_1 is {names[1]}" in capsys.readouterr().err


def test_numbered_tags_do_too(tmp_path):
    source = random_model("token", text=True, dtype="float32", labels=("B-0", "B-1"))
    names, words = {"B-0": "O", "B-1": "B-X"}, [text.split() for text in TEXTS]
    tags = [[names[word.label] for word in x.words] for x in source.tag(words)]
    numbered = replace(source.config, labels=("LABEL_0", "LABEL_1"))
    source = Model(replace(source._checkpoint, config=numbered))
    run = xlnet_ref.finetune(
        "tag", list(zip(words, tags, strict=True)), source=source, out=tmp_path, **STILL
    )
    assert run.model.config.labels == ("O", "B-X")


@given(generators, st.integers(1, 6), st.sampled_from([2, 100]))
def test_the_assignment_is_the_best_of_all(rng, size, levels):
    gain = rng.integers(0, levels, (size, size)).astype(float)
    found = best_assignment(gain)
    assert sorted(found) == list(range(size))
    best = max(gain[range(size), each].sum() for each in permutations(range(size)))
    assert gain[range(size), found].sum() == best


def test_the_floor_on_steps_is_only_for_what_is_new(tmp_path):
    source, small = classifier("a", "b"), {"batch_size": 16, "quiet": True}
    assert trained(tmp_path / "same", source, ["a", "b"], **small).measures["steps"] == 6
    assert trained(tmp_path / "more", source, ["a", "c"], **small).measures["steps"] == 200


@BACKENDS
def test_the_start_is_measured_and_can_be_kept(tmp_path, package):
    source = classifier("a", "b")
    right = [(text, x.label) for text, x in zip(TEXTS, source.classify(TEXTS), strict=True)]
    options = {
        "eval": right,
        "keep_best": "accuracy",
        "steps": 20,
        "eval_every": 10,
        "learning_rate": 0.01,
    }
    trained(tmp_path, source, ["a"], package=package, callback=lambda x: x["step"] == 12, **options)
    run = trained(tmp_path, source, ["a"], package=package, resume=True, **options)
    checks = [(x["step"], x["held_out_accuracy"] == 1) for x in run.log if "held_out_loss" in x]
    assert checks == [(0, True), (10, False), (20, False)]
    assert run.measures["best_step"] == 0
    assert run.measures["accuracy"] == run.measures["start_accuracy"] == 1
    assert all(np.array_equal(x, source.tensors[name]) for name, x in run.model.tensors.items())


def files(folder):
    return {x.name: x.read_bytes() for x in folder.iterdir() if x.is_file() and x.name[0] != "."}


@BACKENDS
def test_overwrite_replaces_a_model_only_when_the_new_run_has_finished(tmp_path, package):
    source, out = classifier("a", "b"), tmp_path / "out"
    trained(out, source, ["a"], steps=2)
    (out / "notes.txt").write_text("mine")
    old, new = files(out), {"steps": 4, "package": package}
    with pytest.raises(XLNetError, match="not finite"):
        trained(out, source, ["b"], overwrite=True, **new | {"learning_rate": 1e30})
    assert files(out) == old
    trained(out, source, ["b"], overwrite=True, callback=lambda x: x["step"] == 2, **new)
    assert files(out) == old
    assert trained(out, source, ["b"], resume=True, **new).measures["steps"] == 4
    trained(tmp_path / "whole", source, ["b"], **new)
    assert {x.name for x in out.iterdir()} == {*files(tmp_path / "whole"), "notes.txt"}
    assert files(out)["model.safetensors"] == files(tmp_path / "whole")["model.safetensors"]


@pytest.mark.parametrize("again", ["resume", "overwrite"])
def test_a_crash_at_any_moment_of_the_exchange_is_repaired(tmp_path, monkeypatch, again):
    class Killed(BaseException):
        pass

    def crashing(method):
        def run(path, *arguments, **options):
            nonlocal left
            if (out / "new-run/replacing.json").exists() and (left := left - 1) < 0:
                raise Killed
            return method(path, *arguments, **options)

        return run

    old, new = classifier("a", "b"), classifier("a", "b", "c", seed=1)
    for moment in range(100):
        old.save(out := tmp_path / str(moment))
        with monkeypatch.context() as patch:
            left = moment
            for name in "replace", "unlink":
                patch.setattr(Path, name, crashing(getattr(Path, name)))
            try:
                trained(out, new, ["a"], overwrite=True, quiet=True, **STILL)
                break
            except Killed:
                pass
        if (out / "config.json").exists():
            assert rows(xlnet_ref.load(out)) in (rows(old), rows(new))
        assert rows(trained(out, new, ["a"], quiet=True, **{again: True}, **STILL).model) == rows(
            new
        )
        assert not (out / "new-run").exists()
    assert 8 < moment < 99


def test_the_model_keeps_its_lengths(tmp_path):
    text, source = " ".join(TEXTS), classifier("a", "b")
    for name, options in ("cut", {"max_length": 16}), ("windows", {"window": 16}):
        trained(tmp_path / name, source, ["a", "b"], **options, **STILL)
        trained(tmp_path / f"{name}2", tmp_path / name, ["a", "b"], **STILL)
        xlnet_onnx.export(tmp_path / f"{name}2", tmp_path / f"{name}3")
        expected = source.classify(text, **options)[0].score
        assert expected != pytest.approx(source.classify(text)[0].score, abs=1e-4)
        for model in xlnet_ref.load(tmp_path / f"{name}2"), xlnet_onnx.load(tmp_path / f"{name}3"):
            assert model.classify(text)[0].score == pytest.approx(expected, abs=1e-5)
            whole = model.classify(text, window=512)[0].score
            assert whole == pytest.approx(source.classify(text)[0].score, abs=1e-5)


def test_a_model_of_pairs_refuses_a_file_of_single_texts(tmp_path, capsys):
    pairs = [(text, "a name", label) for text, label in zip(TEXTS, "abab", strict=False)]
    xlnet_ref.finetune("classify", pairs, source=classifier("a", "b"), out=tmp_path / "m", **STILL)
    (path := tmp_path / "single.csv").write_text("text,label\na class,a\n")
    model = str(tmp_path / "m")
    for command in ["classify", model, "--input", str(path)], ["evaluate", model, str(path)]:
        assert main(command) == 2
        assert "trained on pairs of texts" in capsys.readouterr().err
    assert main(["classify", model, "--input", str(path), "--pair", "a name"]) == 0


def test_a_report_goes_into_a_new_runs_folder_and_is_made_for_a_finished_one(tmp_path):
    source, out = classifier("a", "b"), tmp_path / "run"
    options = {"eval": [(text, "a") for text in TEXTS], **STILL}
    first = trained(out, source, ["a", "b"], errors=out / "errors.jsonl", **options)
    again = trained(
        out, source, ["a", "b"], resume=True, per_class=True, errors=tmp_path / "e.jsonl", **options
    )
    assert again.measures["per_class"]["a"]["recall"] == first.measures["accuracy"]
    lines = [x.read_text().splitlines() for x in (out / "errors.jsonl", tmp_path / "e.jsonl")]
    wrong = [sorted(json.loads(line)["text"] for line in each) for each in lines]
    assert wrong[0] == wrong[1] != []


def test_a_trained_writer_keeps_its_longest_target(tmp_path):
    source = Model(random_checkpoint(text=True, dtype="float32"))
    first = trained(tmp_path / "a", source, ["the name of a class"], "seq2seq", window=32, **STILL)
    again = trained(tmp_path / "b", first.model, ["a"], "seq2seq", **STILL)
    assert again.model.config.seq2seq == first.model.config.seq2seq


@BACKENDS
@pytest.mark.parametrize("model_type", ["xlnet", "bert", "albert"])
def test_layers_keeps_the_lowest_and_the_head(tmp_path, package, model_type):
    sizes = {} if model_type == "xlnet" else {"max_positions": 64}
    settings = {"text": True, "dtype": "float32", "labels": ("a", "b"), "model_type": model_type}
    source = random_model("sequence", **settings, **sizes)
    trained(tmp_path / "out", source, ["a", "b"], package=package, layers=1, **STILL)
    found = xlnet_ref.load(tmp_path / "out")
    assert (found.config.n_layer, rows(found)) == (1, rows(source))
    np.testing.assert_allclose(found.embed(TEXTS), source.embed(TEXTS, layer=1), atol=1e-5)
    with pytest.raises(XLNetError, match="at most the model's 2"):
        trained(tmp_path / "other", source, ["a", "b"], layers=3)
