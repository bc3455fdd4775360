"""The two demonstrations that run transformers beside us."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_first_target_leaks_in_transformers_and_not_here():
    theirs, ours = runpy.run_path(EXAMPLES / "leak.py")["first_target_moves"]()
    assert theirs > 0.1
    assert ours == 0


def test_compare_passes_transformers_and_finds_the_fault_planted_in_it(tmp_path, capfd):
    assert runpy.run_path(EXAMPLES / "planted_fault.py")["main"](tmp_path) == 0
    assert "layer2/attention/output.h departs" in capfd.readouterr().out
