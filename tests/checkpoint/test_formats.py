"""Files that torch, safetensors, transformers and TensorFlow really wrote."""

import os
import pickle
import shutil
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open

import xlnet_ref
from tests.checkpoint.files import FIXTURES, copied, edit_json
from tests.models import random_checkpoint
from xlnet_ref.checkpoint.load import load_checkpoint
from xlnet_ref.checkpoint.names import shapes
from xlnet_ref.checkpoint.safetensors_file import read_tensors, write_tensors
from xlnet_ref.checkpoint.save import save_checkpoint
from xlnet_ref.checkpoint.torch_file import open_torch
from xlnet_ref.errors import XLNetError, XLNetWarning

WEIGHT_FILES = [
    "torch_zip/pytorch_model.bin",
    "torch_plain/pytorch_model.bin",
    "float16/model.safetensors",
    "sharded/model.safetensors.index.json",
    "tf_race/model.ckpt.index",
    "tf_race/model.ckpt.data-00000-of-00001",
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name", ["torch_zip", "torch_plain", "torch_views_bfloat16", "sharded", "float16", "bfloat16"]
)
def test_tensors_are_those_that_torch_held(name, dtype):
    checkpoint = load_checkpoint(FIXTURES / name, dtype=dtype)
    assert list(checkpoint.tensors) == list(shapes(checkpoint.config))
    with np.load(FIXTURES / "transformers.npz") as expected:
        for key, tensor in checkpoint.tensors.items():
            np.testing.assert_array_equal(
                tensor, expected[f"{name}/{key}"].astype(dtype), strict=True
            )
            assert tensor.flags.writeable and tensor.flags.c_contiguous


@pytest.mark.parametrize(
    ("task", "head", "output"),
    [
        ("race", "choice", "logits"),
        ("regression", "sequence", "logits"),
        ("squad", "beam", "cls_logits"),
    ],
)
def test_tensorflow_heads_give_the_authors_outputs(task, head, output):
    folder = FIXTURES / f"tf_{task}"
    checkpoint = load_checkpoint(folder, dtype="float64")
    assert checkpoint.config.head == head
    assert "transformer.mask_emb" not in checkpoint.tensors
    case = dict(np.load(folder / "case.npz"))
    out = xlnet_ref.Model(checkpoint)(case["input_ids"], token_type_ids=case["token_type_ids"])
    np.testing.assert_allclose(getattr(out, output).ravel(), case["expected"].ravel(), 0, 1e-11)


def test_shared_biases_become_separate_arrays():
    tensors = load_checkpoint(FIXTURES / "tf_race", dtype="float64").tensors
    first, second = (tensors[f"transformer.layer.{depth}.rel_attn.r_w_bias"] for depth in (0, 1))
    assert np.array_equal(first, second) and not np.shares_memory(first, second)


@pytest.mark.parametrize("name", ["tied", "untied"])
@pytest.mark.parametrize(
    ("file", "overrides", "left_out"),
    [
        ("case.npz", None, "lm_loss.bias"),
        ("case_lm.npz", {"architectures": ["XLNetLMHeadModel"]}, "logits_proj.weight"),
    ],
)
def test_the_authors_release_layout(shared, name, file, overrides, left_out):
    folder = shared / "authors/tf_checkpoint" / name
    with pytest.warns(XLNetWarning, match=left_out):
        model = xlnet_ref.load(folder, overrides=overrides)
    case = dict(np.load(folder / file))
    inputs = {key[6:]: value for key, value in case.items() if key.startswith("in/s0/")}
    inputs.pop("labels", None)
    np.testing.assert_allclose(model(**inputs).logits, case["out/s0/logits"], 0, 1e-5)


def test_one_of_several_tensorflow_checkpoints(tmp_path):
    folder = copied("tf_race", tmp_path)
    for path in (FIXTURES / "tf_squad").glob("model.ckpt.*"):
        shutil.copy(path, folder / path.name.replace("ckpt", "ckpt-9"))
    with pytest.raises(XLNetError, match="2 TensorFlow checkpoints"):
        load_checkpoint(folder)
    assert load_checkpoint(folder / "model.ckpt").config.head == "choice"
    (folder / "checkpoint").write_text('model_checkpoint_path: "/elsewhere/model.ckpt-9"\n')
    assert load_checkpoint(folder).config.head == "beam"


def test_sharded_pickles(tmp_path):
    folder = copied("torch_zip", tmp_path)
    (folder / "pytorch_model.bin").rename(folder / "part.bin")
    (folder / "pytorch_model.bin.index.json").write_text('{"weight_map": {"a": "part.bin"}}')
    assert load_checkpoint(folder).config.head == "language"


@pytest.mark.parametrize("file", WEIGHT_FILES)
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.99])
def test_truncated_files(tmp_path, file, kept):
    folder, path = copied(file.split("/")[0], tmp_path), tmp_path / file
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(XLNetError, match=f"{path.name} is damaged"):
        load_checkpoint(folder)


@pytest.mark.parametrize("file", [*WEIGHT_FILES, "float16/config.json", "float16/spiece.model"])
def test_git_lfs_pointers(tmp_path, file):
    folder = copied(file.split("/")[0], tmp_path)
    (tmp_path / file).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\n")
    with pytest.raises(XLNetError, match="git lfs pull"):
        load_checkpoint(folder)


@pytest.mark.parametrize("file", [WEIGHT_FILES[0], *WEIGHT_FILES[-2:]])
def test_checksums_catch_one_wrong_bit(tmp_path, file):
    folder, path = copied(file.split("/")[0], tmp_path), tmp_path / file
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(XLNetError, match="wrong checksum"):
        load_checkpoint(folder)


@pytest.mark.parametrize("name", ["no_checksums", "with_optimizer", "with_optimizer_plain"])
def test_files_as_training_loops_leave_them(name):
    tensors = open_torch(FIXTURES / f"trainers/{name}.pt")
    assert {key: tensor.read().tolist() for key, tensor in tensors.items()} == {
        "weight": [[1, 2], [3, 4]],
        "bias": [5, 6],
    }


def test_two_sets_of_weights_are_not_chosen_between():
    with pytest.raises(XLNetError, match=r"several sets of weights.*student.*teacher"):
        open_torch(FIXTURES / "trainers/two_models.pt")


@pytest.mark.parametrize("protocol", [0, 2, 4])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_pickle_never_runs_code(tmp_path, zipped, protocol):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = copied("torch_zip", tmp_path) / "pytorch_model.bin"
    path.write_bytes(content := pickle.dumps(MakesFolder(), protocol))
    if zipped:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", content)
    with pytest.raises(XLNetError, match=r"mkdir.*could run code"):
        load_checkpoint(path.parent)
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_an_index_cannot_point_outside_its_folder(tmp_path, way):
    folder, outside = copied("sharded", tmp_path), copied("float16", tmp_path) / "model.safetensors"
    (folder / "link.safetensors").symlink_to(outside)
    names = {"parent": "../float16/model.safetensors", "absolute": str(outside)}
    shard = names.get(way, "link.safetensors")
    edit_json(folder / "model.safetensors.index.json", weight_map={"a": shard})
    with pytest.raises(XLNetError, match="outside its folder"):
        load_checkpoint(folder)


@given(st.dictionaries(st.text(max_size=3), st.text(max_size=3), max_size=1))
def test_safetensors_reads_what_we_write(tmp_path, metadata):
    tensors = {
        "transposed": np.arange(6.0).reshape(2, 3).T,
        "scalar": np.array(7),
        "odd": np.ones(3, bool),
        "empty": np.zeros((0, 2), np.float32),
    }
    write_tensors(path := tmp_path / "a.safetensors", tensors, metadata)
    ours, our_metadata = read_tensors(path)
    with safe_open(path, "numpy") as theirs:
        assert our_metadata == (theirs.metadata() or {}) == metadata
        for name, tensor in tensors.items():
            np.testing.assert_array_equal(theirs.get_tensor(name), tensor, strict=True)
            np.testing.assert_array_equal(ours[name], tensor, strict=True)
    before = path.read_bytes()
    write_tensors(path, dict(reversed(tensors.items())), metadata)
    assert path.read_bytes() == before
    (plain := tmp_path / "plain").touch()
    assert path.stat().st_mode == plain.stat().st_mode


def test_converting_the_type_holds_one_tensor_twice_not_all(tmp_path):
    save_checkpoint(random_checkpoint(d_model=64, d_inner=1024, n_layer=12), tmp_path)
    tracemalloc.start()
    tensors = load_checkpoint(tmp_path).tensors
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * sum(tensor.nbytes for tensor in tensors.values())
