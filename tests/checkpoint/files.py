"""Copies of the fixtures, and ways to spoil them."""

import json
import shutil
from pathlib import Path

from safetensors.numpy import load_file, save_file

FIXTURES = Path(__file__).parent / "fixtures"


def copied(name, tmp_path):
    return shutil.copytree(FIXTURES / name, tmp_path / name, dirs_exist_ok=True)


def edit_json(path, *, drop=(), **changes):
    values = json.loads(path.read_bytes()) | changes
    path.write_text(json.dumps({key: value for key, value in values.items() if key not in drop}))


def edit_tensors(folder, changes):
    """A value of None removes the tensor."""
    tensors = load_file(folder / "model.safetensors") | changes
    kept = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    save_file(kept, folder / "model.safetensors")
