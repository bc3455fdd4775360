"""Feeding as transformers does, held to what its 4.57 and 5 gave (from_transformers.py)."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

from tests.checkpoint.files import FIXTURES, edit_json
from tests.models import authors_tokenizer
from tests.text.tokenizer.vocabularies import small_wordpiece
from xlnet_ref.errors import XLNetError
from xlnet_ref.text.tokenizer.loading import find_tokenizer, load_tokenizer
from xlnet_ref.text.tokenizer.saving import json_fault, save_tokenizer

SAVED = Path(__file__).with_name("saved")
FOLDERS = ["xlnet4", "xlnet5", "bert4", "bert5"]
LIKE = {"like": "transformers"}


def assert_as_transformers(tokenizer, name, case="saved"):
    expected = json.loads((SAVED / name / "expected.json").read_bytes())[case]
    for text, tokens in expected["texts"].items():
        if "<sep>" in text and not tokenizer.manner.special_tokens:
            assert not tokenizer.special_ids & {*tokenizer.ids(text)} - {tokenizer.unk_id, 8}
            continue
        assert [list(token) for token in tokenizer.located(text)] == tokens, text
        assert tokenizer.ids(text) == [token[0] for token in tokens]
    assert tokenizer.encode("a", "b c") == expected["pair"]["input_ids"]
    segments = tokenizer.layout.segments(len(tokenizer.ids("a")), len(tokenizer.ids("b c")))
    sent = segments if tokenizer.manner.segment_ids else None
    assert sent == expected["pair"].get("token_type_ids")


@pytest.mark.parametrize("options", [{}, {"special_tokens": True}, LIKE])
@pytest.mark.parametrize("name", FOLDERS)
def test_ids_offsets_words_and_segment_ids(name, options, tmp_path):
    tokenizer = find_tokenizer(SAVED / name, **options)
    assert_as_transformers(tokenizer, name)
    assert_as_transformers(pickle.loads(pickle.dumps(tokenizer)), name)
    save_tokenizer(tokenizer, tmp_path)
    assert_as_transformers(again := find_tokenizer(tmp_path), name)  # it keeps its manner
    assert again.model_max_length == 128


@pytest.mark.parametrize("name", ["xlnet4", "xlnet5"])
def test_each_generation_converts_a_sentencepiece_model_in_its_own_way(name, tmp_path):
    shutil.copy(FIXTURES / "sentencepiece/spiece.model", tmp_path)
    shutil.copy(SAVED / name / "config.json", tmp_path)
    assert_as_transformers(find_tokenizer(tmp_path), name, "vocabulary alone")


@pytest.mark.parametrize("name", FOLDERS)
def test_a_saved_json_splits_as_the_sources_did(name, tmp_path):
    save_tokenizer(source := find_tokenizer(SAVED / name), tmp_path)
    assert json_fault(tmp_path, source) is None
    assert_as_transformers(find_tokenizer(tmp_path, **LIKE), name)


def test_a_json_without_the_penalty_on_commas_is_found(tmp_path):
    source = load_tokenizer(FIXTURES / "sentencepiece")
    save_tokenizer(source, tmp_path)
    assert find_tokenizer(tmp_path, **LIKE).ids("In 2008, too") == source.ids("In 2008, too")
    model = source.description["model"]
    restored = [[piece, score + 100 * (score <= -100)] for piece, score in model["vocab"]]
    edit_json(tmp_path / "tokenizer.json", model=model | {"vocab": restored})
    assert "'▁2008,'" in json_fault(tmp_path, source, ["In 2008, too"])
    assert "other pieces or scores" in json_fault(tmp_path, source)


@pytest.mark.parametrize("part", ["normalizer", "post_processor", "model"])
def test_other_faults_in_a_json_are_found(tmp_path, part):
    save_tokenizer(authors_tokenizer(), tmp_path)
    assert not json_fault(tmp_path, authors_tokenizer())
    edit_json(tmp_path / "tokenizer.json", **{part: None})
    assert json_fault(tmp_path, authors_tokenizer())


@pytest.mark.parametrize("like", [None, "transformers"])
@pytest.mark.parametrize("literal", [False, True])
@pytest.mark.parametrize("name", ["xlnet4", "bert4"])
def test_segment_ids_and_special_tokens_can_be_set_alone(name, like, literal):
    tokenizer = find_tokenizer(SAVED / name, like=like, segment_ids=False, special_tokens=literal)
    manner = tokenizer.manner
    assert (manner.like, manner.segment_ids, manner.special_tokens) == (like, False, literal)
    text = f"a{tokenizer.piece(tokenizer.sep_id)}b"
    ids, spans = tokenizer.spans(text)
    assert ids == tokenizer.ids(text)
    assert (tokenizer.sep_id in ids) == ((1, 6) in spans) == literal


@pytest.mark.parametrize("options", [{"like": "hf"}, {"segment_ids": "no"}, {"special_tokens": 1}])
def test_bad_options(tmp_path, options):
    with pytest.raises(XLNetError, match=f"^{next(iter(options))} is"):
        find_tokenizer(tmp_path, **options)


def test_a_manner_from_a_newer_version_is_refused(tmp_path):
    save_tokenizer(small_wordpiece(), tmp_path)
    edit_json(tmp_path / "tokenizer_config.json", xlnet_ref_manner={"version": 3})
    with pytest.raises(XLNetError, match="newer xlnet-ref"):
        find_tokenizer(tmp_path)
