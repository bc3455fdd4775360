"""`check_port` passes a right port, and names the mistake of each wrong one."""

import re
import subprocess
import sys
from dataclasses import replace
from functools import partial
from operator import itemgetter
from types import SimpleNamespace

import numpy as np
import pytest

import xlnet_ref
from tests.conformance.ports import port_that, scores_that, sinusoids_that
from xlnet_ref import XLNetError
from xlnet_ref.conformance import verdict as verdicts
from xlnet_ref.conformance.port import Port
from xlnet_ref.conformance.probes import PROBES
from xlnet_ref.conformance.remedies import diagnose
from xlnet_ref.spec import attention, backbone, layer, masks, ops

LONG = "long texts", "distant tokens", "no limit"  # probes


@pytest.fixture(autouse=True)
def briefly(request, monkeypatch):
    """Most tests need only the probes and the plain golden case."""
    if "every_check" not in request.fixturenames:
        quick = [
            x for x in PROBES if not any(words in x.name for words in (*LONG, "offsets count"))
        ]
        monkeypatch.setattr(verdicts, "PROBES", [replace(probe, draws=1) for probe in quick])
        monkeypatch.setattr(
            verdicts, "listed_cases", lambda: {"transformers/plain": "the plain call"}
        )
        monkeypatch.setattr(
            xlnet_ref, "check_port", partial(verdicts.check_port, examples=0), False
        )
        monkeypatch.setattr(verdicts, "shrunk", lambda *_: None)


@pytest.fixture
def every_check():
    pass


@pytest.fixture
def far_offsets(monkeypatch):
    monkeypatch.setattr(verdicts, "PROBES", [x for x in PROBES if "offsets count" in x.name])


def with_memory(change):
    return port_that(lambda k: k | {"mems": change(k["mems"])} if "mems" in k else k)


def short_memory_only(mems):
    if mems.length > 512:
        raise IndexError("past the end of the table")
    return mems


def with_first_rows(name, beyond=0):
    def change(keywords):
        if name in keywords and keywords[name].shape[-1] > beyond:
            return keywords | {name: np.broadcast_to(keywords[name][:1], keywords[name].shape)}
        return keywords

    return plain_only(change)


def plain_only(change=lambda keywords: keywords):
    """Like keras-hub's: the plain call, with the usual settings."""

    def refusing(keywords):
        if keywords.keys() - {"input_ids", "attention_mask", "token_type_ids"}:
            raise NotImplementedError("only the plain call")
        return change(keywords)

    def settings(config):
        usual = "bi", -1, 1e-12, ["XLNetLMHeadModel"]
        if itemgetter("attn_type", "clamp_len", "layer_norm_eps", "architectures")(config) != usual:
            raise NotImplementedError("only the usual settings")
        return {}

    return port_that(refusing, settings)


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
    "A target sees its own token": port_that(
        lambda k: (
            k | {"perm_mask": k["perm_mask"] * (1 - np.eye(k["perm_mask"].shape[1]))}
            if "perm_mask" in k
            else k
        )
    ),
    "Padding is visible. ": port_that(lambda k: k | {"attention_mask": None}),
    "It gets their attention_mask": with_first_rows("attention_mask"),
    "It gets their segment ids": with_first_rows("token_type_ids"),
    "only in long texts": with_first_rows("attention_mask", beyond=256),
    "The same call gives different": port_that(
        lambda k: k | {"input_ids": np.random.default_rng().permuted(k["input_ids"], axis=-1)}
    ),
}


@pytest.mark.parametrize(
    ("dtype", "options"), [("float32", {}), ("float64", {"tolerance": 1e-10, "examples": 60})]
)
def test_the_spec_passes(dtype, options, every_check):
    verdict = xlnet_ref.check_port(lambda folder: xlnet_ref.load(folder, dtype), **options)
    assert verdict.ok, verdict
    assert verdict.status == "pass" and str(verdict).startswith("PASS")
    assert (verdict.mistake, verdict.skipped, bool(verdict)) == (None, {}, True)
    assert verdict.counterexample is None
    some = {"transformers/long", "gradients of authors/deep_and_long", "drawn memories"}
    assert some < set(verdict.passed)


@pytest.mark.parametrize("mistake", WRONG_PORTS)
def test_a_wrong_port_fails_and_its_mistake_is_named(monkeypatch, mistake):
    if re.search("clipped|512|no limit|long texts", mistake):
        monkeypatch.setattr(verdicts, "PROBES", [x for x in PROBES if "count up" not in x.name])
    verdict = xlnet_ref.check_port(WRONG_PORTS[mistake])
    assert not verdict.ok and not verdict and verdict.status == "fail"
    assert mistake in verdict.mistake
    assert f"Likely mistake: {verdict.mistake}" in str(verdict)


def test_the_leak_of_a_finite_mask_is_named(monkeypatch):
    def leaky(score, visible):
        return ops.softmax(score - np.float32(1e30) * ~visible, np.array(True))

    monkeypatch.setattr(attention, "softmax", leaky)
    verdict = xlnet_ref.check_port(port_that())
    assert "-1e30" in verdict.mistake
    assert len(verdict.failures) == 1  # no golden case can show it


def test_memory_of_a_layers_output_is_named(monkeypatch):
    def keeping_outputs(p, config, x, memory, view, _, run, right=backbone.two_stream_layer):
        y, context, backward = right(p, config, x, memory, view, None, run)
        return y, np.hstack([memory, y[:, : context.shape[1] - memory.shape[1]]]), backward

    monkeypatch.setattr(backbone, "two_stream_layer", keeping_outputs)
    named = [failure.mistake for failure in xlnet_ref.check_port(port_that()).failures]
    assert any(mistake.startswith("Memory is not each layer's input") for mistake in named)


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
    "r_r_bias and r_s_bias are swapped": scores_that(
        lambda p: replace(p, segment_bias_HE=p.position_bias_HE, position_bias_HE=p.segment_bias_HE)
    ),
    "layer.0.rel_attn.r_s_bias is never used": scores_that(
        lambda p: replace(p, segment_bias_HE=p.content_bias_HE)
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


def test_what_a_port_declines_is_skipped_and_reported(every_check):
    verdict = xlnet_ref.check_port(plain_only(), examples=50)
    assert verdict.ok and verdict.status == "partial"
    assert str(verdict).startswith(f"PARTIAL: {len(verdict.skipped)} not checked")
    assert verdict.skipped["transformers/long"] == verdict.skipped["drawn targets"]
    assert "only the plain call" in str(verdict) and "no loss_and_gradients" in str(verdict)
    cases = {
        f"transformers/plain_{x}" for x in ("left_padding", "right_padding", "segments", "long")
    }
    assert {*cases, "offsets count up to the longest window", "drawn plain calls"} < set(
        verdict.passed
    )


def test_same_length_under_bidirectional_attention_is_named(monkeypatch):
    def within_reach(config, length, memory, right=masks.within_reach):
        near_TK = ~np.tri(length, memory + length, -1, bool)
        return right(config, length, memory) & (near_TK | (not config.same_length))

    monkeypatch.setattr(masks, "within_reach", within_reach)
    assert xlnet_ref.check_port(plain_only()).mistake.startswith("same_length is applied")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "shifted",
    [lambda x: x, lambda x: x - x.max(), lambda x: x.clip(max=80)],
    ids=["no", "one", "clip"],
)
def test_a_softmax_without_its_maximum_is_named(monkeypatch, dtype, shifted):
    def softmax(score, visible):
        exp = np.exp(shifted(score)) * visible
        return exp / np.maximum(exp.sum(axis=-1, keepdims=True), 1e-37), None

    def load(folder):
        model = xlnet_ref.load(folder, dtype)
        return lambda **keywords: model(**keywords)

    monkeypatch.setattr(attention, "softmax", softmax)
    assert xlnet_ref.check_port(load).mistake.startswith("The softmax fails on large scores")


@pytest.mark.parametrize(
    ("offsets", "said"),
    [
        (lambda x: x.clip(-1024, 1024), "past about 1,024"),
        (lambda x: x.clip(min=-3000), "past about -3,000"),
        (lambda x: x.clip(max=4094), "710 tokens further on"),
        (lambda x: x.astype(np.float16), "710 tokens further on"),
    ],
)
def test_offsets_must_count_up_to_the_longest_window(monkeypatch, far_offsets, offsets, said):
    monkeypatch.setattr(*sinusoids_that(offsets))
    verdict = xlnet_ref.check_port(plain_only())
    assert said in verdict.failures[0].detail
    assert verdict.mistake.startswith("Offsets are clipped") == ("past" in said)


def test_a_port_that_states_a_shorter_window_stays_ok(far_offsets):
    def refusing(keywords):
        if keywords["input_ids"].shape[1] > 1024:
            raise ValueError("at most 1,024 tokens")
        return keywords

    verdict = xlnet_ref.check_port(plain_only(refusing))
    assert verdict.ok and "at most 1,024 tokens" in verdict.skipped["offsets count up to 2048"]


def unscaled(x, rate, rng):
    y, backward = ops.dropout(x, rate, rng)
    return y * (1 - rate if rng else 1), backward


def one_mask_for_all_texts(x, rate, rng):
    return x * ops.dropout(np.ones_like(x[:1]), rate, rng)[0], lambda dy: dy


@pytest.mark.parametrize(
    ("modules", "dropout", "mistake"),
    [
        ([backbone, attention, layer], unscaled, "Dropout is not rescaled"),
        ([attention], unscaled, "in attention too"),
        (
            [layer],
            lambda x, *rest: (unscaled if x.shape[-1] == 10 else ops.dropout)(x, *rest),
            "in the feed-forward block too",
        ),
        ([backbone], lambda x, rate, rng: ops.dropout(x, rate and 1 - rate, rng), "wrong rate"),
        ([backbone], lambda x, rate, _: ops.dropout(x, rate, np.random.default_rng(0)), "is on"),
        ([backbone], one_mask_for_all_texts, "several texts one mask"),
    ],
)
def test_wrong_dropout_is_named_if_the_port_offers_it(monkeypatch, modules, dropout, mistake):
    for module in modules:
        monkeypatch.setattr(module, "dropout", dropout)
    assert mistake in xlnet_ref.check_port(xlnet_ref.load).mistake
    monkeypatch.delattr(xlnet_ref.Model, "supports_dropout")
    assert xlnet_ref.check_port(xlnet_ref.load).status == "partial"


def test_a_port_without_gradients_gets_dropout_rng_in_its_call():
    class Forward:
        supports_dropout = True

        def __init__(self, folder):
            self.model = xlnet_ref.load(folder)

        def __call__(self, **keywords):
            if "dropout_rng" in keywords:
                return self.model.loss_and_gradients(**keywords, labels=keywords["input_ids"])
            return self.model(**keywords)

    assert "dropout has its rate and scale" in xlnet_ref.check_port(Forward).passed


def norm_that(change):
    return layer, "layer_norm", lambda p, x, eps: ops.layer_norm(p, change(x), eps)


@pytest.mark.parametrize(
    "fault",
    [
        norm_that(np.tanh),
        norm_that(lambda x: x + np.arange(x.shape[1])[:, None] % 2 * np.arange(x.shape[2]) / 99),
        scores_that(factor=0.9),
        sinusoids_that(lambda offset: offset + len(offset[0]) / 50),
    ],
    ids=["squashed", "absolute positions", "scale", "offsets grow with length"],
)
def test_without_proof_no_mistake_is_named(monkeypatch, fault):
    """The second and fourth break the probes of padding and memory, but not for their reasons."""
    monkeypatch.setattr(*fault)
    verdict = xlnet_ref.check_port(port_that())
    assert verdict.mistake.startswith("The forward pass is wrong in what transformers/plain covers")
    assert "`xlnet-ref trace transformers/plain --out" in verdict.mistake
    assert all("not known" in x.mistake or "forward pass" in x.mistake for x in verdict.failures)
    assert str(verdict).count("xlnet-ref trace") == 1


def test_failures_that_share_an_exception_are_said_once():
    def crashing(keywords):
        if "use_mems" in keywords:
            raise RuntimeError(f"cannot reshape {keywords['input_ids'].size} numbers")
        return keywords

    verdict = xlnet_ref.check_port(port_that(crashing))
    assert len(verdict.failures) > 2 and str(verdict).count("cannot reshape") == 1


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
    with pytest.raises(XLNetError, match="examples is -1"):
        xlnet_ref.check_port(xlnet_ref.load, examples=-1)


def test_importing_the_kit_imports_no_test_library():
    code = "from xlnet_ref import check_port; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "xlnet_ref.conformance.probes" in loaded
    assert not {"pytest", "hypothesis"} & set(loaded)
