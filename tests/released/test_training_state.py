"""Stopped fine-tuning runs of each format version resume as that version would have gone on.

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
    losses = [json.loads(line)["loss"] for line in (out / "log.jsonl").read_text().splitlines()]
    assert losses == pytest.approx(json.loads((stored / "losses.json").read_text()), rel=1e-4)
