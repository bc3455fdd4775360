import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

import xlnet_onnx
import xlnet_ref
from tests.models import random_model


@dataclass
class Exported:
    source: Path
    bundle: Path
    model: xlnet_ref.Model
    engine: xlnet_onnx.Engine


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """A random model and its bundle, made once for each set of arguments."""
    made = {}

    def get(head="sequence", precision="fp32", target="cpu", **settings):
        key = head, precision, target, *sorted(settings.items())
        if key not in made:
            folder = tmp_path_factory.mktemp("export")
            source, bundle = folder / "model", folder / "bundle"
            random_model(head, dtype="float32", text=True, **settings).save(source)
            xlnet_onnx.export(source, bundle, precision, target)
            model = xlnet_ref.load(source, dtype="float64")
            made[key] = Exported(source, bundle, model, xlnet_onnx.load(bundle, threads=1))
        return made[key]

    return get


@pytest.fixture
def bundle(exported, tmp_path):
    """A copy that a test may damage."""
    return shutil.copytree(exported().bundle, tmp_path / "bundle")
