"""Nothing is lost: real processes are stopped, and must end with the same weights."""

import json
import os
import signal
import subprocess
import sys

import pytest

import xlnet_ref
from tests.models import random_model
from tests.training.runs import refusal, result_of, small_model, write_corpus, write_reviews
from xlnet_ref.checkpoint.safetensors_file import read_tensors, write_tensors
from xlnet_ref.training.run_folder import STATE

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and file limits")

# The program, but it sends itself a signal just before the nth rename to a given name. That is
# the worst moment, and the same one on every machine.
PROGRAM = """
import os, resource, signal, sys
from xlnet_ref.cli.main import main
name, count, number, limit = sys.argv[1], *map(int, sys.argv[2:5])
def hook(event, arguments):
    global count
    if event == "os.rename" and os.path.basename(arguments[1]) == name and not (count := count - 1):
        os.kill(os.getpid(), number)
sys.addaudithook(hook)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for background jobs
sys.modules["matplotlib"] = None
if limit:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
sys.exit(main(sys.argv[5:]))
"""


def process(words, name="", count=0, number=0, *, limit=0):
    arguments = map(str, [name, count, int(number), limit, *words, "--quiet"])
    return subprocess.run(
        [sys.executable, "-c", PROGRAM, *arguments], capture_output=True, text=True
    )


def command_for(kind, folder):
    start = ["finetune", "classify", write_reviews(folder)]
    if kind == "pretrain":
        start = ["pretrain", write_corpus(folder), "--length", 16, "--next-sentence"]
    budget = ["--steps", 11, "--batch-size", 2, "--accumulate", 2, "--checkpoint-every", 3]
    return [*start, *small_model(folder), *budget, "--out", folder / "out"]


@pytest.fixture(params=["pretrain", "finetune"])
def command(request, tmp_path):
    return command_for(request.param, tmp_path)


def outcome(folder):
    log = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return (folder / "model.safetensors").read_bytes(), [(e["step"], e["loss"]) for e in log]


def saved_step(folder):
    xlnet_ref.load(folder)
    return json.loads(read_tensors(folder / STATE)[1]["progress"])["step"]


def snapshot(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


@posix_only
def test_a_stopped_run_resumes_to_the_same_bits(command, tmp_path, capsys):
    result, _ = result_of(capsys, *command, "--out", tmp_path / "whole")
    out, resume = tmp_path / "out", [*command, "--resume"]
    assert process(command, "out", 1, signal.SIGKILL).returncode == -signal.SIGKILL
    assert not out.exists()
    for name, count, number, status, step in [
        (STATE, 2, signal.SIGKILL, -signal.SIGKILL, 0),  # the model is ahead of the state
        ("log.jsonl", 1, signal.SIGINT, 130, 0),  # before the first step
        ("model.safetensors", 2, signal.SIGKILL, -signal.SIGKILL, 3),
        ("config.json", 1, signal.SIGINT, 130, 6),  # Ctrl-C waits for the checkpoint
        (STATE, 3, signal.SIGKILL, -signal.SIGKILL, 11),  # while the run is marked as finished
    ]:
        stopped = process(resume, name, count, number)
        assert (stopped.returncode, saved_step(out)) == (status, step), stopped.stderr
        assert "Traceback" not in stopped.stderr
    assert result_of(capsys, *resume)[0] == result
    assert outcome(out) == outcome(tmp_path / "whole")
    assert not list(tmp_path.rglob("*.partial"))
    finished = snapshot(out)
    assert result_of(capsys, *resume)[0] == result
    assert snapshot(out) == finished


@posix_only
def test_a_full_disk_leaves_the_last_checkpoint(command, tmp_path, capsys):
    result_of(capsys, *command, "--out", tmp_path / "whole")
    out, resume = tmp_path / "out", [*command, "--resume"]
    process(command, STATE, 2, signal.SIGTERM)
    failed = process(resume, limit=(out / "model.safetensors").stat().st_size // 2)
    assert (failed.returncode, saved_step(out)) == (2, 3)
    assert "Cannot write" in failed.stderr and "Traceback" not in failed.stderr
    result_of(capsys, *resume)
    assert outcome(out) == outcome(tmp_path / "whole")


def test_a_loss_that_is_not_finite_leaves_the_last_checkpoint(command, tmp_path, capsys):
    said = refusal(capsys, *command, "--learning-rate", 1e30)
    assert "not finite at step 2" in said and "checkpoint of step 0" in said
    assert saved_step(tmp_path / "out") == 0


def test_only_the_same_run_is_resumed(command, tmp_path, capsys):
    result_of(capsys, *command)
    before = snapshot(tmp_path / "out")
    assert "--overwrite" in refusal(capsys, *command)
    assert "steps was 11 and is now 12" in refusal(capsys, *command, "--resume", "--steps", 12)
    assert "dropout was 0.1" in refusal(capsys, *command, "--resume", "--dropout", 0)
    for data in [*tmp_path.glob("corpus.txt"), tmp_path / "reviews.jsonl"]:
        data.write_text(data.read_text("utf-8").replace("the", "a", 1), "utf-8")
    assert "hash was" in refusal(capsys, *command, "--resume")
    assert snapshot(tmp_path / "out") == before
    result_of(capsys, *command, "--overwrite")
    assert snapshot(tmp_path / "out") != before


def test_a_run_that_is_older_than_an_option_had_its_default(command, tmp_path, capsys):
    result, path = result_of(capsys, *command)[0], tmp_path / "out" / STATE
    metadata = read_tensors(path)[1]
    del (progress := json.loads(metadata["progress"]))["settings"]["layer_decay"]
    write_tensors(path, {}, metadata | {"progress": json.dumps(progress)})
    assert result_of(capsys, *command, "--resume")[0] == result
    assert "layer_decay" in refusal(capsys, *command, "--resume", "--layer-decay", 0.5)


def test_other_folders_and_newer_states_are_refused(tmp_path, capsys):
    command, out = command_for("finetune", tmp_path), tmp_path / "out"
    out.mkdir()
    (out / "thesis.txt").write_text("years of work")
    assert "not empty" in refusal(capsys, *command)
    assert "no run to resume" in refusal(capsys, *command, "--resume")
    assert "Will not replace" in refusal(capsys, *command, "--overwrite")
    assert "is inside it" in refusal(capsys, *command, "--out", tmp_path, "--overwrite")
    write_tensors(out / STATE, {}, {"version": "5"})
    assert "newer xlnet-ref" in refusal(capsys, *command, "--resume")
    (out / STATE).write_bytes(b"cut short")
    assert "damaged" in refusal(capsys, *command, "--resume")


def test_overwriting_replaces_only_what_a_run_wrote(tmp_path, capsys):
    command, out = [*command_for("finetune", tmp_path), "--overwrite"], tmp_path / "out"
    random_model(text=True).save(out)
    (out / "log.jsonl").write_text("my notes")
    before = snapshot(out)
    assert "did not write it" in refusal(capsys, *command)
    assert "is inside it" in refusal(capsys, *command[:3], "--from", out, *command[-3:])
    assert snapshot(out) == before
    (out / "log.jsonl").rename(out / "notes.txt")
    for _ in range(2):
        result_of(capsys, *command)
    assert (out / "notes.txt").read_text() == "my notes"
    assert not list(out.glob(".*"))


@posix_only
def test_two_runs_cannot_share_a_folder(tmp_path, capsys):
    command = command_for("finetune", tmp_path)
    arguments = map(str, [STATE, 2, int(signal.SIGSTOP), 0, *command, "--quiet"])
    first = subprocess.Popen([sys.executable, "-c", PROGRAM, *arguments])
    try:
        os.waitpid(first.pid, os.WUNTRACED)
        for flag in ("--resume", "--overwrite"):
            assert "Another run" in refusal(capsys, *command, flag)
    finally:
        first.kill()
        first.wait()
