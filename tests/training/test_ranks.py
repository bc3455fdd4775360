"""Two real MPI ranks."""

import json
import signal
import sys

import numpy as np
import pytest

import xlnet_ref
from tests.training.runs import needs_mpi, on_two_ranks, refusal, result_of
from tests.training.test_resume import command_for, outcome, saved_step

pytestmark = needs_mpi

# The program, but the second rank signals itself, or fails, as it is about to take a given step.
PROGRAM = """
import os, sys
from xlnet_ref.cli.main import main
from xlnet_ref.training import loop, ranks
ranks.PIECE = 100  # so that gradients and memory go in many pieces
step, number = map(int, sys.argv[1:3])
add_gradients = loop.add_gradients
def hook(*arguments):
    if arguments[3] + 1 == step and arguments[4].index == 1:
        if not number:
            raise MemoryError
        os.kill(os.getpid(), number)
    return add_gradients(*arguments)
loop.add_gradients = hook
sys.modules["matplotlib"] = None
sys.exit(main(sys.argv[3:]))
"""


def two_ranks(words, step=0, number=0):
    return on_two_ranks("-c", PROGRAM, step, int(number), *words, "--quiet", "--json")


def assert_close(one, other):
    expected = xlnet_ref.load(other).tensors
    for name, tensor in xlnet_ref.load(one).tensors.items():
        np.testing.assert_allclose(tensor, expected[name], rtol=0, atol=1e-5)


@pytest.mark.parametrize("kind", ["pretrain", "finetune"])
def test_two_ranks_equal_one_process(tmp_path, capsys, kind):
    """With dropout and memory. Fine-tuning's last batches leave the second rank nothing to do."""
    command = [*command_for(kind, tmp_path), "--accumulate", 3, "--batch-size", 4]
    alone, _ = result_of(capsys, *command, "--out", tmp_path / "alone")
    done = two_ranks(command)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)  # so only one rank printed
    assert done.stderr.count("none skipped") == 1
    assert 0 < result.pop("communication_share") < 1
    assert result == pytest.approx(alone, rel=1e-5)
    assert_close(tmp_path / "out", tmp_path / "alone")


def test_two_ranks_weigh_freeze_and_stop_early_as_one_does(tmp_path, capsys):
    command = [*command_for("finetune", tmp_path), "--class-weights", "true=9", "--freeze", 1]
    command += ["--eval-split", 0.25, "--eval-every", 2, "--keep-best", "f1", "--patience", 2]
    alone, _ = result_of(capsys, *command, "--out", tmp_path / "alone")
    result = json.loads(two_ranks(command).stdout)
    del result["communication_share"]
    assert result == pytest.approx(alone, rel=1e-5) and result["steps"] < 11
    assert_close(tmp_path / "out", tmp_path / "alone")


def test_a_resume_on_another_number_of_ranks_names_the_option(tmp_path, capsys):
    command = command_for("finetune", tmp_path)
    del command[command.index("--accumulate") : command.index("--accumulate") + 2]
    two_ranks(command, 2, signal.SIGTERM)
    assert "pass --accumulate 2" in refusal(capsys, *command, "--resume")
    assert result_of(capsys, *command, "--resume", "--accumulate", 2)[0]["steps"] == 11


def test_a_rank_that_dies_ends_the_job_and_the_run_resumes(tmp_path, capsys):
    command, out = [*command_for("pretrain", tmp_path), "--resume"], tmp_path / "out"
    result_of(capsys, *command, "--out", tmp_path / "alone")
    for step, number, saved in [(5, signal.SIGKILL, 3), (8, 0, 6), (8, signal.SIGTERM, 8)]:
        stopped = two_ranks(command, step, number)
        assert (stopped.stdout, saved_step(out)) == ("", saved), stopped.stderr
        assert "Timeout" not in stopped.stderr and "Traceback" not in stopped.stderr
    result_of(capsys, *command)  # one process goes on, with the memory of both ranks
    assert_close(out, tmp_path / "alone")
    np.testing.assert_allclose(outcome(out)[1], outcome(tmp_path / "alone")[1], rtol=1e-5)


def test_a_mistake_is_told_once(tmp_path):
    failed = two_ranks([*command_for("finetune", tmp_path), "--accumulate", 1])
    assert failed.returncode and failed.stderr.count("too few for 2 ranks") == 1
    assert "Timeout" not in failed.stderr


def test_without_mpi4py_the_extra_is_named(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    assert "[mpi]" in refusal(capsys, *command_for("finetune", tmp_path))


def test_a_lone_process_under_slurm_needs_no_mpi4py(tmp_path, capsys, monkeypatch):
    command = command_for("finetune", tmp_path)
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    monkeypatch.setenv("PMIX_RANK", "1")
    assert "[mpi]" in refusal(capsys, *command)
    monkeypatch.setenv("PMIX_RANK", "0")
    assert result_of(capsys, *command)[0]["steps"] == 11
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    assert "[mpi]" in refusal(capsys, *command, "--overwrite")
