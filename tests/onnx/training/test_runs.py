"""Whole runs: against NumPy's, resumed on either backend, and on two ranks."""

import json
from functools import partial

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import xlnet_onnx
import xlnet_ref
from tests.devices import DEVICE, ON_GPU
from tests.models import SIZES, random_model, small_tokenizer
from tests.training.runs import (
    REVIEWS,
    needs_mpi,
    on_two_ranks,
    small_model,
    write_corpus,
)
from xlnet_onnx.cli import main

LONG_REVIEWS = [(" ".join([text] * (1 + n % 9)), label) for n, (text, label) in enumerate(REVIEWS)]


def pretrain(package, folder, **options):
    start = {"config": SIZES | {"initializer_range": 0.2}, "tokenizer": small_tokenizer()}
    rows = {"length": 16, "mem_len": 8, "batch_size": 4, "accumulate": 2}
    return package.pretrain(write_corpus(folder), **start, **rows, **options)


def classify(model_type, examples, package, folder, **options):
    source = random_model("language", text=True, model_type=model_type)
    return package.finetune("classify", examples, source=source, batch_size=4, **options)


JOBS = {
    "plm": pretrain,
    "mlm with next sentence": partial(pretrain, objective="mlm", next_sentence=True),
    "long texts": partial(classify, "xlnet", LONG_REVIEWS, window=16),
    "distilbert": partial(classify, "distilbert", REVIEWS),
}


@pytest.fixture(params=JOBS)
def train(request, tmp_path):
    def run(package, name, stop=None, **options):
        options |= {"threads": 2, "device": DEVICE} if package is xlnet_onnx else {}
        options |= {"out": tmp_path / name, "callback": lambda entry: entry["step"] == stop}
        done = JOBS[request.param](package, tmp_path, steps=6, quiet=True, resume=True, **options)
        figures = [(entry["loss"], entry["gradient_norm"]) for entry in done.log]
        return figures, load_file(tmp_path / name / "model.safetensors")

    return run


def test_either_backend_goes_on_with_the_others_run(train):
    train = partial(train, dropout=0, learning_rate=3e-3)
    expected, _ = train(xlnet_ref, "numpy")
    assert len(train(xlnet_onnx, "mixed", stop=2)[0]) == len(expected) - 6 + 2
    assert len(train(xlnet_ref, "mixed", stop=4)[0]) == len(expected) - 6 + 4
    assert_allclose(train(xlnet_onnx, "mixed")[0], expected, rtol=2e-4)


@pytest.mark.skipif(ON_GPU, reason="a GPU adds up gradients in no fixed order")
def test_resuming_is_bit_for_bit_with_dropout(train):
    figures, weights = train(xlnet_onnx, "whole", dropout=0.2)
    train(xlnet_onnx, "resumed", stop=3, dropout=0.2)
    resumed_figures, resumed_weights = train(xlnet_onnx, "resumed", dropout=0.2)
    assert resumed_figures == figures
    for name, weight in weights.items():
        assert_array_equal(resumed_weights[name], weight, err_msg=name)


@needs_mpi
def test_two_ranks_equal_one_process(tmp_path, capsys):
    words = ["pretrain", write_corpus(tmp_path), *small_model(tmp_path), "--length", 16]
    words += ["--batch-size", 4, "--accumulate", 3, "--steps", 4, "--threads", 1]
    words += ["--device", DEVICE, "--quiet", "--json", "--out"]
    assert main([*map(str, words), str(tmp_path / "one")]) == 0
    done = on_two_ranks("-m", "xlnet_onnx", *words, tmp_path / "two")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert 0 < result.pop("communication_share") < 1
    assert result == pytest.approx(json.loads(capsys.readouterr().out), rel=1e-5)
