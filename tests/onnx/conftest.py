import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

import xlnet_onnx
import xlnet_ref
from tests.devices import DEVICE
from tests.models import random_model


@dataclass
class Exported:
    source: Path
    bundle: Path
    model: xlnet_ref.Model
    engine: xlnet_onnx.Engine


def load_here(bundle, device):
    try:
        return xlnet_onnx.load(bundle, device, threads=1)
    except xlnet_ref.XLNetError as error:
        if "has no float16" in str(error):
            pytest.skip(str(error))
        raise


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
            xlnet_onnx.export(source, bundle, "".join(precision), target)  # as if from argv
            model = xlnet_ref.load(source, dtype="float64")
            engine = load_here(bundle, "cpu" if precision == "int8" else DEVICE)
            made[key] = Exported(source, bundle, model, engine)
        return made[key]

    return get


@pytest.fixture
def bundle(exported, tmp_path):
    """A copy that a test may damage."""
    return shutil.copytree(exported().bundle, tmp_path / "bundle")
