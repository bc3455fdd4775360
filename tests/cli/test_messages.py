"""No message advises a flag that the command does not have."""

import ast
import re
from pathlib import Path

import pytest

import xlnet_onnx
import xlnet_ref
from tests.models import random_model
from tests.released.interface import commands
from xlnet_onnx.cli import main
from xlnet_ref.errors import OptionError
from xlnet_ref.tasks.task import TASKS

ROOT = Path(__file__).parents[2]
SOURCES = [*ROOT.glob("xlnet_ref/**/*.py"), *ROOT.glob("export/**/*.py")]
FLAGS = {name: {x.split()[0] for x in words} for name, words in commands().items()}
FLAG = r"(?<![\w-])--[a-z][a-z-]*[a-z]"
EVERY_TASK = [f"{program} {task}" for program in ("xlnet-ref", "xlnet-onnx") for task in TASKS]
# A module may spell flags out only if these commands alone reach it. Others call `option_name`.
SPELLED_OUT = {
    "xlnet_ref/cli/tasks.py": EVERY_TASK,
    "xlnet_ref/bulk/runner.py": EVERY_TASK,
    "xlnet_ref/bulk/journal.py": EVERY_TASK,
    "xlnet_ref/bulk/output.py": EVERY_TASK,
    "xlnet_ref/cli/conformance.py": ["xlnet-ref trace"],
    "xlnet_ref/cli/explain.py": ["xlnet-ref explain"],
    "xlnet_ref/cli/attribute.py": ["xlnet-ref attribute"],
    "xlnet_ref/cli/convert.py": ["xlnet-ref convert"],
    "export/xlnet_onnx/ray_data.py": [f"xlnet-onnx {task}" for task in TASKS],
    "export/xlnet_onnx/serving/app.py": ["xlnet-onnx serve"],
    "export/xlnet_onnx/serving/limits.py": ["xlnet-onnx serve"],
    "export/xlnet_onnx/serving/command.py": ["xlnet-onnx serve"],
}


def messages(tree):
    """The text of all that is raised or warned of."""
    for node in ast.walk(tree):
        name = getattr(getattr(node, "func", None), "id", "")
        if isinstance(node, ast.Raise) or name == "warn":
            parts = (x.value for x in ast.walk(node) if isinstance(x, ast.Constant))
            yield "".join(part for part in parts if isinstance(part, str))


def test_a_flag_that_is_spelled_out_exists_in_every_command_that_can_say_it():
    checked = 0
    for path in SOURCES:
        tree, module = ast.parse(path.read_text("utf-8")), path.relative_to(ROOT).as_posix()
        for message in messages(tree):
            for command, rest in re.findall(r"`(xlnet-\w+ \w+)([^`]*)`", message):
                assert set(re.findall(FLAG, rest)) <= FLAGS[command], message
            for flag in re.findall(FLAG, re.sub(r"`xlnet-[^`]*`", "", message)):
                assert all(flag in FLAGS[command] for command in SPELLED_OUT[module]), message
                checked += 1
    assert checked > 10


def test_each_tasks_example_uses_its_own_flags():
    for name, task in TASKS.items():
        assert "`" not in task.example
        assert set(re.findall(FLAG, task.example)) <= FLAGS[f"xlnet-ref {name}"]


def test_whatever_is_spelled_is_an_option():
    known = {flag[2:].replace("-", "_") for flags in FLAGS.values() for flag in flags}
    texts = "".join(path.read_text("utf-8") for path in SOURCES)
    names = set(re.findall(r"option_name\([\"'](\w+)[\"']", texts))
    assert len(names) > 30
    assert names - known == {"source", "texts", "loss"}  # --from, --input and a function


def test_an_option_is_spelled_as_its_caller_gives_it(tmp_path, capsys):
    model = random_model("sequence", text=True, model_type="bert", segment_count=1)
    with pytest.raises(OptionError, match=r"^max_length is 0") as caught:
        model.classify(["a"], max_length=0)
    assert caught.value.option == "max_length"
    model.save(tmp_path / "model")
    xlnet_onnx.export(tmp_path / "model", tmp_path / "bundle")
    assert main(["classify", str(tmp_path / "bundle"), "a", "--max-length", "0"]) == 2
    assert "error: --max-length is 0" in capsys.readouterr().err
    # Only `xlnet-ref classify` and `export` have this flag.
    assert main(["classify", str(tmp_path / "bundle"), "a", "--pair", "b"]) == 2
    assert "`segment_ids=False` in Python" in capsys.readouterr().err
    assert xlnet_ref.cli.main.main(["classify", str(tmp_path / "model"), "a", "--pair", "b"]) == 2
    assert "with --no-segment-ids" in capsys.readouterr().err
