import numpy as np
import pytest

from tests.models import random_model, small_tokenizer
from xlnet_ref.cli.main import main
from xlnet_ref.conformance.cases import case_folder, read_case


@pytest.fixture(autouse=True)
def traced(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    random_model(text=True).save("model")
    assert main(["trace", "model", "the class is", "--targets", "2", "1", "--out", "t.npz"]) == 0
    capsys.readouterr()
    with np.load("t.npz") as archive:
        return dict(archive)


def test_a_texts_targets_are_its_labels(traced):
    ids = small_tokenizer().encode("the class is")
    assert traced["input/input_ids"].tolist() == [ids]
    assert traced["input/labels"].tolist() == [ids[:2]]
    assert traced["visible.g"][0, :, :2].tolist() == [[False, True], [False, False]]


def test_a_float32_run_on_a_traces_inputs_agrees_to_its_own_precision(capsys):
    main(["trace", "model", "--input", "t.npz", "--dtype", "float32", "--out", "low.safetensors"])
    assert main(["compare", "t.npz", "low.safetensors"]) == 0
    assert "all agree" in capsys.readouterr().out
    assert main(["compare", "t.npz", "low.safetensors", "--tolerance", "1e-10"]) == 1


def test_a_subset_is_compared_in_the_order_of_computation(traced, capsys):
    wrong = {name: traced[name] + 1 for name in ("logits", "layer1/attention/key")}
    np.savez("port.npz", **wrong, **{"embedding.h": traced["embedding.h"], "logit": 0})
    assert main(["compare", "t.npz", "port.npz", "--all"]) == 1
    out, err = capsys.readouterr()
    assert "\nlayer1/attention/key departs" in out
    assert "up to embedding.h" in out
    assert out.count("DEPARTS") == 2
    assert "'logit'" in err


def test_hidden_scores_may_hold_anything(traced):
    name = "layer0/attention/score.g"
    np.savez("port.npz", **{name: np.where(traced["visible.g"][:, None], traced[name], -np.inf)})
    assert main(["compare", "t.npz", "port.npz"]) == 0


def test_earlier_segments_become_memory():
    main(["trace", "model", "a", "--earlier", "t.npz", "--earlier", "t.npz", "--out", "m.npz"])
    with np.load("m.npz") as later, np.load("t.npz") as first:
        assert np.array_equal(later["layer0/memory"], np.tile(first["embedding.h"], (1, 2, 1)))


@pytest.mark.parametrize(
    ("settings", "label", "expected"),
    [
        ({"labels": ("no", "yes")}, "yes", [1]),
        ({"labels": ("score",)}, "2.5", [2.5]),
        ({"labels": ("a", "b"), "problem_type": "multi_label_classification"}, "a", [[1, 0]]),
    ],
)
def test_a_classifier_takes_a_label(settings, label, expected):
    random_model("sequence", text=True, **settings).save("classifier")
    assert (
        main(["trace", "classifier", "a", "--pair", "b", "--label", label, "--out", "c.npz"]) == 0
    )
    with np.load("c.npz") as archive:
        assert archive["input/labels"].tolist() == expected
        assert archive["gradient/logits_proj.weight"].any()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compare t.npz inputs.npz", "none of the results"),
        ("compare t.npz unknown.npz", "none of the results"),
        ("compare unknown.npz t.npz", "is not a trace"),
        ("compare newer.npz t.npz", "newer xlnet-ref"),
        ("compare t.npz cut.npz", "Cannot read"),
        ("compare t.npz objects.npz", "Cannot read"),
        ("compare t.npz absent.npz", "no file"),
        ("trace model --out o.npz", "either a TEXT or --input"),
        ("trace model a --out o.txt", "must end in"),
        ("trace model a --label x --out o.npz", "for a classifier"),
        ("trace model --input unknown.npz --out o.npz", "'ids' is not an input"),
    ],
)
def test_mistakes_get_one_message(traced, tmp_path, capsys, command, message):
    np.savez("inputs.npz", **{"input/input_ids": traced["input/input_ids"]})
    np.savez("unknown.npz", ids=[[1]])
    np.savez("newer.npz", **{"trace/version": 2})
    np.savez("objects.npz", logits=np.array([None]))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "t.npz").read_bytes()[:999])
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err


CASE = case_folder("authors/pretraining")


@pytest.mark.parametrize(
    "arguments",
    [
        ["authors/pretraining"],
        [CASE],
        [CASE, "--input", CASE],
        [CASE, "--input", CASE / "case.npz"],
    ],
)
def test_a_golden_case_is_traced_as_it_is(arguments):
    assert main(["trace", *map(str, arguments), "--out", "case.npz"]) == 0
    case = read_case(CASE)
    gradients = {f"gradient/{name}": value for name, value in case.gradients.items()}
    np.savez("golden.npz", loss=case.loss, logits=case.segments[-1][1]["logits"], **gradients)
    assert main(["compare", "case.npz", "golden.npz", "--tolerance", "1e-10"]) == 0


@pytest.mark.parametrize(
    "out", ["model/model.safetensors", "other/model.safetensors", "mine.npz", "notes.npz"]
)
def test_only_a_trace_is_ever_replaced(tmp_path, capsys, out):
    random_model().save("other")
    np.savez("mine.npz", input_ids=[[9]])
    (tmp_path / "notes.npz").write_text("not an archive")
    before = (tmp_path / out).read_bytes()
    assert main(["trace", "model", "a", "--out", out]) == 2
    assert "another file" in capsys.readouterr().err
    assert (tmp_path / out).read_bytes() == before
    for again in "t.npz", "t.safetensors", "t.safetensors":
        assert main(["trace", "model", "a", "--out", again]) == 0


@pytest.mark.parametrize("model_type", ["bert", "distilbert"])
def test_a_bert_is_traced_but_has_no_targets_or_memory(model_type, capsys):
    model = random_model("sequence", text=True, model_type=model_type)
    model.save("bert")
    assert main(["trace", "bert", "the class", "--label", "LABEL_1", "--out", "b.npz"]) == 0
    with np.load("b.npz") as traced:
        step = model.loss_and_gradients(traced["input/input_ids"], labels=[1])
        assert "layer1/attention/score.h" in traced
    gradients = {f"gradient/{name}": value for name, value in step.gradients.items()}
    np.savez("port.npz", logits=step.logits, **gradients)
    assert main(["compare", "b.npz", "port.npz", "--tolerance", "1e-10"]) == 0
    for option, reason in (
        (["--targets", "2"], "no query stream"),
        (["--earlier", "b.npz"], "memory"),
    ):
        assert main(["trace", "bert", "the class", *option, "--out", "c.npz"]) == 2
        assert reason in capsys.readouterr().err
