"""Writing cases to disk. docs/contributing.md describes the format."""

import json
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from .recipes import Arrays, Recipe


def write_cases(
    recipes: list[Recipe],
    compute: Callable[[Recipe], tuple[Arrays, Arrays]],
    origin: str,
    packages: list[str],
) -> None:
    """`compute` gives a recipe's weights and expected values. The folder is the first argument."""
    root = Path(sys.argv[1])
    for recipe in recipes:
        weights, arrays = compute(recipe)
        assert all(value.dtype == np.float64 for value in [*weights.values(), *arrays.values()])
        for number, segment in enumerate(recipe.segments):
            arrays |= {f"in/s{number}/{name}": value for name, value in segment.items()}
        folder = root / recipe.name
        folder.mkdir(parents=True)
        config = json.dumps(recipe.config, indent=2, sort_keys=True)
        (folder / "config.json").write_text(config + "\n")
        contiguous = {name: np.ascontiguousarray(value) for name, value in weights.items()}
        (folder / "model.safetensors").write_bytes(save(contiguous, metadata={"format": "pt"}))
        np.savez_compressed(folder / "case.npz", allow_pickle=False, **arrays)
        print(f"{root.name}/{recipe.name}", file=sys.stderr)
    record = {
        "origin": origin,
        "versions": {package: version(package) for package in [*packages, "numpy"]},
        "cases": {recipe.name: recipe.covers for recipe in recipes},
    }
    (root / "origin.json").write_text(json.dumps(record))
