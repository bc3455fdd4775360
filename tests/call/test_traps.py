"""Ten mistakes that XLNet's users report. Each is impossible here, or gets a clear message."""

import json
from functools import cache

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xlnet_onnx
import xlnet_ref
from tests.models import random_model
from xlnet_ref import XLNetError
from xlnet_ref.spec.losses import log_softmax

IDS = np.array([[11, 12, 13, 14, 15]])
# As pretraining leaves a config: none of it may reach a task or an exported graph.
PRETRAINING = {"bi_data": True, "reuse_len": 2, "dropout": 0.5, "dropatt": 0.5}
MODELS = {
    "language": ("language", {}),
    "classifier": ("sequence", {}),
    "pretraining-settings": ("sequence", PRETRAINING),
    "tagger": ("token", {"labels": ("O", "B-PER", "B-LOC")}),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("traps")

    @cache
    def folder(name, precision=None):
        """The checkpoint, or given a precision, its bundle."""
        path = root / f"{name}-{precision}"
        if precision:
            target = "cuda" if precision == "fp16" else "cpu"
            xlnet_onnx.export(folder(name), path, precision=precision, target=target)
        else:
            head, settings = MODELS[name]
            random_model(head, text=True, dtype="float32", **settings).save(path)
        return path

    return folder


@pytest.fixture(params=["numpy", "onnx"])
def load(request, saved):
    if request.param == "numpy":
        return lambda name: xlnet_ref.load(saved(name))
    return lambda name: xlnet_onnx.load(saved(name, "fp32"))


def test_an_exported_graph_has_free_axes_and_one_output(saved):
    session = onnxruntime.InferenceSession(saved("classifier", "fp32") / "model.onnx")
    model = xlnet_ref.load(saved("classifier"))
    assert [output.name for output in session.get_outputs()] == ["logits"]
    for shape in (1, 1), (3, 7), (1, 600):
        ids = np.random.default_rng(0).integers(9, 99, shape)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids % 2}
        assert_allclose(session.run(None, inputs)[0], model(**inputs).logits, atol=1e-4)


def test_a_summary_is_the_same_alone_in_a_batch_and_padded_on_either_side(load):
    model = load("classifier")
    ids = np.array([[5, 5, 11, 12, 13], [11, 12, 13, 5, 5], [20, 21, 22, 23, 24]])
    batched, alone = model(ids, attention_mask=ids != 5).logits, model(IDS[:, :3]).logits[0]
    assert_allclose(batched[:2], [alone, alone], atol=1e-5)
    assert np.abs(batched[2] - alone).max() > 1e-3


def test_one_helper_builds_both_masks_with_the_right_polarity(load):
    model = load("language")
    masks = xlnet_ref.permutation_masks([0, 2, 4, 3, 1], targets=[1, 3])
    ids = np.concatenate([IDS, IDS + 50 * np.eye(5, dtype=int)])  # each token changed in turn
    logits = model(ids, perm_mask=masks.perm_mask, target_mapping=masks.target_mapping).logits
    depends_on = np.abs(logits[1:] - logits[0]).max(axis=-1).T > 1e-5
    assert depends_on.astype(int).tolist() == [[1, 0, 1, 1, 1], [1, 0, 1, 0, 1]]


def test_long_texts_need_no_handling_of_memory_and_a_smaller_batch_is_explained(load):
    model, rest = load("classifier"), " is a value of the class" * 4
    one, other = model.classify([f"if{rest}", f"the{rest}"], window=16)
    assert len(model.tokenizer.ids(rest)) > 16
    assert abs(one.scores["LABEL_0"] - other.scores["LABEL_0"]) > 1e-6  # the start was not cut off
    mems = model(np.tile(IDS, (2, 1)), use_mems=True).mems
    with pytest.raises(XLNetError, match="batch size 2, but the input has 1"):
        model(IDS, mems=mems)


def test_a_missing_head_is_named_and_never_made_up(load, tmp_path):
    with pytest.raises(XLNetError, match="finetune"):
        load("language").classify(["the class"])
    random_model("bare").save(tmp_path / "model")
    path = tmp_path / "model/config.json"
    claimed = {"architectures": ["XLNetForSequenceClassification"]}
    path.write_text(json.dumps(json.loads(path.read_text()) | claimed))
    for use in xlnet_ref.load, lambda source: xlnet_onnx.export(source, tmp_path / "bundle"):
        with pytest.raises(XLNetError, match=r"Missing: .*logits_proj\.weight.*finetune"):
            use(tmp_path / "model")


def test_dropout_and_bi_data_are_off_at_inference(load):
    texts = ["the class is a value"] * 3
    model = load("pretraining-settings")
    assert_array_equal(model.embed(texts), model.embed(texts))
    assert_allclose(model.embed(texts), load("classifier").embed(texts), atol=1e-5)


def test_a_score_is_a_normalised_log_likelihood_in_any_batch(load):
    model = load("language")
    (alone,) = model.score(["the class"])
    batched = model.score(["if a value of the class is", "the class"])[1]
    assert_allclose(batched.log_probabilities, alone.log_probabilities, atol=1e-5)
    # Each factor belongs to a distribution that was computed without the token, or those after it.
    masks = xlnet_ref.permutation_masks([0, 1])
    first, second = alone.token_ids
    blind = model(
        [[0, 0], [first, 0]], perm_mask=masks.perm_mask, target_mapping=masks.target_mapping
    )
    log_p = log_softmax(blind.logits)
    assert_allclose(alone.log_probabilities, [log_p[0, 0, first], log_p[1, 1, second]], atol=1e-5)


def test_a_prompt_is_primed_only_on_request(load):
    model = load("language")
    masks = xlnet_ref.permutation_masks([0, 1, 2], targets=[2])
    ids = [[*model.tokenizer.ids("the class"), 0]]
    logits = model(ids, perm_mask=masks.perm_mask, target_mapping=masks.target_mapping).logits
    assert model.generate("the class", max_new_tokens=1).token_ids == [logits.argmax()]
    plain, primed = (
        model.generate("the class", max_new_tokens=12, temperature=1, seed=0, priming=priming)
        for priming in ("", "if a value is")
    )
    assert (plain.priming, primed.priming) == ("", "if a value is")
    assert plain.token_ids != primed.token_ids


def test_offsets_point_into_the_text_as_given(load):
    model, text = load("tagger"), "  Zoë  met\tQxz in  Köln"
    assert "▁" in map(model.tokenizer.piece, model.tokenizer.ids(text))
    (alone,), (_, padded) = model.tag([text]), model.tag([text + " and then some more", text])
    for tagging in alone, padded:
        assert [text[word.start : word.end] for word in tagging.words] == text.split()
    assert [word.label for word in alone.words] == [word.label for word in padded.words]


@pytest.mark.filterwarnings("ignore::xlnet_ref.XLNetWarning")
def test_float16_masks_stay_finite(saved):
    ids = np.array([[5, 5, 11, 12, 13], [20, 21, 22, 23, 24]])
    masks = xlnet_ref.permutation_masks(range(5))  # the first target has no visible key
    two_streams = {"perm_mask": masks.perm_mask, "target_mapping": masks.target_mapping}
    for name, keywords in ("classifier", {}), ("language", two_streams):
        half, full = (
            model(ids, attention_mask=ids != 5, **keywords).logits
            for model in (xlnet_onnx.load(saved(name, "fp16")), xlnet_ref.load(saved(name)))
        )
        assert_allclose(half, full, atol=0.05, equal_nan=False)
