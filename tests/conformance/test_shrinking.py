"""A mistake that nobody has listed shrinks to a case that shows where it is."""

import json
from unittest import mock

import numpy as np
import pytest

import xlnet_ref
from tests.conformance.ports import port_that, scores_that, sinusoids_that
from xlnet_ref import XLNetError
from xlnet_ref.cli.main import main
from xlnet_ref.conformance import verdict as verdicts
from xlnet_ref.conformance.cases import read_case
from xlnet_ref.spec import activations, layer
from xlnet_ref.spec import model as spec


@pytest.fixture
def only(monkeypatch):
    """Limits the check to the drawn cases and these golden ones."""

    def limit(*names):
        monkeypatch.setattr(verdicts, "PROBES", [])
        monkeypatch.setattr(verdicts, "listed_cases", lambda: dict.fromkeys(names, ""))

    return limit


class Patched:
    """The patch holds only while the port runs, as the spec must stay right."""

    def __init__(self, *patch):
        self.patch = patch

    def __call__(self, folder):
        model = xlnet_ref.load(folder)

        def patched(method):
            def call(**keywords):
                with mock.patch.object(*self.patch):
                    return method(**keywords)

            return call

        port = patched(model)
        port.loss_and_gradients = patched(model.loss_and_gradients)
        return port


def changed(name, change):
    return port_that(lambda k: k | {name: change(k[name])} if name in k else k)


def in_order_of_position(mapping):
    order = np.argsort(np.where(mapping.any(-1), mapping.argmax(-1), 99), kind="stable")
    return np.take_along_axis(mapping, order[..., None], axis=1)


def unbiased(p, x, eps):
    centred = x - x.mean(-1, keepdims=True)
    return p.gain_D * centred / np.sqrt(x.var(-1, ddof=1, keepdims=True) + eps) + p.bias_D, None


def gelu_that(forward=lambda y: y, backward=lambda right: right):
    def gelu(x):
        y, right = activations.ACTIVATIONS["gelu"](x)
        return forward(y), backward(right)

    return Patched(layer, "ACTIVATIONS", activations.ACTIVATIONS | {"gelu": gelu})


ATTENDING = "attention without scores"
NEEDS = {
    "frequencies": (Patched(*sinusoids_that(lambda x: 1.1 * x)), ["attention's position term"], 2),
    "bool segments": (
        changed("token_type_ids", lambda ids: 1 * (ids > 0)),
        ["attention's segment term", "token_type_ids"],
        2,
    ),
    "scale": (Patched(*scores_that(factor=0.9)), ["any one term"], 2),
    "variance": (
        Patched(layer, "layer_norm", unbiased),
        ["the residual path"],
        1,
    ),
    "head": (
        Patched(spec, "language_head", lambda p, table, h: (2 * h @ table.T + p.bias_V, None)),
        ["the head"],
        1,
    ),
    "one token id": (
        changed("input_ids", lambda ids: ids - (ids == 5)),
        ["these very token ids"],
        1,
    ),
    "activation": (gelu_that(np.abs), ["the feed-forward block"], 1),
    "one gelu": (
        port_that(overrides=lambda c: {"ff_activation": c["ff_activation"].removesuffix("_new")}),
        ["the feed-forward block", "ff_activation='gelu_new'"],
        1,
    ),
    "transposed order": (changed("perm_mask", lambda x: x.mT), ["perm_mask", ATTENDING], 2),
    "reuse_len": (
        port_that(overrides=lambda config: {"reuse_len": None}),
        ["reuse_len=1", "memory", ATTENDING],
        1,
    ),
}


@pytest.mark.parametrize("mistake", NEEDS)
def test_the_smallest_case_needs_just_what_the_mistake_touches(only, mistake):
    only()
    load, needs, tokens = NEEDS[mistake]
    verdict = xlnet_ref.check_port(load, examples=120)
    found = verdict.counterexample
    assert len(found.needs) == len(needs) and all(map(str.startswith, found.needs, needs))
    assert found.inputs["input_ids"].shape == (1, tokens)
    assert (found.config["n_layer"], found.config["d_model"]) == (1, 4)
    assert verdict.mistake.startswith("The forward pass is wrong") and needs[0] in verdict.mistake
    assert str(verdict).splitlines()[1].startswith("The smallest failing case")
    assert "expected" in found.detail and found.detail in str(verdict)


def test_targets_in_order_of_position_are_not_said_to_see_themselves():
    verdict = xlnet_ref.check_port(changed("target_mapping", in_order_of_position), examples=50)
    assert "2 target slots" in verdict.mistake and "sees" not in str(verdict)


def test_a_wrong_gradient_is_found_nearest_to_its_cause(only):
    only()
    verdict = xlnet_ref.check_port(gelu_that(backward=lambda _: lambda dy: dy), examples=25)
    assert verdict.mistake.startswith("The loss or the backward pass is wrong")
    assert "the gradient of transformer.layer.0.ff.layer_1" in verdict.counterexample.detail


@pytest.mark.parametrize(
    ("case", "load", "need"),
    [
        (
            "transformers/plain_long",
            Patched(*sinusoids_that(lambda x: x.clip(max=40))),
            "42 tokens",
        ),
        (
            "transformers/regression_mean",
            port_that(overrides=lambda config: {"summary_type": "last"}),
            "summary_type='mean'",
        ),
        (
            "transformers/beam_answers_eps",
            port_that(overrides=lambda config: {"layer_norm_eps": 1e-12}),
            "layer_norm_eps=0.1",
        ),
    ],
)
def test_a_golden_case_shrinks_too(only, case, load, need):
    only(case)
    assert need in xlnet_ref.check_port(load, examples=0).counterexample.needs


def test_a_crash_shrinks_too(only):
    only()
    verdict = xlnet_ref.check_port(changed("attention_mask", lambda x: x[:1]), examples=50)
    assert verdict.mistake.startswith("It crashes in a case that needs only")
    assert verdict.counterexample.inputs["attention_mask"].shape == (2, 1)


def test_a_port_that_cannot_run_heads_of_another_width_stays_ok(only):
    only("transformers/plain", "authors/wide_heads")
    load = port_that(overrides=lambda config: {"d_head": config["d_model"] // config["n_head"]})
    verdict = xlnet_ref.check_port(load, examples=0)
    assert verdict.ok and "unlike d_model" in verdict.skipped["authors/wide_heads"]


def test_it_is_seeded_and_saves_a_case_that_trace_takes(only, tmp_path, monkeypatch):
    only()
    monkeypatch.chdir(tmp_path)
    load = NEEDS["reuse_len"][0]
    first, other = (xlnet_ref.check_port(load, examples=60, seed=n) for n in (0, 1))
    verdicts._drawn_cases.cache_clear()
    again = xlnet_ref.check_port(load, examples=60)
    assert str(first) == str(again) != str(other)
    found = first.counterexample
    found.save("case")
    assert [path.name for path in tmp_path.iterdir()] == ["case"]
    model = xlnet_ref.load("case", "float64")
    assert {name for name, x in model.tensors.items() if x.any()} == {*found.tensors}
    assert json.loads((tmp_path / "case/config.json").read_text()) == found.config
    expected = read_case(tmp_path / "case").segments[-1][1]["logits"]
    assert np.array_equal(found.inputs.run(model).logits, expected)
    assert np.abs(found.inputs.run(load(tmp_path / "case")).logits - expected).max() > 1e-4
    assert main(["trace", "case", "--out", "trace.npz"]) == 0
    assert np.allclose(np.load("trace.npz")["logits"], expected)
    with pytest.raises(XLNetError, match="new or empty folder"):
        found.save("case")
