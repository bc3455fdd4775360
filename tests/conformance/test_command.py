"""`xlnet-ref check-port`, on a right process, a wrong one, and ones that break the protocol."""

import json
import sys
from pathlib import Path

import pytest

from xlnet_ref.cli.main import main
from xlnet_ref.conformance import verdict as verdicts

PORT = [sys.executable, str(Path(__file__).with_name("command_port.py"))]


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    probes = [x for x in verdicts.PROBES if "repeats" in x.name or "dropout has" in x.name]
    cases = dict.fromkeys(["transformers/plain", "authors/squad", "authors/pretraining"], "")
    monkeypatch.setattr(verdicts, "PROBES", probes)
    monkeypatch.setattr(verdicts, "listed_cases", lambda: cases)


def checked(capsys, command, *options):
    status = main(["check-port", "--json", "--examples", "25", *options, "--", *command])
    return status, json.loads(capsys.readouterr().out)


def test_a_right_process_passes_with_memory_gradients_and_dropout(capsys):
    status, verdict = checked(capsys, [*PORT, "{}"])
    assert (status, verdict["status"], verdict["counterexample"]) == (0, "pass", None)
    some = {"drawn memories", "gradients of authors/pretraining", "dropout has its rate and scale"}
    assert some < {*verdict["passed"]}


def test_a_wrong_process_gets_a_counterexample(capsys, tmp_path):
    status, verdict = checked(capsys, [*PORT, '{"clamp_len": 1}'], "--save", str(tmp_path / "x"))
    found = verdict["counterexample"]
    assert status == 1 and "attention's position term" in found["needs"]
    assert len(found["inputs"]["input_ids"][0]) == 3 and (tmp_path / "x/case.npz").exists()


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import time; time.sleep(99)", "no answer within 1 seconds"),
        ("raise SystemExit(3)", "ended with status 3"),
        ("input(); print('Loading...')", "It printed 'Loading...'"),
        ("input(); print('[]')", "It printed '[]'"),
        ("import sys\nwhile 1: sys.stdout.buffer.write(b'\\xff' * 9999)", "It printed"),
        ("while 1: print('{\"ok\": true}')", "wrote no file"),
        (
            "import json; open(json.loads(input())['outputs'], 'w').close()\n"
            "print(json.dumps({'ok': True}))",
            "cannot be read",
        ),
    ],
)
def test_a_process_that_breaks_the_protocol_gets_one_clear_failure(capsys, code, said):
    timeout = "1" if "sleep" in code else "30"
    status, verdict = checked(capsys, [sys.executable, "-c", code], "--timeout", timeout)
    assert status == 1 and len(verdict["failures"]) == 1 and said in verdict["mistake"]


@pytest.mark.parametrize("answer", ["unsupported", "error"])
def test_a_process_that_does_nothing_fails(capsys, answer):
    code = f"import sys\nfor _ in sys.stdin: print('{json.dumps({answer: 'not yet'})}', flush=True)"
    status, verdict = checked(capsys, [sys.executable, "-c", code])
    assert status == 1 and "not yet" in verdict["failures"][0]["detail"]


def test_a_command_that_is_not_there_is_a_mistake_of_usage(capsys):
    assert main(["check-port", "--", "no-such-program"]) == 2
    assert "Cannot start no-such-program" in capsys.readouterr().err
