"""The rows of the differences in docs/spec.md that no other test pins."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xlnet_ref
from tests.models import random_checkpoint, random_model
from xlnet_ref import XLNetError
from xlnet_ref.call.backend import plain_segment
from xlnet_ref.checkpoint.config_file import parse_config
from xlnet_ref.checkpoint.names import to_tree
from xlnet_ref.spec.backbone import backbone
from xlnet_ref.spec.config import Run
from xlnet_ref.spec.losses import log_softmax
from xlnet_ref.spec.objectives import plm
from xlnet_ref.text import layout
from xlnet_ref.training.data.pretraining_rows import span_targets
from xlnet_ref.training.optimizer import AdamW

IDS = np.array([[11, 12, 13, 14, 15]])


def under_both_names(model, folder):
    """The same files, loaded with the config as transformers' and then as the authors'."""
    model.save(folder)
    as_transformers = xlnet_ref.load(folder)
    (folder / "config.json").rename(folder / "xlnet_config.json")
    return as_transformers, xlnet_ref.load(folder)


def test_gelu_follows_the_code_that_wrote_the_config(tmp_path):
    erf, tanh = under_both_names(random_model(ff_activation="gelu"), tmp_path / "model")
    assert_allclose(erf(IDS).logits, random_model(ff_activation="gelu")(IDS).logits, atol=1e-5)
    assert_allclose(tanh(IDS).logits, random_model(ff_activation="gelu_new")(IDS).logits, atol=1e-5)
    assert np.abs(erf(IDS).logits - tanh(IDS).logits).max() > 1e-4
    tanh.save(tmp_path / "saved")
    assert json.loads((tmp_path / "saved/config.json").read_text())["ff_activation"] == "gelu_new"


def test_a_summary_without_projection_follows_the_code_that_wrote_the_config(tmp_path):
    model = random_model("sequence", summary_use_proj=False)
    models = under_both_names(model, tmp_path / "model")
    for loaded, activation in zip(models, (np.tanh, np.positive), strict=True):
        out = loaded(IDS)
        weight, bias = (loaded.tensors[f"logits_proj.{name}"] for name in ("weight", "bias"))
        expected = activation(out.last_hidden_state[:, -1]) @ weight.T + bias
        assert_allclose(out.logits, expected, atol=1e-5)


def test_causal_attention_alone_does_not_hide_a_target_from_itself():
    model = random_model(text=True, attn_type="uni")
    texts = ["the class", "the value"]
    ids = np.array([model.tokenizer.ids(text) for text in texts])
    masks = xlnet_ref.permutation_masks([0, 1], [1])
    unmasked = model(ids, target_mapping=masks.target_mapping).logits[:, 0]
    masked = model(ids, target_mapping=masks.target_mapping, perm_mask=masks.perm_mask).logits[:, 0]
    assert np.abs(unmasked[0] - unmasked[1]).max() > 1e-3
    assert_allclose(masked[0], masked[1], atol=1e-12)
    scored = [likelihood.log_probabilities[1] for likelihood in model.score(texts)]
    assert_allclose(scored, log_softmax(masked[0])[ids[:, 1]], atol=1e-10)


def test_causal_attention_takes_a_padded_batch():
    model = random_model(attn_type="uni")
    both = model(np.tile(IDS, (2, 1)), attention_mask=[[1] * 5, [0, 0, 1, 1, 1]]).logits
    assert_allclose(both[1:, 2:], model(IDS[:, 2:]).logits, atol=1e-12)


def test_bi_data_refuses_an_odd_batch():
    with pytest.raises(XLNetError, match="even size"):
        random_model(bi_data=True)(IDS)


@pytest.mark.parametrize("row", [[0.5, 0.5, 0, 0, 0], [1, 1, 0, 0, 0]])
def test_a_target_stands_at_one_position(row):
    with pytest.raises(XLNetError, match="target_mapping"):
        random_model()(IDS, target_mapping=[[row]])


def test_the_query_stream_has_attention_rows_only_for_targets():
    out = random_model()(IDS, target_mapping=np.eye(2, 5)[None], output_attentions=True)
    assert [stream.shape for stream in out.attentions[0]] == [(1, 2, 5, 5), (1, 2, 2, 5)]


def test_memory_has_segment_id_zero():
    model, ones = random_model(), np.ones_like(IDS)

    def second_window(first_id, second_id):
        mems = model(IDS, token_type_ids=ones * first_id, use_mems=True).mems
        return model(IDS, token_type_ids=ones * second_id, mems=mems).logits

    assert_allclose(second_window(1, 0), second_window(0, 0), atol=1e-12)
    assert_allclose(second_window(1, 1), second_window(0, 2), atol=1e-12)
    assert np.abs(second_window(1, 1) - second_window(0, 0)).max() > 1e-3


@pytest.mark.parametrize(("mem_len", "kept"), [(None, 10), (0, 10), (7, 7)])
def test_a_mem_len_of_null_or_zero_keeps_everything(mem_len, kept):
    model = random_model(mem_len=mem_len)
    assert model(IDS, mems=model(IDS, use_mems=True).mems).mems.length == kept
    assert parse_config({}).mem_len == 512


def test_memory_is_returned_only_on_request():
    model = random_model(mem_len=8)
    assert model(IDS).mems is None
    assert model(IDS, use_mems=True).mems.length == 5


def test_an_answers_score_is_its_start_times_its_end_given_that_start():
    model, question, context = random_model("beam", text=True), "what", "the class is a value"
    (window,) = layout.answer_windows(model.tokenizer, question, context, 64)
    (found,) = model.answer([(question, context)], top_k=6)
    assert len(found.candidates) == 6
    for candidate in found.candidates:
        start, end = window.locate(candidate.start, candidate.end)
        out = model(
            [window.row.ids],
            token_type_ids=[window.row.segments],
            p_mask=1 - np.array([window.allowed]),
            start_positions=[start],
        )
        log_p = log_softmax(out.start_logits)[0, start] + log_softmax(out.end_logits)[0, end]
        assert_allclose(np.log(candidate.score), log_p, atol=1e-9)


def test_the_beam_head_rules_out_padding_unasked():
    model = random_model("beam")
    padded, alone = model(IDS, attention_mask=[[0, 0, 1, 1, 1]]), model(IDS[:, 2:])
    assert_allclose(log_softmax(padded.start_logits)[:, 2:], log_softmax(alone.start_logits))
    assert_allclose(padded.cls_logits, alone.cls_logits)


def test_attention_dropout_has_its_own_rate_and_defaults_to_the_shared_one():
    assert parse_config({"dropout": 0.3}).dropatt == 0.3

    def moved_by_dropout(dropatt):
        step = random_model(dropout=0, dropatt=dropatt).loss_and_gradients
        rng = np.random.default_rng(0)
        return step(IDS, labels=IDS, dropout_rng=rng).loss != step(IDS, labels=IDS).loss

    assert moved_by_dropout(0.5)
    assert not moved_by_dropout(0)


def test_one_dropout_mask_on_the_sinusoids_serves_the_whole_batch():
    checkpoint, seen = random_checkpoint(dropout=0.5), {}
    checkpoint.tensors["transformer.layer.0.rel_attn.q"][:] = 0  # so only the sinusoids matter
    p = to_tree(checkpoint.config, checkpoint.tensors).backbone

    def position_scores(rng):
        run = Run(rng=rng, observer=seen.__setitem__)
        backbone(p, checkpoint.config, plain_segment(np.tile(IDS, (2, 1))), None, run)
        return seen["layer0/attention/position_score"]

    dropped = position_scores(np.random.default_rng(0))
    assert_allclose(dropped[0], dropped[1], atol=1e-12)
    assert np.abs(dropped - position_scores(None)).max() > 1e-3


def test_layer_decay_scales_the_rate_and_adam_corrects_its_bias():
    """With bias correction, Adam's first step is the rate itself, whatever the gradient."""
    tensors = {f"layer.{depth}.ff.layer_1.weight": np.zeros(1) for depth in range(3)}
    optimizer = AdamW(tensors, layer_decay=0.5)
    optimizer.step({name: np.array([-0.2]) for name in tensors}, rate=0.1)
    assert_allclose(np.concatenate(list(tensors.values())), [0.025, 0.05, 0.1], rtol=1e-6)


def test_target_spans_are_whole_words():
    """Each word has three pieces, so a span of five pieces would end inside one."""
    starts_word_T = np.arange(360) % 3 == 0
    chosen_T = span_targets(np.ones(360, bool), starts_word_T, 1 / 6, np.random.default_rng(0))
    assert set(chosen_T.reshape(-1, 3).sum(axis=1)) == {0, 3}
    assert "1" * 6 in "".join(map(str, chosen_T.astype(int)))


def test_targets_keep_their_ids_at_any_length():
    text = plain_segment(IDS.copy())
    shown, label_BP = plm(text, np.array([[-1, 1, -1, 0, -1]]), IDS % 2 == 0)
    assert_array_equal(shown.token_BT, IDS)
    assert label_BP.tolist() == [[12, 14]]
