"""A bundle of format version 4, and the run that it is from. Never regenerate them: add a folder.

`run` is `finetune("regress", EXAMPLES, **OPTIONS)`, stopped after step 3. It has version 4 of the
training state and version 2 of `xlnet_ref_manner`. `losses.json` is from an unbroken run.
"""

import json
import shutil
from pathlib import Path

import pytest

import xlnet_onnx
import xlnet_ref

STORED = Path(__file__).parent / "version4"
EXAMPLES = [(f"a name，{n}", "is ''bound''" * (1 + n % 3), 1000.0 * n) for n in range(8)]
OPTIONS = {"config": STORED.parent / "version1_finetuning/shape.json", "vocab_size": 40}
OPTIONS |= {"steps": 6, "batch_size": 2, "max_length": 24, "eval": EXAMPLES[:3], "quiet": True}


def test_the_bundle_gives_its_stored_answers_and_is_fed_as_it_was():
    assert xlnet_onnx.verify(STORED / "bundle", STORED / "run").problems == []
    tokenizer = xlnet_onnx.load(STORED / "bundle").tokenizer
    assert (tokenizer.manner.max_length, tokenizer.manner.pairs) == (24, True)
    assert tokenizer.decode(tokenizer.ids("a，''1''")) == "a，''1''"


def test_the_run_goes_on(tmp_path):
    out = shutil.copytree(STORED / "run", tmp_path / "out")
    trained = xlnet_ref.finetune("regress", EXAMPLES, out=out, resume=True, **OPTIONS)
    expected = json.loads((STORED / "losses.json").read_bytes())
    assert [entry["loss"] for entry in trained.log] == pytest.approx(expected, rel=1e-4)
