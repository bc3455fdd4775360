import shutil

import pytest

from tests.checkpoint.files import FIXTURES, copied
from xlnet_ref.checkpoint.load import load_checkpoint
from xlnet_ref.cli import convert
from xlnet_ref.cli.common import new_program, run_program


def run(*arguments):
    parser, commands = new_program("xlnet-ref", "", "")
    convert.register(commands)
    return run_program(parser, ["convert", *map(str, arguments)])


def test_a_pickle_becomes_safetensors_with_more_tokens(tmp_path, capsys):
    source, out = copied("torch_plain", tmp_path), tmp_path / "out"
    shutil.copy(FIXTURES / "sentencepiece/spiece.model", source)
    assert run(source, out, "--add-tokens", "[E1]", "[E2]") == 0
    assert "XLNetLMHeadModel" in capsys.readouterr().out
    assert (out / "model.safetensors").exists()
    assert load_checkpoint(out).tokenizer.ids("[E2]") == [151]
    assert run(source, out) == 2
    assert run(source, out, "--overwrite", "--architecture", "XLNetModel") == 0
    assert "lm_loss.bias" in capsys.readouterr().err
    assert load_checkpoint(out).config.head == "bare"


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("float16", ["--overwrite"], "is inside it"),
        ("out", ["--architecture", "XLNetLMHeadModel"], "Missing: lm_loss.bias"),
        ("out", ["--add-tokens", "x"], "no tokenizer"),
    ],
)
def test_mistakes_write_nothing(tmp_path, capsys, out, options, message):
    source = copied("float16", tmp_path)
    before = sorted(tmp_path.rglob("*"))
    assert run(source, tmp_path / out, *options) == 2
    assert message in capsys.readouterr().err
    assert sorted(tmp_path.rglob("*")) == before
