"""The verdicts in docs/conformance.md. `make test-ports` runs each in its own environment."""

import runpy
from pathlib import Path

import pytest

import xlnet_ref

pytestmark = pytest.mark.peers
EXAMPLES = Path(__file__).parents[2] / "examples"


def test_keras_hub_has_two_reshapes_for_transposes():
    example = runpy.run_path(str(EXAMPLES / "check_keras_hub.py"))
    as_it_is = xlnet_ref.check_port(example["Port"])
    assert as_it_is.failures[0].check == "the batch changes nothing"
    assert "transformers/plain_one_row" in as_it_is.passed
    assert as_it_is.counterexample.needs == (
        "attention's position term",
        "several rows in the batch",
    )
    half = xlnet_ref.check_port(lambda x: example["with_positions_fixed"](example["Port"](x)))
    assert "It gets their attention_mask" in half.mistake
    assert xlnet_ref.check_port(example["fixed"]).status == "partial"


def test_paddlenlp_fails_for_just_the_documented_causes():
    example = runpy.run_path(str(EXAMPLES / "check_paddlenlp.py"))
    before = xlnet_ref.check_port(example["Port"])
    failed = {failure.check for failure in before.failures}
    assert {"transformers/plain_memory", "gradients of transformers/tagging"} < failed
    example["fix"]()
    assert [failure.check for failure in xlnet_ref.check_port(example["Port"]).failures] == [
        "a first target without context sees nothing",
        "padding in memory changes nothing",
        "a summary never reads padding",
        "drawn targets",  # the leak again
        "drawn memories",  # padding in memory again
        "drawn settings with memory",  # the leak
        "gradients of drawn cases",  # padding in memory
    ]
