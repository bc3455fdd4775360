"""js/xlnet.js against Python, in Node and in Chromium. `make test-js` runs these."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import xlnet_onnx
import xlnet_ref
from tests.checkpoint.files import FIXTURES
from tests.models import random_checkpoint
from xlnet_ref.tasks.inputs import token_pair
from xlnet_ref.text import layout
from xlnet_ref.text.tokenizer.loading import load_tokenizer

pytestmark = pytest.mark.skipif(not os.environ.get("XLNET_TEST_JS"), reason="run `make test-js`")

RUNNER = Path(__file__).parents[2] / "js/test/run.js"
SAVED = Path(__file__).parents[1] / "parity/transformers5"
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
OTHER_SCRIPTS = "हिन्दी किताब, ที่นี่ น้ำ, 한국어 \u1112\u1161\u11ab"
ROWS = [
    *((text, {}) for text in TEXTS),
    (TEXTS[0], {"pair": ""}),
    (TEXTS[3], {"pair": TEXTS[4]}),
    *((TEXTS[n], {"pair": TEXTS[7 - n], "maxLength": size}) for n in (3, 4) for size in (11, 12)),
    ("word " * 600, {"maxLength": 20}),
]
POOLINGS = [{}, {"pooling": "cls"}, {"pooling": "max", "normalize": True}]
LABELS = ("<b>bad</b>", "fair", "overwhelmingly_positive")
TYPED = {
    "short": TEXTS[0],
    "other": TEXTS[3],
    "long": "The class is called when a name is bound. " * 200,
    "endless": "x" * 300_000,
    "foreign": "The Это очень хороший фильм.",
    "nothing": "😡😡 \u200b",
    "angry": "The class is called😡",
}
# name -> the model's settings, and the export's
BUNDLES = {
    "bundle": ({}, {}),
    "like": ({"vocabulary": "tokenizer_json"}, {"like": "transformers"}),
    "no_segments": ({"problem_type": "regression"}, {"segment_ids": False, "special_tokens": True}),
    "commas": ({"vocabulary": "sentencepiece"}, {"target": "portable"}),
    "int8": ({"problem_type": "multi_label_classification"}, {"precision": "int8"}),
    "bert": ({"model_type": "bert", "sentence": True}, {}),
    "roberta": ({"model_type": "roberta", "vocabulary": SAVED / "roberta-MaskedLM"}, {}),
    "cuts_left": ({"vocabulary": SAVED / "xlnet-cuts-left"}, {}),
    "unigram": ({"model_type": "albert", "vocabulary": SAVED / "albert-MaskedLM"}, {}),
}
MORE_BUNDLES = {
    "fp16": ({}, {"precision": "fp16", "target": "portable"}),
    "vectors": ({"head": "bare", "model_type": "bert", "sentence": True}, {"like": "transformers"}),
}
TOLERANCES = {"int8": 2e-2, "fp16": 2e-2}


def write_sentence_steps(folder):
    steps = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [{"type": f"sentence_transformers.models.{k}", "path": v} for k, v in steps.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 16}')
    (folder / "config_sentence_transformers.json").write_text('{"truncate_dim": 12}')
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_max_tokens": true}')


def save_model(folder, vocabulary=None, sentence=False, head="sequence", **settings):
    settings |= {"labels": LABELS} if head == "sequence" else {}
    if vocabulary:
        tokenizer = load_tokenizer(FIXTURES / vocabulary)
        made = random_checkpoint(head, vocab_size=len(tokenizer), **settings)
        made = replace(made, tokenizer=tokenizer)
    else:
        made = random_checkpoint(head, text=True, **settings)
    xlnet_ref.Model(made).save(folder)
    if sentence:
        write_sentence_steps(folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("javascript")
    for name, (settings, options) in (BUNDLES | MORE_BUNDLES).items():
        save_model(folder / f"{name}.source", **settings)
        xlnet_onnx.export(folder / f"{name}.source", folder / name, **options)
    calls = [
        *([method, *row] for method in ("encode", "classify") for row in ROWS),
        *(["embed", TEXTS[3], options] for options in POOLINGS),
        ["classify", "word " * 5000, {}],
        ["classify", 5, {}],
        ["embed", "a", {"pooling": "least"}],
        ["encode", OTHER_SCRIPTS, {}],
    ]
    cases = {"calls": dict.fromkeys(BUNDLES, calls), "texts": TYPED}
    (folder / "cases.json").write_text(json.dumps(cases))
    return folder


def run(where, folder):
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or ""
    assert where == "node" or chromium, "Install Chromium, or set CHROMIUM to its path."
    environment = os.environ | {"CHROMIUM": chromium}
    done = subprocess.run(
        ["node", RUNNER, where, folder], env=environment, stdout=subprocess.PIPE, timeout=500
    )
    assert done.returncode == 0
    seen = json.loads(done.stdout)
    assert where == "node" or seen["elsewhere"] == []
    return seen


@pytest.fixture(scope="module")
def runs(folder):
    """Two at a time, because the software adapter is slow to compile shaders."""
    with ThreadPoolExecutor(2) as pool:
        yield {
            job: pool.submit(run, job, folder) for job in ("devices", "node", "page", "chromium")
        }


@pytest.fixture(scope="module", params=["node", "chromium"])
def seen(request, runs):
    return runs[request.param].result()


@pytest.fixture(scope="module")
def devices(runs):
    return runs["devices"].result()


@pytest.fixture(scope="module")
def page(runs):
    return runs["page"].result()


@pytest.mark.parametrize("name", BUNDLES)
def test_ids_logits_and_vectors_are_pythons(folder, seen, name):
    engine, found = xlnet_onnx.load(folder / name, threads=1), iter(seen["answers"][name])
    tokenizer, tolerance = engine.tokenizer, TOLERANCES.get(name, 1e-4)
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
    assert next(found)["ids"] == tokenizer.encode(OTHER_SCRIPTS)


def test_a_failed_open_is_tried_again_and_release_waits_for_calls(seen):
    assert "out of memory" in seen["failure"]
    assert seen["events"] == ["open", *["open"] * 2, *["release"] * 2, *["open"] * 2]
    assert seen["logits"] == [seen["answers"]["bundle"][len(ROWS)]["logits"]] * 3


def test_a_device_that_cannot_be_had_is_refused(seen):
    assert seen["device"] == "cpu"
    messages = ("Cannot use WebGPU", "device is cuda", "not both")
    for message, refusal in zip(messages, seen["refusals"], strict=True):
        assert message in refusal


def assert_answers_are_pythons(found, bundle):
    engine, tolerance = xlnet_onnx.load(bundle, threads=1), TOLERANCES.get(bundle.name, 1e-4)
    (expected,) = engine.classify([TYPED["long"]], max_length=512)
    assert found["scores"] == pytest.approx(expected.scores, abs=tolerance)
    np.testing.assert_allclose(found["vector"], engine.embed([TEXTS[0]])[0], 0, tolerance)


@pytest.mark.parametrize(
    ("case", "name", "device"),
    [
        ("webgpu bundle", "bundle", "webgpu"),
        ("webgpu like", "like", "webgpu"),
        ("webgpu bert", "bert", "webgpu"),
        ("hardware", "bundle", "webgpu"),
        ("software", "bundle", "cpu"),
        ("no adapter", "bundle", "cpu"),
        ("hardware cpu", "bundle", "cpu"),
        ("hardware int8", "int8", "cpu"),
        ("hardware fp16", "fp16", "cpu"),
        ("hardware plain build", "bundle", "cpu"),
        ("providers", "bundle", None),
    ],
)
def test_the_device_that_is_named_is_the_one_that_ran(folder, devices, case, name, device):
    found = devices[case]
    assert found.get("error") is None
    assert found["chosen"] == found["device"] == device
    assert (found["shaders"] > 0) == (device == "webgpu")
    assert_answers_are_pythons(found, folder / name)


def test_two_models_share_webgpu(folder, devices):
    for name, found in zip(("bundle", "bert"), devices["together"], strict=True):
        assert_answers_are_pythons(found, folder / name)


def test_the_automatic_choice_leaves_a_gpu_that_fails(folder, devices):
    found = devices["hardware failing"]
    assert (found["chosen"], found["device"]) == ("webgpu", "cpu")
    assert_answers_are_pythons(found, folder / "fp16")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("webgpu int8", "no integer products"),
        ("webgpu fp16", "lacks shader-f16"),
        ("webgpu vectors", "Export without --like"),
        ("webgpu plain build", "Import onnxruntime-web/webgpu"),
        ("webgpu no adapter", "no adapter"),
        ("webgpu failing", 'Use device "cpu"'),
        ("optional input", "Import onnxruntime-web/wasm"),
    ],
)
def test_webgpu_says_why_it_cannot_run(devices, case, message):
    assert message in devices[case]["error"]


# "other" is typed while the model reads another text.
@pytest.mark.parametrize("view", ["short", "long", "other"])
def test_the_page_shows_and_announces_pythons_label(folder, page, view):
    engine = xlnet_onnx.load(folder / "bundle", threads=1)
    (expected,) = engine.classify([TYPED[view]], max_length=512)
    for label, score in expected.scores.items():  # a label that looks like HTML stays text
        assert f"{label}\n{score:.3f}" in page[view]["text"]
    assert page[view]["announced"].startswith(f"Result: {expected.label} ({expected.score:.3f})")
    assert "on the CPU" in page[view]["text"] and page[view]["bar"] is None


def test_the_page_says_what_it_cut_and_what_it_does_not_know(folder, page):
    tokenizer = xlnet_onnx.load(folder / "bundle", threads=1).tokenizer
    length = len(layout.row(tokenizer, *token_pair(tokenizer, TYPED["long"], None, None)))
    assert f"about the first {100 * 512 // length}%" in page["long"]["announced"]
    assert "less than the first 1%" in page["endless"]["announced"]
    assert "a vector of 12 numbers" in page["vectors-long"]["announced"]
    assert "16 tokens in" in page["vectors-long"]["text"]
    views = ("short", "long", "foreign", "vectors-long", "vectors-foreign")
    for note, kind in (("only the beginning", "long"), ("does not know most", "foreign")):
        noted = [view for view in views if note in page[view]["announced"]]
        assert noted == [kind, f"vectors-{kind}"]


def test_the_page_names_what_it_could_not_read_and_labels_nothing_unread(page):
    assert (
        "Result:" in page["angry"]["text"] and "could not read “😡”." in page["angry"]["announced"]
    )
    assert "could not read “called😡”." in page["vectors-angry"]["announced"]  # WordPiece
    assert "There is no result" in page["nothing"]["announced"]
    assert "fair" not in page["nothing"]["text"] and "could not" not in page["short"]["text"]
    assert "reload the page" in page["stalled"]["announced"]


def test_the_page_shows_its_download_and_that_it_is_busy(page):
    assert page["downloading"]["bar"] == pytest.approx(0.5, abs=0.01)
    assert " MB" in page["downloading"]["text"] and " MB" not in page["downloading"]["announced"]
    assert page["busy"]["announced"] == "Reading your text…"
    assert page["busy"]["bar"] == -1 and "fair" not in page["busy"]["text"]


def test_the_page_fits_a_narrow_screen(page):
    assert page["short"]["labelLines"] == [1, 1, 1]
    assert {view["width"] for name, view in page.items() if name != "elsewhere"} == {320}


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("node_modules", "npm ci"),
        ("onnxruntime", "npm ci"),
        ("wasm", ".wasm and .mjs files are served"),
        ("script", "xlnet.js are served"),
        ("bundle", "xlnet-onnx export MODEL bundle"),
        ("weights", "weights.bin (HTTP status 404). Try again"),
        ("truncated", "bytes). Try again, or reload the page"),
        ("mixed", "not the manifest's). Try again, or reload the page"),
        ("device", "Export the model as fp32"),
        ("file", "python -m http.server"),
    ],
)
def test_the_page_says_what_to_do_when_it_cannot_load(page, fault, advice):
    view = page[f"fault-{fault}"]
    assert advice in view["announced"] and view["bar"] is None
