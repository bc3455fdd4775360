"""A GPU gives the CPU's answers, and takes the CPU's steps."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xlnet_onnx
from tests.devices import DEVICE, KIND
from tests.models import random_checkpoint
from tests.onnx.bundles import RELEASED
from tests.onnx.training.batches import CASES, random_batch, trainers
from xlnet_onnx.cli import main
from xlnet_onnx.running.devices import find_device
from xlnet_onnx.running.published import PublishedBackend
from xlnet_ref import XLNetError
from xlnet_ref.call.backend import plain_segment
from xlnet_ref.training.trainer import UpdateRule

TEXTS = ["the class", "a long name of a value " * 12]


@pytest.mark.parametrize("length", [31, 32, 100, 1500])
def test_a_long_text_has_only_float32s_error(exported, length):
    """Fused attention went wrong from 32 rows on, and the shaders' sine beyond 512."""
    pair, segment = exported("bare"), plain_segment(np.arange(length)[None] % 40)
    expected = pair.model._backend.encode(segment, None)[0]
    for backend in pair.engine._backend, PublishedBackend(pair.engine._backend.parts):
        assert_allclose(backend.encode(segment, None)[0], expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*older bundle")
@pytest.mark.parametrize("bundle", [RELEASED, RELEASED.parents[1] / "version2/bundle"])
def test_released_bundles_give_the_cpus_answers(bundle):
    gpu, cpu = (xlnet_onnx.load(bundle, device) for device in (DEVICE, "cpu"))
    assert_allclose(gpu.embed(TEXTS, window=64), cpu.embed(TEXTS, window=64), atol=1e-5)
    assert gpu.generate(TEXTS[1], max_new_tokens=4) == cpu.generate(TEXTS[1], max_new_tokens=4)


@pytest.mark.parametrize(
    ("case", "model_type"), [("plm", "xlnet"), ("classes", "distilbert"), ("classes", "albert")]
)
def test_every_tensor_moves_as_on_the_cpu(case, model_type):
    """A value that was read once and then kept would show from the second step on."""
    head, settings, asked = CASES[case]
    checkpoint = random_checkpoint(head, model_type=model_type, **settings)
    config, rng = checkpoint.config, np.random.default_rng(0)
    rule = UpdateRule(eps=1e-3)  # or Adam would blow up the rounding errors of a zero gradient
    both = [trainers(checkpoint, rule, device=find_device(x, 1))[0] for x in ("cpu", DEVICE)]
    batch, memories = random_batch(rng, config, **asked), [None, None]
    if config.has_memory:
        batch = replace(batch, segment=replace(batch.segment, keep=slice(1, 4)), bi_data=True)
    for step in range(6):
        for number, trainer in enumerate(both):
            for part in range(2):
                masks = np.random.default_rng([step, part])
                memory = trainer.run(batch, memories[number], 0.5, masks).memory
            memories[number] = memory if config.has_memory else None
            trainer.update(0.02)
    expected, found = (trainer.state() for trainer in both)
    for name, start in checkpoint.tensors.items():
        move = expected.weights[name] - start
        assert_allclose(found.weights[name] - start, move, atol=1e-5 + 1e-3 * np.abs(move).max())
        assert np.abs(move).max() > 1e-3 or name.endswith(("k_lin.bias", "key.bias")), name
        for moments in "first", "second":
            moment = getattr(expected, moments)[name]
            tolerance = 1e-6 + 1e-3 * np.abs(moment).max()
            assert_allclose(getattr(found, moments)[name], moment, atol=tolerance, err_msg=name)


def test_int8_is_refused_with_the_reason(exported):
    with pytest.raises(XLNetError, match=r"no integer products.*--precision fp16"):
        xlnet_onnx.load(exported("language", "int8").bundle, DEVICE)


def test_the_commands_run_on_the_device(exported, tmp_path, capsys):
    pair, texts, out = exported(), tmp_path / "texts.txt", tmp_path / "labels.jsonl"
    texts.write_text("\n".join(TEXTS))
    given = [str(pair.bundle), "--input", str(texts), "--device", DEVICE]
    assert main(["classify", *given, "--output", str(out)]) == 0
    scores = [json.loads(line)["score"] for line in out.read_text().splitlines()]
    assert scores == pytest.approx([x.score for x in pair.model.classify(TEXTS)], abs=1e-5)
    assert main(["verify", *given, "--against", str(pair.source)]) == 0
    capsys.readouterr()
    assert main(["devices", "--json"]) == 0
    listed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert str(find_device(DEVICE)) in {each["device"] for each in listed if each["usable"]}


def test_callers_and_engines_share_the_device(exported, serve):
    pair, language = exported(), exported("language")
    client, texts = serve(pair.engine), [f"the class {n} " * n for n in range(1, 13)]

    def ask(text):
        words = language.engine.generate(text, max_new_tokens=2).token_ids
        return client.post("/", json={"inputs": text}).raise_for_status().json(), words

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(ask, texts))
    for text, (labels, words) in zip(texts, answers, strict=True):
        best = max(np.ravel(labels), key=lambda label: label["score"])
        assert best["score"] == pytest.approx(pair.model.classify([text])[0].score, abs=1e-5)
        assert words == language.model.generate(text, max_new_tokens=2).token_ids


def test_a_worker_on_ray_takes_the_gpu(exported, on_ray):
    code = """
import sys, xlnet_onnx
from xlnet_onnx import ray_data
engine = xlnet_onnx.load(sys.argv[1], sys.argv[2])
rows = ray_data.apply(ray.data.from_items([{"text": "the class"}]), engine, "classify")
print(rows.take_all()[0]["score"])
"""
    pair = exported()
    printed = on_ray("import ray.data" + code, pair.bundle, KIND, gpus=1).splitlines()[-1]
    assert float(printed) == pytest.approx(pair.model.classify(TEXTS)[0].score, abs=1e-5)


def test_load_refuses_a_device_that_does_not_give_the_stored_answers(bundle):
    manifest = json.loads((bundle / "manifest.json").read_bytes())
    manifest["stored"]["answers"]["states"][5] += 0.01
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(XLNetError, match="does not give the answers that the export stored"):
        xlnet_onnx.load(bundle, DEVICE)
