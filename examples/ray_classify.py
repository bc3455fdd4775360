"""Classify a text file with Ray Data: `python ray_classify.py BUNDLE FILE [WORKERS]`.

Prints one JSON object for each line, in the file's order. docs/files.md has the command that goes
from Parquet or CSV to Parquet, and says how to run either on a cluster.
"""

import json
import sys

import ray.data

from xlnet_onnx import ray_data


def classify_file(bundle: str, path: str, workers: int | None = None) -> ray.data.Dataset:
    lines = ray.data.read_text(path, drop_empty_lines=False)
    results = ray_data.apply(lines, bundle, "classify", keep=["text"], workers=workers)
    return results.select_columns(["text", "label", "score"])


if __name__ == "__main__":
    bundle, path, *workers = sys.argv[1:]
    for row in classify_file(bundle, path, *map(int, workers)).iter_rows():
        print(json.dumps(row))
