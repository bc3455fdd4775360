"""`check_port` passes a right port, and names the mistake of each wrong one."""

import json
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import xlnet_ref
from xlnet_ref import XLNetError
from xlnet_ref.conformance.cases import Port
from xlnet_ref.conformance.probes import diagnose
from xlnet_ref.spec import activations, attention, backbone, ops, relative


def port_that(change=lambda keywords: keywords, overrides=lambda config: {}):
    """Our model, forward only, with its config or its arguments spoilt."""

    def load(folder):
        config = json.loads((folder / "config.json").read_text())
        model = xlnet_ref.load(folder, overrides=overrides(config))
        return lambda **keywords: model(**change(keywords))

    return load


def with_memory(change):
    return port_that(lambda k: k | {"mems": change(k["mems"])} if "mems" in k else k)


def short_memory_only(mems):
    if mems.length > 512:
        raise IndexError("past the end of the table")
    return mems


def int8_ranks(keywords):
    if "target_mapping" not in keywords:
        return keywords
    rank = (keywords["perm_mask"] == 0).sum(axis=2)
    rank = (rank - rank.min(axis=1, keepdims=True)).astype(np.int8)
    overflowed = (rank < 0)[:, :, None] & keywords["target_mapping"].any(axis=1)[:, None]
    return keywords | {"perm_mask": np.maximum(keywords["perm_mask"], overflowed)}


WRONG_PORTS = {
    "Padding is visible in memory": with_memory(lambda m: replace(m, real_BM=m.real_BM | True)),
    "Offsets are clipped": port_that(
        overrides=lambda config: {"clamp_len": 16} if config["clamp_len"] < 0 else {}
    ),
    "memory of another layer": with_memory(
        lambda m: replace(
            m, states_LBMD=tuple(m.states_LBMD[min(d, 2)] for d in range(len(m.states_LBMD)))
        )
    ),
    "mem_len or 512": port_that(overrides=lambda config: {"mem_len": config["mem_len"] or 512}),
    "It crashes on this check: memory with no limit": with_memory(short_memory_only),
    "140 targets": port_that(int8_ranks),
    "A target sees its own token": port_that(
        lambda k: (
            k | {"perm_mask": k["perm_mask"] * (1 - np.eye(k["perm_mask"].shape[1]))}
            if "perm_mask" in k
            else k
        )
    ),
    "Padding is visible. ": port_that(lambda k: k | {"attention_mask": None}),
    "The wrong GELU": port_that(overrides=lambda config: {"ff_activation": "gelu"}),
}


@pytest.mark.parametrize(("dtype", "options"), [("float32", {}), ("float64", {"tolerance": 1e-10})])
def test_the_spec_passes(dtype, options):
    verdict = xlnet_ref.check_port(lambda folder: xlnet_ref.load(folder, dtype), **options)
    assert verdict.ok, verdict
    assert (verdict.mistake, verdict.skipped, bool(verdict)) == (None, {}, True)
    assert {"transformers/long", "gradients of authors/deep_and_long"} < set(verdict.passed)


@pytest.mark.parametrize("mistake", WRONG_PORTS)
def test_a_wrong_port_fails_and_its_mistake_is_named(mistake):
    verdict = xlnet_ref.check_port(WRONG_PORTS[mistake])
    assert not verdict.ok and not verdict
    assert mistake in verdict.mistake
    assert f"Likely mistake: {verdict.mistake}" in str(verdict)


def test_the_leak_of_a_finite_mask_is_named(monkeypatch):
    def leaky(score, visible):
        return ops.softmax(score - np.float32(1e30) * ~visible, np.array(True))

    monkeypatch.setattr(attention, "softmax", leaky)
    verdict = xlnet_ref.check_port(port_that())
    assert "-1e30" in verdict.mistake
    assert len(verdict.failures) == 1  # no golden case can show it


def test_a_wrong_gradient_is_named(monkeypatch):
    gelu = activations.ACTIVATIONS["gelu_new"]
    monkeypatch.setitem(activations.ACTIVATIONS, "gelu_new", lambda x: (gelu(x)[0], lambda d: d))
    verdict = xlnet_ref.check_port(xlnet_ref.load)
    assert "backward pass" in verdict.mistake
    assert all(failure.check.startswith("gradients") for failure in verdict.failures)


def sinusoids_that(offset=lambda o: o, order=slice(None)):
    return backbone, "sinusoids", lambda o, *rest: relative.sinusoids(offset(o), *rest)[..., order]


def scores_that(terms=lambda p: p, factor=1.0, scores=attention.scores):
    return attention, "scores", lambda p, *rest: (scores(terms(p), *rest)[0] * factor, None)


IN_THE_PLAIN_PASS = {
    "reversed": sinusoids_that(np.negative),
    "i - j + 1": sinusoids_that(lambda offset: offset + 1),
    "i - j - 1": sinusoids_that(lambda offset: offset - 1),
    "interleaved": sinusoids_that(order=np.arange(12).reshape(2, 6).T.ravel()),
    "cosines come before": sinusoids_that(order=np.roll(np.arange(12), 6)),
    "segments are swapped": scores_that(
        lambda p: replace(p, segment_key_2HE=p.segment_key_2HE[::-1])
    ),
    "r_r_bias are swapped": scores_that(
        lambda p: replace(p, content_bias_HE=p.position_bias_HE, position_bias_HE=p.content_bias_HE)
    ),
    "root of d_model": scores_that(factor=3**-0.5),
    "not scaled": scores_that(factor=2.0),
}


@pytest.mark.parametrize("mistake", IN_THE_PLAIN_PASS)
def test_a_mistake_in_the_plain_pass_is_named_by_its_remedy(mistake, monkeypatch, tmp_path):
    monkeypatch.setattr(*IN_THE_PLAIN_PASS[mistake])
    assert mistake in diagnose(Port(xlnet_ref.load, 2e-5, tmp_path))
    if mistake == "reversed":
        assert mistake in xlnet_ref.check_port(port_that()).mistake


def test_what_a_port_declines_is_skipped_and_reported():
    def no_memory(keywords):
        if "use_mems" in keywords:
            raise NotImplementedError("no memory yet")
        return keywords

    verdict = xlnet_ref.check_port(port_that(no_memory))
    assert verdict.ok
    assert verdict.skipped["transformers/long"] == "no memory yet"
    assert "no memory yet" in str(verdict) and "no loss_and_gradients" in str(verdict)


def declines(folder):
    raise NotImplementedError


def answers(logits):
    return lambda folder: lambda input_ids, **_: SimpleNamespace(logits=logits(input_ids.shape))


@pytest.mark.parametrize(
    "load",
    [
        declines,
        lambda folder: None,
        answers(lambda shape: np.zeros((*shape, 17))),
        answers(lambda shape: np.full((*shape, 17), np.nan)),
        answers(lambda shape: None),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_port_that_does_nothing_fails(load):
    assert not xlnet_ref.check_port(load).ok


def test_bad_arguments_are_refused():
    with pytest.raises(XLNetError, match="a function that loads"):
        xlnet_ref.check_port("my-model")
    with pytest.raises(XLNetError, match="finite number"):
        xlnet_ref.check_port(xlnet_ref.load, tolerance=float("nan"))


def test_the_kit_needs_no_test_library():
    code = "from xlnet_ref import check_port; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "xlnet_ref.conformance.probes" in loaded
    assert not {"pytest", "hypothesis"} & set(loaded)
