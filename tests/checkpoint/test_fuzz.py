"""Any content either loads or raises our own error, within a cap on memory and processor time."""

import json
import pickletools
import zipfile
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.checkpoint.files import FIXTURES, copied
from tests.fuzzing import works_or_raises_our_error
from xlnet_ref.checkpoint.load import load_checkpoint
from xlnet_ref.text.tokenizer.loading import load_tokenizer
from xlnet_ref.text.tokenizer.saving import save_tokenizer

edits = st.lists(
    st.tuples(
        st.randoms(use_true_random=True),
        st.sampled_from([b"", b"\0", b"\x7f", b"\xff" * 4, b"\xff" * 8])
        | st.binary(min_size=1, max_size=4),
        st.booleans(),
    ),
    min_size=1,
    max_size=3,
)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=4,
)
instructions = st.sampled_from(
    [opcode.code.encode("latin-1") for opcode in pickletools.opcodes]
    + [b"ccollections\nOrderedDict\n", b"ctorch._utils\n_rebuild_tensor_v2\n", b"K\x01"] * 8
)


def edited(content, changes):
    content = bytearray(content)
    for random, new, overwrite in changes:
        at = random.randrange(len(content))
        content[at : at + (len(new) if overwrite else 1)] = new
    return bytes(content)


def with_one_value_replaced(tree, random, value):
    if not tree or not isinstance(tree, dict | list):
        return value
    key = random.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    tree[key] = with_one_value_replaced(tree[key] if random.random() < 0.7 else None, random, value)
    return tree


def use(folder):
    if folder.name not in ("sentencepiece", "tokenizer_json"):
        load_checkpoint(folder)
        return
    tokenizer, text = load_tokenizer(folder), "In 2008, a [E1] café 中"
    ids, _ = tokenizer.spans(text)
    assert ids == tokenizer.ids(text)
    tokenizer.decode(ids), tokenizer.word_starts()
    (folder / "saved").mkdir(exist_ok=True)
    save_tokenizer(tokenizer, folder / "saved")


def survives(folder):
    with works_or_raises_our_error():
        use(folder)


@pytest.mark.parametrize(
    "file",
    [
        "torch_plain/pytorch_model.bin",
        "torch_zip/pytorch_model.bin",
        "float16/model.safetensors",
        "float16/config.json",
        "tf_race/model.ckpt.index",
        "sentencepiece/spiece.model",
        "tokenizer_json/tokenizer.json",
    ],
)
@given(edits)
def test_edited_bytes(tmp_path, file, changes):
    folder = copied(file.split("/")[0], tmp_path)
    (tmp_path / file).write_bytes(edited((FIXTURES / file).read_bytes(), changes))
    survives(folder)


@given(edits)
def test_an_edited_index_whose_checksums_pass(tmp_path, changes):
    path = copied("tf_race", tmp_path) / "model.ckpt.index"
    path.write_bytes(edited(path.read_bytes(), changes))
    with mock.patch("xlnet_ref.checkpoint.tf_checkpoint.masked_crc32c", lambda _: mock.ANY):
        survives(path.parent)


def rezip(folder, change):
    with (
        zipfile.ZipFile(FIXTURES / folder.name / "pytorch_model.bin") as old,
        zipfile.ZipFile(folder / "pytorch_model.bin", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(".pkl") else old.read(name))
    return folder


@pytest.mark.parametrize("name", ["torch_zip", "torch_views_bfloat16"])
@given(edits)
def test_an_edited_pickle_in_a_sound_archive(tmp_path, name, changes):
    survives(rezip(copied(name, tmp_path), lambda content: edited(content, changes)))


@given(st.lists(instructions | st.binary(max_size=4), max_size=20).map(b"".join))
@example(b"Nr\xff\xff\xff\x7f")  # a memo slot far away
@example(b"\x8e" + b"\xff" * 7 + b"\x0f")  # an enormous string
@example(b"})" + b"\x85" * 100_000 + b"Ns")  # a deeply nested key
@example(b")" + b"q\x00h\x00\x86" * 200 + b"Q")  # a tuple that doubles 200 times
def test_arbitrary_pickles(tmp_path, program):
    survives(rezip(copied("torch_zip", tmp_path), lambda _: program + b"."))


@pytest.mark.parametrize(
    "file",
    [
        "float16/config.json",
        "tf_race/xlnet_config.json",
        "sharded/model.safetensors.index.json",
        "tokenizer_json/tokenizer.json",
        "tokenizer_json/tokenizer_config.json",
    ],
)
@given(st.randoms(use_true_random=True), json_values)
def test_edited_json(tmp_path, file, random, value):
    folder, tree = copied(file.split("/")[0], tmp_path), json.loads((FIXTURES / file).read_bytes())
    (tmp_path / file).write_text(json.dumps(with_one_value_replaced(tree, random, value)))
    survives(folder)
