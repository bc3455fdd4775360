"""js/xlnet.js against Python, in Node and in Chromium. `make test-js` runs these."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import xlnet_onnx
import xlnet_ref
from tests.checkpoint.files import FIXTURES
from tests.models import random_checkpoint
from xlnet_ref.checkpoint.tokenizer_files import load_tokenizer
from xlnet_ref.tasks.inputs import token_pair
from xlnet_ref.text import layout

pytestmark = pytest.mark.skipif(not os.environ.get("XLNET_TEST_JS"), reason="run `make test-js`")

RUNNER = Path(__file__).parents[2] / "js/test/run.js"
TEXTS = [
    "The class is called.",
    "",
    " \t two  spaces,\r\nand a line\u00a0end ",
    "In 2008, it cost $1,299 (or 19, they said).Next",
    "``Café'' cafe\u0301 NAÏVE İstanbul ½ ﬁn …",
    "今天 パン 😀 a😀b",
    "a<sep>b <unk> <mask> <eop> </s> [SEP] [MASK] [E1]x",
    "zero\u200bwidth \x01 ２",
    "constructor __proto__ <b>bold</b>",
]
ROWS = [
    *((text, {}) for text in TEXTS),
    (TEXTS[0], {"pair": ""}),
    (TEXTS[3], {"pair": TEXTS[4]}),
    *((TEXTS[n], {"pair": TEXTS[7 - n], "maxLength": size}) for n in (3, 4) for size in (11, 12)),
    ("word " * 600, {"maxLength": 20}),
]
POOLINGS = [{}, {"pooling": "cls"}, {"pooling": "max", "normalize": True}]
LABELS = ("<b>bad</b>", "fair", "good")
# name -> the model's settings, and the export's
BUNDLES = {
    "bundle": ({}, {}),
    "like": ({"vocabulary": "tokenizer_json"}, {"like": "transformers"}),
    "no_segments": ({"problem_type": "regression"}, {"segment_ids": False, "special_tokens": True}),
    "commas": ({"vocabulary": "sentencepiece"}, {"target": "portable"}),
    "int8": ({"problem_type": "multi_label_classification"}, {"precision": "int8"}),
    "bert": ({"model_type": "bert", "sentence": True}, {}),
}


def write_sentence_steps(folder):
    steps = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [{"type": f"sentence_transformers.models.{k}", "path": v} for k, v in steps.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 16}')
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_max_tokens": true}')


def save_model(folder, vocabulary=None, sentence=False, **settings):
    if vocabulary:
        tokenizer = load_tokenizer(FIXTURES / vocabulary)
        made = random_checkpoint("sequence", vocab_size=len(tokenizer), labels=LABELS, **settings)
        made = replace(made, tokenizer=tokenizer)
    else:
        made = random_checkpoint("sequence", text=True, labels=LABELS, **settings)
    xlnet_ref.Model(made).save(folder)
    if sentence:
        write_sentence_steps(folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("javascript")
    for name, (settings, options) in BUNDLES.items():
        save_model(folder / f"{name}.source", **settings)
        xlnet_onnx.export(folder / f"{name}.source", folder / name, **options)
    calls = [
        *([method, *row] for method in ("encode", "classify") for row in ROWS),
        *(["embed", TEXTS[3], options] for options in POOLINGS),
        ["classify", "word " * 5000, {}],
        ["classify", 5, {}],
        ["embed", "a", {"pooling": "least"}],
    ]
    (folder / "cases.json").write_text(json.dumps(dict.fromkeys(BUNDLES, calls)))
    (folder / "typed.txt").write_text(TEXTS[0])
    return folder


def run(where, folder):
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or ""
    assert where == "node" or chromium, "Install Chromium, or set CHROMIUM to its path."
    environment = os.environ | {"CHROMIUM": chromium}
    done = subprocess.run(
        ["node", RUNNER, where, folder], env=environment, stdout=subprocess.PIPE, timeout=500
    )
    assert done.returncode == 0
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def chromium(folder):
    return run("chromium", folder)


@pytest.fixture(scope="module", params=["node", "chromium"])
def answers(request, folder):
    found = run("node", folder) if request.param == "node" else request.getfixturevalue("chromium")
    return found["answers"]


@pytest.mark.parametrize("name", BUNDLES)
def test_ids_logits_and_vectors_are_pythons(folder, answers, name):
    engine, found = xlnet_onnx.load(folder / name, threads=1), iter(answers[name])
    tokenizer, tolerance = engine.tokenizer, 2e-2 if name == "int8" else 1e-4
    rows = []
    for text, options in ROWS:
        pair = token_pair(tokenizer, text, options.get("pair"), options.get("maxLength"))
        row = layout.row(tokenizer, *pair)
        segments = row.segments if tokenizer.manner.segment_ids else [0] * len(row)
        assert next(found) == {"ids": row.ids, "segmentIds": segments}, text
        rows.append({"input_ids": [row.ids], "token_type_ids": [segments]})
    for (text, options), row in zip(ROWS, rows, strict=True):
        given = (text, options["pair"]) if "pair" in options else text
        (expected,), got = (
            engine.classify([given], max_length=options.get("maxLength")),
            next(found),
        )
        np.testing.assert_allclose(got["logits"], engine(**row).logits[0], 0, tolerance)
        assert got["scores"] == pytest.approx(expected.scores, abs=tolerance)
        assert (got["label"], tuple(got["labels"])) == (expected.label, expected.labels)
    for options in POOLINGS:
        np.testing.assert_allclose(
            next(found), engine.embed([TEXTS[3]], **options)[0], 0, tolerance
        )
    for message in ("one window holds", "as a string", "pooling is least"):
        assert message in next(found)["error"]


def test_the_example_page(folder, chromium):
    (expected,) = xlnet_onnx.load(folder / "bundle", threads=1).classify([TEXTS[0]])
    for label, score in expected.scores.items():  # a label that looks like HTML stays text
        assert label in chromium["typed"] and f"{score:.3f}" in chromium["typed"]
    assert "one window holds 512" in chromium["tooLong"] and "fair" not in chromium["tooLong"]
    assert chromium["elsewhere"] == []
