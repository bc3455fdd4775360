"""WordPiece, and SentencePiece vocabularies that are not XLNet's unigram."""

import json

import pytest
import tokenizers
from hypothesis import given

from tests.checkpoint.files import edit_json
from tests.text.tokenizer.test_tokenizer import texts
from tests.text.tokenizer.vocabularies import LINES, sentencepiece_model, small_wordpiece
from xlnet_ref.errors import XLNetError
from xlnet_ref.text.tokenizer.loading import find_tokenizer, load_tokenizer
from xlnet_ref.text.tokenizer.saving import save_tokenizer
from xlnet_ref.text.tokenizer.settings import TextSettings
from xlnet_ref.text.tokenizer.tokenizer import Tokenizer

TEXTS = [*LINES[400:430], "中文 é x.y"]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "\u2028", "the", "The", "##m"]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("char", {}),
        ("bpe", {}),
        ("unigram", {"byte_fallback": True}),
        ("bpe", {"add_dummy_prefix": False}),
    ],
)
def test_either_file_of_any_sentencepiece_kind_gives_the_same_ids(tmp_path, kind, options):
    tokenizer = Tokenizer(sentencepiece_model(kind, **options))
    save_tokenizer(tokenizer, tmp_path)
    (tmp_path / "spiece.model").unlink()
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    ours, like = find_tokenizer(tmp_path), find_tokenizer(tmp_path, like="transformers")
    for text in map(str.strip, TEXTS):
        expected = tokenizer.encode(text)
        assert ours.encode(text) == like.encode(text) == library.encode(text).ids == expected, text


def test_wordpiece():
    t = small_wordpiece().with_tokens(["[E1]"])
    ids, spans = t.spans("The  classing, é[E1]")
    assert [t.piece(id_) for id_ in ids] == ["The", "class", "##ing", ",", "[UNK]", "[E1]"]
    assert spans == [(0, 3), (5, 10), (10, 13), (13, 14), (15, 16), (16, 20)]
    assert [t.surface(id_) for id_ in ids[1:3]] == [" class", "ing"]
    assert t.word_starts()[ids].tolist() == [True, True, False, True, True, True]
    assert t.decode(t.encode("The classing, [E1]")) == "The classing, [E1]"
    assert t.encode("", "") == [t.cls_id, t.sep_id, t.sep_id]


@given(texts)
def test_every_way_of_splitting_locates_its_ids(text):
    like = TextSettings(rules="transformers", special_tokens=True)
    lower = small_wordpiece(lower_case=True).with_tokens(["[E1]"])
    for tokenizer in small_wordpiece(), lower, Tokenizer(sentencepiece_model("bpe"), manner=like):
        ids, spans = tokenizer.spans(text)
        assert ids == tokenizer.ids(text)
        assert all(0 <= start <= end <= len(text) for start, end in spans)


@pytest.mark.parametrize("removed", ["vocab.txt", "tokenizer.json", "tokenizer_config.json"])
@pytest.mark.parametrize("lower_case", [False, True])
def test_a_saved_wordpiece_has_a_file_to_spare(tmp_path, removed, lower_case):
    save_tokenizer(
        tokenizer := small_wordpiece(lower_case=lower_case).with_tokens(["[E1]"]), tmp_path
    )
    (tmp_path / removed).unlink()
    text = "The Café [E1] [e1]"
    assert find_tokenizer(tmp_path).encode(text) == tokenizer.encode(text)


def test_distilbert_is_never_told_of_segment_ids(tmp_path):
    save_tokenizer(small_wordpiece(model_type="distilbert"), tmp_path)
    settings = json.loads((tmp_path / "tokenizer_config.json").read_bytes())
    assert settings["model_input_names"] == ["input_ids", "attention_mask"]


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", " \r\n")])
def test_a_vocab_txt_alone(tmp_path, encoding, end):
    (tmp_path / "vocab.txt").write_bytes(end.join(PIECES).encode(encoding))
    assert load_tokenizer(tmp_path / "vocab.txt").encode("Them them") == [2, 7, 8, 6, 8, 3]
    (tmp_path / "config.json").write_text('{"transformers_version": "4.57.1"}')
    with pytest.raises(XLNetError, match="Set do_lower_case"):
        load_tokenizer(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert load_tokenizer(tmp_path).ids("Them") == [6, 8]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        ("\n".join(PIECES).encode("utf-16"), "not UTF-8"),
        (b"[UNK]", r"or \[CLS\]"),
    ],
)
def test_a_faulty_vocab_txt(tmp_path, content, message):
    (tmp_path / "vocab.txt").write_bytes(content)
    with pytest.raises(XLNetError, match=message):
        load_tokenizer(tmp_path)


def test_a_repeated_line_in_a_vocab_txt_shifts_no_added_token(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join([*PIECES, "the", "a"]), "utf-8")
    assert load_tokenizer(tmp_path).with_tokens(["[E1]"]).ids("a [E1] the") == [10, 11, 9]


def test_a_tokenizer_with_other_rules_is_refused(tmp_path):
    save_tokenizer(small_wordpiece(), tmp_path)
    edit_json(tmp_path / "tokenizer_config.json", tokenizer_class="BertJapaneseTokenizer")
    with pytest.raises(XLNetError, match="BertJapaneseTokenizer whose rules"):
        load_tokenizer(tmp_path)
