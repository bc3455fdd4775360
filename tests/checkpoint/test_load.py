"""Matching tensors to configs, saving, and adding tokens."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import xlnet_ref
from tests.checkpoint.files import FIXTURES, copied, edit_json, edit_tensors
from tests.models import HEADS, random_checkpoint, small_tokenizer
from xlnet_ref.checkpoint.families import XLNET
from xlnet_ref.checkpoint.initial import add_tokens
from xlnet_ref.checkpoint.load import load_checkpoint
from xlnet_ref.checkpoint.save import save_checkpoint
from xlnet_ref.errors import XLNetError, XLNetWarning
from xlnet_ref.text.tokenizer.saving import save_tokenizer

EMBEDDING = "transformer.word_embedding.weight"


def saved(folder, head, **options):
    save_checkpoint(checkpoint := random_checkpoint(head, **options), folder)
    return checkpoint


@pytest.mark.parametrize("head", HEADS)
def test_round_trip_keeps_every_byte(tmp_path, head):
    original = saved(tmp_path / "a", head, text=True)
    loaded = load_checkpoint(tmp_path / "a", dtype="float64")
    assert loaded.config == original.config
    np.testing.assert_equal(loaded.tensors, original.tensors)
    save_checkpoint(loaded, tmp_path / "b")
    for path in (tmp_path / "a").iterdir():
        assert path.read_bytes() == (tmp_path / "b" / path.name).read_bytes()


@pytest.mark.parametrize("head", HEADS)
def test_head_and_labels_come_from_the_tensors(tmp_path, head):
    saved(tmp_path, head, labels=tuple("abc"))
    stated = {"num_labels": 2} if head == "choice" else {}
    edit_json(tmp_path / "config.json", drop=("architectures", "id2label", "label2id"), **stated)
    config = load_checkpoint(tmp_path).config
    assert config.head == head
    assert len(config.labels) == (3 if head in ("sequence", "token") else 2)


def test_a_config_of_2019(tmp_path):
    folder = copied("torch_plain", tmp_path)
    edit_json(
        folder / "config.json", drop=("architectures", "model_type", "vocab_size"), n_token=160
    )
    config = load_checkpoint(folder).config
    assert (config.head, config.vocab_size) == ("language", 160)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_configs_saved_by_windows_editors(tmp_path, encoding):
    saved(tmp_path, "sequence", labels=("café", "thé"))
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()), ensure_ascii=False), encoding)
    assert load_checkpoint(tmp_path).config.labels == ("café", "thé")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transformer.layer.1.rel_attn.q": None}, r"Missing: layer\.1\.rel_attn\.q"),
        ({"lm_loss.bias": None}, r"Missing: lm_loss\.bias.*finetune"),
        ({"pooler.weight": np.ones(1)}, r"Surplus: pooler\.weight"),
        ({"lm_loss.bias": np.ones(3)}, r"lm_loss\.bias is \[3\] instead of \[40\]"),
        ({"lm_loss.bias": np.full(40, np.nan)}, r"lm_loss\.bias .* NaN"),
        ({"lm_loss.bias": np.full(40, -1e300)}, "infinite values as float32"),
        ({"lm_loss.bias": np.ones(40, np.int8)}, "int8"),
        ({"lm_loss.weight": np.ones((40, 16))}, "not tied"),
        ({"mask_emb": np.ones((1, 1, 16))}, "mask_emb twice"),
    ],
)
def test_faulty_tensors_are_named(tmp_path, changes, message):
    saved(tmp_path, "language")
    edit_tensors(tmp_path, changes)
    with pytest.raises(XLNetError, match=message):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_layer": 1}, r"Surplus: layer\.1"),
        ({"n_layer": 3}, r"Missing: layer\.2"),
        ({"d_inner": 10**12}, "d_inner"),
        ({"id2label": {"0": "a"}}, r"logits_proj\.weight is \[2, 16\]"),
        ({"summary_use_proj": False}, "Surplus: sequence_summary"),
    ],
)
def test_a_config_that_disagrees_with_its_tensors(tmp_path, changes, message):
    saved(tmp_path, "sequence")
    edit_json(tmp_path / "config.json", **changes)
    with pytest.raises(XLNetError, match=message):
        load_checkpoint(tmp_path)


def test_a_tied_pair_saved_under_the_other_name(tmp_path):
    embedding = saved(tmp_path, "language").tensors[EMBEDDING]
    edit_tensors(tmp_path, {EMBEDDING: None, "lm_loss.weight": embedding})
    assert np.array_equal(load_checkpoint(tmp_path, dtype="float64").tensors[EMBEDDING], embedding)


def test_headless_keeps_a_whole_head_and_drops_part_of_one(tmp_path):
    saved(tmp_path, "sequence")
    assert load_checkpoint(tmp_path, headless=True).config.head == "sequence"
    edit_tensors(tmp_path, {"logits_proj.bias": None})
    with pytest.warns(XLNetWarning, match="logits_proj.weight"):
        bare = load_checkpoint(tmp_path, headless=True)
    assert bare.config.head == "bare" and "word_embedding.weight" in bare.tensors
    edit_tensors(tmp_path, {EMBEDDING: None})
    with pytest.raises(XLNetError, match="Missing: word_embedding"):
        load_checkpoint(tmp_path, headless=True)


def test_an_absent_mask_embedding_stays_absent(tmp_path):
    save_checkpoint(load_checkpoint(FIXTURES / "tf_squad"), tmp_path)
    assert "transformer.mask_emb" not in load_checkpoint(tmp_path).tensors


def test_a_tokenizer_larger_than_the_embedding(tmp_path):
    saved(tmp_path, "bare")
    save_tokenizer(small_tokenizer(), tmp_path)
    with pytest.raises(XLNetError, match="embeddings for 40"):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (None, {}, "names no model"),
        ("", {}, "names no model"),
        ("./absent", {}, "no folder"),
        ("./nul\0", {}, "no folder"),
        ("./" + "x" * 5000, {}, "Cannot read|no folder"),
        (FIXTURES, {}, "Did you mean"),
        (FIXTURES / "sentencepiece", {}, "no weights"),
        (FIXTURES / "float16/config.json", {}, "is a file"),
        (FIXTURES / "float16", {"dtype": "float16"}, "'float32' or 'float64'"),
        (FIXTURES / "float16", {"revision": "v2"}, "no revision"),
        (FIXTURES / "float16", {"overrides": {"mem_length": 1}}, "unknown config key"),
        (FIXTURES / "tf_squad", {"overrides": {"n_layer": 1}}, "has 2 layers"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_arguments(source, options, message):
    with pytest.raises(XLNetError, match=message):
        load_checkpoint(source, **options)


@pytest.mark.parametrize("bias", [np.full(40, np.inf), np.ones(41)])
def test_bad_weights_never_replace_good_ones(tmp_path, bias):
    good = saved(tmp_path, "language")
    with pytest.raises(XLNetError, match="already exists"):
        save_checkpoint(good, tmp_path)
    bad = replace(good, tensors=good.tensors | {"lm_loss.bias": bias})
    with pytest.raises(XLNetError, match=r"lm_loss\.bias"):
        save_checkpoint(bad, tmp_path, overwrite=True)
    np.testing.assert_equal(load_checkpoint(tmp_path, dtype="float64").tensors, good.tensors)


def test_a_write_that_fails_half_way_leaves_the_old_files(tmp_path):
    pytest.importorskip("resource")
    saved(tmp_path, "language")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    program = """
import resource, sys
from xlnet_ref.checkpoint import load, save
checkpoint = load.load_checkpoint(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
save.write_checkpoint(checkpoint, sys.argv[1])
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert "XLNetError: Cannot write" in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("spare", [0, 1, 5])
def test_added_tokens_leave_the_old_logits_alone(tmp_path, spare):
    size = len(small_tokenizer())
    old = random_checkpoint(text=True, vocab_size=size + spare)
    save_checkpoint(add_tokens(old, ["[E1]", "[E2]", "[E1]"]), tmp_path)
    new = xlnet_ref.load(tmp_path, dtype="float64")
    assert new.tokenizer.ids("[E2][E1]") == [size + 1, size]
    ids = [old.tokenizer.encode("the class")]
    before, after = xlnet_ref.Model(old)(ids).logits[..., :size], new(ids).logits
    assert after.shape[-1] == size + max(spare, 2)
    np.testing.assert_allclose(after[..., :size], before, 0, 1e-12)
    np.testing.assert_allclose(after[..., size + 1], before.mean(-1), 0, 1e-12)


def test_adding_tokens_needs_a_tokenizer():
    with pytest.raises(XLNetError, match="no tokenizer"):
        add_tokens(random_checkpoint(), ["[E1]"])


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.peers
def test_transformers_loads_every_head(tmp_path, head):
    import transformers

    ours = saved(tmp_path, head, dtype="float32", labels=tuple("abc"))
    architecture = getattr(transformers, XLNET.heads[head].architecture)
    theirs, report = architecture.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    tensors = {name: tensor.detach().numpy() for name, tensor in theirs.named_parameters()}
    np.testing.assert_equal(tensors, ours.tensors)
