"""The demonstrations that run transformers beside us."""

import runpy
from pathlib import Path

import pytest

import xlnet_ref

pytestmark = pytest.mark.peers
EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))  # torch needs `__file__` to be a str


def test_the_first_target_leaks_in_transformers_and_not_here():
    theirs, ours = example("leak")["first_target_moves"]()
    assert theirs > 0.1
    assert ours == 0


def test_compare_passes_transformers_and_finds_the_fault_planted_in_it(tmp_path, capfd):
    assert example("planted_fault")["main"](tmp_path) == 0
    assert "layer2/attention/output.h departs" in capfd.readouterr().out


def test_check_port_finds_just_the_documented_differences_in_transformers():
    verdict = xlnet_ref.check_port(example("check_transformers")["Port"])
    assert [*verdict.skipped] == ["authors/wide_heads", "gradients of authors/wide_heads"]
    shown = str(verdict.counterexample).rpartition("\n")[0]  # its last line has float32's digits
    assert shown in (Path(__file__).parents[1] / "docs/conformance.md").read_text("utf-8")
    assert [failure.check for failure in verdict.failures if "drawn" not in failure.check] == [
        "a first target without context sees nothing",
        "padding in memory changes nothing",
        "a summary never reads padding",
        "gradients of authors/squad",  # answerability in training
        "authors/causal_two_streams",  # causal attention with padding, in a batch
        "gradients of authors/causal_two_streams",
    ]
