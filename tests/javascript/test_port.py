"""examples/port.mjs, through `xlnet-ref check-port`."""

import json
import os
from pathlib import Path

import pytest

from xlnet_ref.cli.main import main

PORT = Path(__file__).parents[2] / "examples/port.mjs"


@pytest.mark.skipif("XLNET_TEST_JS" not in os.environ, reason="`make test-js` runs it")
def test_the_plain_javascript_port_is_right_in_both_streams_and_memory(capsys):
    assert main(["check-port", "--json", "--tolerance", "1e-10", "--", "node", str(PORT)]) == 0
    passed = {*json.loads(capsys.readouterr().out)["passed"]}
    assert {"authors/pretraining", "transformers/long", "drawn settings with memory"} < passed
