"""Stopped runs of each format version resume as that version would have gone on.

Each was stopped after step 3 of the command below, on texts of several windows, and keeps only
the files that resuming reads. `losses.json` is from the same version's run that was not stopped.
`classify` learned its vocabulary, without the accents that a new one keeps.
"""

import json
import shutil
from pathlib import Path

import pytest

import xlnet_ref
from tests.checkpoint.files import FIXTURES
from tests.training.runs import result_of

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
def test_a_stored_run_goes_on_as_it_began(tmp_path, capsys, task, stored, accumulate):
    out, examples = shutil.copytree(stored, tmp_path / "out"), DATA / f"{task}.jsonl"
    options = {"config": DATA / "shape.json", "window": 64 if task == "answer" else 32}
    options |= {"steps": 6, "batch_size": 2, "accumulate": accumulate, "learning_rate": 0.02}
    if task != "classify":
        options["tokenizer"] = FIXTURES / "sentencepiece"
    options["out"] = out
    xlnet_ref.finetune(task, examples, resume=True, callback=lambda _: True, quiet=True, **options)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    result_of(capsys, "finetune", task, examples, *flags, "--resume")  # from a state saved anew
    assert losses_of(out) == pytest.approx(
        json.loads((stored / "losses.json").read_text()), rel=1e-4
    )


def losses_of(folder):
    return [json.loads(line)["loss"] for line in (folder / "log.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("version", [2, 3])
def test_a_run_on_ids_keeps_its_batches(tmp_path, version):
    """Version 3 groups them by length, and remembers what the sampler chose."""
    stored = HERE / f"version{version}/ids"
    out = shutil.copytree(stored, tmp_path / "out")
    xlnet_ref.pretrain(IDS, out=out, resume=True, **ON_IDS)
    assert losses_of(out) == pytest.approx(
        json.loads((stored / "losses.json").read_text()), rel=1e-4
    )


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
