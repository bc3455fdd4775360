"""Every saved setting is followed, harmless, refused or warned of. tests/parity has the answers."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

import xlnet_ref
from xlnet_ref import XLNetError, XLNetWarning
from xlnet_ref.checkpoint.config_file import check_keys
from xlnet_ref.checkpoint.families import FAMILIES
from xlnet_ref.files import known_keys

SAVED = Path(__file__).parents[1] / "parity/transformers5"
LORA, SENTENCES = "xlnet-lora-beside", "bert-unigram-sentences"


@pytest.fixture
def changed(tmp_path):
    def change(folder, file, **values):
        path = shutil.copytree(SAVED / folder, tmp_path / folder, dirs_exist_ok=True) / file
        path.write_text(json.dumps(json.loads(path.read_text()) | values))
        return tmp_path / folder

    return change


@pytest.mark.parametrize(
    ("folder", "file"),
    [
        *(
            (LORA, f"{x}.json")
            for x in ("config", "tokenizer_config", "tokenizer", "adapter_config")
        ),
        ("xlnet-generation", "generation_config.json"),
        (SENTENCES, "sentence_bert_config.json"),
        (SENTENCES, "config_sentence_transformers.json"),
        (SENTENCES, "1_Pooling/config.json"),
    ],
)
def test_an_unknown_key_gets_a_warning(changed, folder, file):
    with pytest.warns(XLNetWarning, match=f"{file} has keys .*: brand_new"):
        xlnet_ref.load(changed(folder, file, brand_new=1))


@pytest.mark.parametrize(
    ("folder", "file", "key", "value"),
    [
        (LORA, "config.json", "quantization_config", {"bits": 4}),
        ("albert-MaskedLM", "config.json", "num_hidden_groups", 2),
        (LORA, "adapter_config.json", "peft_type", "IA3"),
        (LORA, "adapter_config.json", "use_dora", True),
        (LORA, "adapter_config.json", "init_lora_weights", "pissa"),
        ("roberta-lora-alone", "adapter_config.json", "base_model_name_or_path", "./gone"),
        (SENTENCES, "sentence_bert_config.json", "query_length", 32),
        (SENTENCES, "sentence_bert_config.json", "module_output_name", "sentence_embedding"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(changed, folder, file, key, value):
    with pytest.raises(XLNetError, match=key):
        xlnet_ref.load(changed(folder, file, **{key: value})).embed(["a"])


def test_an_argument_for_the_tokenizer_that_is_not_followed_stops_embed(changed):
    given = {"text": {"add_special_tokens": False}}
    model = xlnet_ref.load(changed(SENTENCES, "sentence_bert_config.json", processing_kwargs=given))
    with pytest.raises(XLNetError, match="add_special_tokens"):
        model.embed(["a"])


def test_half_an_adapter_is_not_passed_over(changed):
    (folder := changed(LORA, "config.json")).joinpath("adapter_config.json").unlink()
    with pytest.raises(XLNetError, match="half an adapter"):
        xlnet_ref.load(folder)


def test_saved_generation_settings_are_defaults(changed):
    plain = xlnet_ref.load(
        changed("xlnet-generation", "generation_config.json", repetition_penalty=1)
    )
    saved = {
        "do_sample": True,
        "top_k": 7,
        "max_new_tokens": 9,
        "repetition_penalty": 2,
        "num_beams": 3,
    }
    model = xlnet_ref.load(changed("xlnet-generation", "generation_config.json", **saved))
    with pytest.raises(XLNetError, match=r"num_beams=3 .* `ignore_generation_config=True`"):
        model.generate("a")
    assert model.generate("a", ignore_generation_config=True) == plain.generate("a")
    searched = model.generate("a", num_beams=2)
    del saved["num_beams"]
    model = xlnet_ref.load(changed("xlnet-generation", "generation_config.json", **saved))
    sampled = model.generate("a", seed=1)
    greedy = model.generate("a", temperature=0, max_new_tokens=32, repetition_penalty=1)
    assert searched == plain.generate("a", num_beams=2, max_new_tokens=9, repetition_penalty=2)
    assert sampled == plain.generate("a", seed=1, top_k=7, max_new_tokens=9, repetition_penalty=2)
    assert greedy == plain.generate("a") != sampled


def test_the_side_to_cut_may_be_in_tokenizer_json_alone(changed):
    folder = changed(
        "bert-SequenceClassification", "tokenizer.json", truncation={"direction": "Left"}
    )
    model = xlnet_ref.load(folder)
    assert model.classify("a name is", max_length=4) == model.classify("name is")
    assert model.classify("a name is", max_length=4, truncation_side="right") == model.classify(
        "a name"
    )


def test_a_special_token_that_is_only_listed_is_never_split(changed):
    folder = changed("bert-MaskedLM", "tokenizer_config.json", additional_special_tokens=["name"])
    tokenizer = xlnet_ref.load(folder).tokenizer
    assert [*map(tokenizer.piece, tokenizer.ids("anamea"))] == ["a", "name", "a"]


@pytest.mark.peers
@pytest.mark.filterwarnings("error::xlnet_ref.XLNetWarning")
def test_the_lists_have_every_key_of_the_libraries():
    import peft
    import transformers
    from sentence_transformers import models

    for name, family in FAMILIES.items():
        check_keys(transformers.AutoConfig.for_model(name).to_dict(), family, name)
    known_keys.GENERATION.check(transformers.GenerationConfig().to_dict(), "generation", "")
    assert {each.name for each in dataclasses.fields(peft.LoraConfig)} <= known_keys.ADAPTER.known
    assert {*models.Transformer.config_keys} <= known_keys.SENTENCE.known
    for step in (models.Pooling, models.Dense, models.Normalize):
        assert {*step.config_keys} <= known_keys.SENTENCE_STEP.known


def test_every_task_that_cuts_follows_the_side():
    classifier, chooser = (
        xlnet_ref.load(SAVED / x) for x in ("bert-cuts-left", "xlnet-MultipleChoice")
    )
    ranker, text = xlnet_ref.load(SAVED / "bert-reranker"), "the name is bound to a class " * 3
    for ask in (
        lambda **cut: classifier.classify(text, **cut),
        lambda **cut: classifier.zero_shot(text, ["a", "the"], template="{}", **cut),
        lambda **cut: classifier.embed(text, **cut).tolist(),
        lambda **cut: chooser.choose([(text, "a", ["a", "the"])], **cut),
        lambda **cut: ranker.rerank("a", [text], **cut),
    ):
        left, right = (ask(max_length=12, truncation_side=side) for side in ("left", "right"))
        assert left != right
