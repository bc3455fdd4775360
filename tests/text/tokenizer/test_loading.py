import json
import shutil

import pytest

from tests.checkpoint.files import FIXTURES, copied, edit_json
from tests.models import small_tokenizer
from xlnet_ref.errors import XLNetError
from xlnet_ref.text.tokenizer.loading import find_tokenizer, load_tokenizer
from xlnet_ref.text.tokenizer.saving import save_tokenizer
from xlnet_ref.text.tokenizer.tokenizer import Tokenizer

TRANSFORMERS_IDS = json.loads((FIXTURES / "tokenizer_ids.json").read_bytes())
TEXTS = [*TRANSFORMERS_IDS, "zero\u200bwidth \x01 ２ [e1] CAFÉ"]


def encoded(tokenizer, texts=TEXTS):
    return {text: tokenizer.encode(text) for text in texts}


@pytest.mark.parametrize("path", ["tokenizer_json", "tokenizer_json/tokenizer.json"])
def test_what_transformers_saved_gives_its_ids(path):
    assert encoded(load_tokenizer(FIXTURES / path), TRANSFORMERS_IDS) == TRANSFORMERS_IDS


def test_the_files_of_older_transformers(tmp_path):
    folder = copied("sentencepiece", tmp_path)
    (folder / "added_tokens.json").write_text('{"new york": 151, "[E1]": 150}')
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": true}', "utf-8-sig")
    assert encoded(load_tokenizer(folder), TRANSFORMERS_IDS) == TRANSFORMERS_IDS


def variant(lower_case, keep_accents):
    model = small_tokenizer()._model
    return Tokenizer(model, lower_case=lower_case, keep_accents=keep_accents).with_tokens(["[E1]"])


@pytest.mark.parametrize("options", [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize(
    "removed", [[], ["spiece.model", "tokenizer_config.json"], ["tokenizer.json"]]
)
def test_either_saved_form_is_enough(tmp_path, options, removed):
    save_tokenizer(tokenizer := variant(*options), tmp_path)
    for name in removed:
        (tmp_path / name).unlink()
    assert encoded(load_tokenizer(tmp_path)) == encoded(tokenizer)
    assert any(options) == (encoded(tokenizer) != encoded(variant(False, False)))


@pytest.mark.parametrize("options", [(False, False), (True, False), (False, True)])
@pytest.mark.peers
def test_transformers_loads_what_we_save(tmp_path, options):
    import transformers

    save_tokenizer(ours := variant(*options), tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert len(theirs) == len(ours)
    assert encoded(theirs) == encoded(ours)
    assert theirs("a", "b").input_ids == ours.encode("a", "b")
    assert theirs.pad_token_id == ours.pad_id


@pytest.mark.parametrize("path", ["xlnet-base-cased/tokenizer.json", "saved-by-transformers-5"])
def test_real_json_files_equal_the_sentencepiece_model(shared, path):
    lines = (shared / "data/wikitext2/valid.txt").read_text("utf-8").splitlines()[:500]
    expected = encoded(load_tokenizer(shared / "data/xlnet-base-cased/spiece.model"), lines)
    assert encoded(load_tokenizer(shared / "data" / path), lines) == expected


def test_no_tokenizer(tmp_path):
    assert find_tokenizer(tmp_path) is None
    with pytest.raises(XLNetError, match="no tokenizer at"):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("tokenizer.json", {"model": {"type": "BPE"}}, "damaged"),
        ("tokenizer_config.json", {"tokenizer_class": "CpmTokenizer"}, "CpmTokenizer"),
        ("tokenizer_config.json", {"truncation_side": "both"}, "truncation_side"),
        ("tokenizer.json", {"added_tokens": [{"id": 900, "content": "x1"}]}, "does not fit"),
        ("tokenizer.json", {"added_tokens": [{"id": 20, "content": "x1"}]}, "does not fit"),
        ("tokenizer.json", {"model": 1}, "damaged"),
        ("tokenizer_config.json", {"do_lower_case": "false"}, "true or false"),
    ],
)
def test_faulty_files(tmp_path, file, changes, message):
    edit_json((folder := copied("tokenizer_json", tmp_path)) / file, **changes)
    with pytest.raises(XLNetError, match=message):
        load_tokenizer(folder)


@pytest.mark.parametrize("length", [0, 100])
def test_a_truncated_vocabulary(tmp_path, capfd, length):
    shutil.copy(FIXTURES / "sentencepiece/spiece.model", path := tmp_path / "spiece.model")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(XLNetError, match=r"spiece\.model.*damaged"):
        load_tokenizer(tmp_path)
    assert capfd.readouterr().err == ""
