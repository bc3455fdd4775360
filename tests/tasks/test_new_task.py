"""The contributing page's task is one module and two lines, and then works everywhere."""

import json
import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import xlnet_onnx
from tests.models import random_model
from xlnet_onnx import cli, ray_data
from xlnet_ref import XLNetError
from xlnet_ref.cli.main import main
from xlnet_ref.methods import Tasks, method
from xlnet_ref.tasks.task import TASKS

PAGE = (Path(__file__).parents[2] / "docs/contributing.md").read_text("utf-8")
TEXTS = ["the class", "a name"]


@pytest.fixture
def expected(monkeypatch, tmp_path):
    """The task is added, and the folder has a model, its bundle and the texts."""
    monkeypatch.setitem(sys.modules, "xlnet_ref.tasks.norm", module := ModuleType("norm"))
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], vars(module))
    monkeypatch.setattr(TASKS, "names", (*TASKS, "norm"))
    monkeypatch.setattr(Tasks, "norm", method(module.TASK), raising=False)
    monkeypatch.chdir(tmp_path)
    (model := random_model("sequence", text=True)).save("model")
    xlnet_onnx.export("model", "bundle")
    Path("texts.txt").write_text("\n".join(TEXTS))
    return pytest.approx(np.abs(model.embed(TEXTS, pooling="cls")).sum(axis=1), abs=1e-4)


def test_it_has_its_method_commands_and_bulk_job(expected, capsys):
    engine = xlnet_onnx.load("bundle")
    assert [each.norm for each in engine.norm(TEXTS, power=1)] == expected
    with pytest.raises(XLNetError, match="power is 0"):
        engine.norm(TEXTS, power=0)
    assert main(["norm", "model", *TEXTS, "--power", "1", "--json"]) == 0
    assert [json.loads(x)["norm"] for x in capsys.readouterr().out.splitlines()] == expected
    words = ["norm", "bundle", "--input", "texts.txt", "--output", "out.csv", "--power", "1"]
    assert cli.main(words) == cli.main([*words, "--overwrite"]) == 0
    assert np.loadtxt("out.csv", skiprows=1) == expected


def test_it_has_its_route(expected):
    from fastapi.testclient import TestClient

    client = TestClient(xlnet_onnx.create_app(xlnet_onnx.load("bundle")))
    answers = client.post("/norm", json={"inputs": TEXTS, "parameters": {"power": 1}}).json()
    assert [each["norm"] for each in answers] == expected


def test_it_has_its_path_to_rays_workers(expected, monkeypatch):
    import pyarrow

    monkeypatch.setattr(ray_data, "_mapped", lambda table, job, _: ray_data.mapped_rows(job, table))
    found = ray_data.apply(pyarrow.table({"text": TEXTS}), "bundle", "norm", power=1)
    assert found["norm"].to_pylist() == expected
