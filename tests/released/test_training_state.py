"""Stopped runs of each format version go on from their weights, moments and step.

Each was stopped after step 3 of the command below, on texts of several windows, and keeps only
the files that resuming reads. `losses.json` is from the same version's run that was not stopped.
`classify` learned its vocabulary, without the accents that a new one keeps.
"""

import json
import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import xlnet_ref
from tests.checkpoint.files import FIXTURES
from tests.training.runs import refusal, result_of
from xlnet_ref.training.run_folder import STATE, RunFolder

HERE = Path(__file__).parent
DATA = HERE / "version1_finetuning"
IDS = [[1 + (n + at) % 9 for at in range(2 + n * 3 % 7)] for n in range(24)]
SHARED = {
    "config": DATA / "shape.json",
    "steps": 6,
    "batch_size": 2,
    "learning_rate": 0.02,
    "quiet": True,
}
ON_IDS = SHARED | {
    "vocab_size": 10,
    "length": 8,
    "sampler": lambda ids, rng: rng.permutation(len(ids))[:2],
}
FROZEN = SHARED | {
    "tokenizer": FIXTURES / "sentencepiece",
    "window": 32,
    "freeze": 0,
    "label_smoothing": 0.1,
}
FROZEN |= {"eval_split": 0.3, "eval_every": 1, "keep_best": "loss"}


@pytest.mark.parametrize(
    ("task", "stored", "accumulate"),
    [
        *((task, DATA / task, 1) for task in ("classify", "tag", "choose", "answer")),
        ("choose", HERE / "version2/finetuning", 2),
    ],
)
def test_a_stored_run_goes_on_from_its_state(tmp_path, capsys, restored, task, stored, accumulate):
    out, examples = shutil.copytree(stored, tmp_path / "out"), DATA / f"{task}.jsonl"
    options = {"config": DATA / "shape.json", "window": 64 if task == "answer" else 32}
    options |= {"steps": 6, "batch_size": 2, "accumulate": accumulate, "learning_rate": 0.02}
    if task != "classify":
        options["tokenizer"] = FIXTURES / "sentencepiece"
    options["out"] = out
    xlnet_ref.finetune(task, examples, resume=True, callback=lambda _: True, quiet=True, **options)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    result_of(capsys, "finetune", task, examples, *flags, "--resume")  # from a state saved anew
    # Version 1 trained each window of a long text alone, so only its answers' batches are today's.
    assert_went_on(out, stored, restored, is_replayed=task == "answer" or accumulate > 1)
    assert "steps was 6 and is now 7" in refusal(
        capsys, "finetune", task, examples, *flags, "--resume", "--steps=7"
    )


def test_an_old_run_refuses_an_option_that_it_began_without(tmp_path):
    out = shutil.copytree(DATA / "tag", tmp_path / "out")
    options = SHARED | {"tokenizer": FIXTURES / "sentencepiece", "window": 32, "freeze": 0}
    with pytest.raises(xlnet_ref.XLNetError, match="freeze was None and is now 0"):
        xlnet_ref.finetune("tag", DATA / "tag.jsonl", out=out, resume=True, **options)


@pytest.fixture
def restored(monkeypatch):
    """The state that each run starts from."""
    states, restore = [], RunFolder.restore

    def noting(*arguments):
        states.append(deepcopy((found := restore(*arguments))[0]))
        return found

    monkeypatch.setattr(RunFolder, "restore", noting)
    return states


def assert_went_on(out, stored, restored, *, is_replayed):
    state, tensors = restored[0], load_file(stored / STATE)
    kinds = {"weights": state.weights, "first": state.first, "second": state.second}
    found = {f"{kind}/{name}": x for kind, group in kinds.items() for name, x in group.items()}
    np.testing.assert_equal(found, tensors)
    expected, same = json.loads((stored / "losses.json").read_text()), 6 if is_replayed else 3
    assert (state.steps, len(losses_of(out))) == (3, 6)
    assert losses_of(out)[:same] == pytest.approx(expected[:same], rel=1e-4)


def losses_of(folder):
    return [json.loads(line)["loss"] for line in (folder / "log.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("version", [2, 3])
def test_a_run_on_ids_goes_on(tmp_path, restored, version):
    """Version 2 did not group them by length."""
    stored = HERE / f"version{version}/ids"
    out = shutil.copytree(stored, tmp_path / "out")
    xlnet_ref.pretrain(IDS, out=out, resume=True, **ON_IDS)
    assert_went_on(out, stored, restored, is_replayed=version > 2)


def test_a_run_with_frozen_layers_keeps_its_best_model(tmp_path):
    stored = HERE / "version3/finetuning"
    out = shutil.copytree(stored, tmp_path / "out")
    trained = xlnet_ref.finetune("choose", DATA / "choose.jsonl", out=out, resume=True, **FROZEN)
    assert losses_of(out) == pytest.approx(
        json.loads((stored / "losses.json").read_text()), rel=1e-4
    )
    assert (
        trained.measures["best_step"] == min(trained.log, key=lambda x: x["held_out_loss"])["step"]
    )
